"""From statistics to the rows of a rate table, with every output worked out by the formula."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import or_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.aggregates.formula import Formula
from outfold.aggregates.sums import Sums, Visible
from outfold.guards import late_labels
from outfold.local import header_facts
from outfold.serving.header import Header, SourceFacts
from outfold.serving.levels import stored_numbers
from outfold.spark.engine.columns import mean, named, pick, stacked
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs import key_columns, list_columns
from outfold.spark.inputs.labels import formula_of
from outfold.spark.inputs.rows import Rows
from outfold.spark.rates import shrinking
from outfold.spark.rates.rates import Rates
from outfold.spark.state.calendar import Calendar
from outfold.spark.state.state import State
from outfold.spark.state.timeline import known_at, time_of
from outfold.spark.stats import smoothing
from outfold.spark.stats.aggregation import Statistics
from outfold.spark.stats.classes import class_of, each_class, of_class
from outfold.spec import Tier
from outfold.spec.plan import Tally
from outfold.spec.sources import Source

M = Mapping[str, float]  # by aggregate


def of_fit(
    rows: Rows, asked_cut: int | None, workspace: Workspace, summed: tuple[Sequence[Statistics], M] | None = None
) -> Rates:
    """A scheme may have `summed` all the rows already, in its statistics' last split, and chosen m for them."""
    cut = rows.found.get("latest") if asked_cut is None else asked_cut
    statistics: Sequence[Statistics]
    if cut is not None:
        statistics, m = State.of_rows(rows, cut).read_at(cut, workspace, rows.still), None
    else:
        statistics, m = summed or (Statistics.aggregate_rows(rows, F.lit(0), 1, workspace), None)
    statistics = [of_tally.with_splits(of_tally.splits[-1:]) for of_tally in statistics]

    kinds = {}
    for name in rows.plan.level_columns:
        kind_of = list_columns.item_kind if name in rows.plan.lists else key_columns.stored_kind
        kinds[name] = kind_of(rows.df.schema[name])
    null_shares = partial(_measure_null_shares, rows)
    facts = remember(rows)
    for source in rows.plan.targets:
        if source.label_time:
            facts[source] = replace(facts[source], wait=_measure_usual_wait(rows, source))
    calendar = None if cut is None else Calendar(rows)
    origins = {name: labels.origin for name, labels in rows.by_source.items()}
    header = header_facts.of_fit(rows, calendar, asked_cut, kinds, facts, origins, _totals(statistics), null_shares)
    header, levels = _finished(header, statistics, m)
    read_state = partial(State.of_fit, rows, header, levels)
    return Rates(header, levels, read_state, trained_on=rows.given, refuse_changed=partial(_refuse_changed, statistics))


def read_rates(header: Header, state: State, workspace: Workspace) -> Rates:
    """At the cut of a header whose tallies' facts are still those of an earlier version."""
    statistics = state.read_at(header.cut, workspace)
    read_state = partial(state.trimmed_to, header.cut)
    return Rates(*_finished(header, statistics, None), read_state, refuse_changed=partial(_refuse_changed, statistics))


def remember(rows: Rows) -> dict[Source, SourceFacts]:
    """The hashes by which `apply` and `update` know these rows again."""
    facts = {}
    for source in rows.plan.witnesses:
        labels = rows.labels(source)
        outlines = {labels.fingerprint: labels.outline} if labels.outline else {}
        facts[source] = SourceFacts(labels.target.labels, labels.origin, (labels.fingerprint,), outlines, labels.sample)
    return facts


def _finished(header: Header, statistics: Sequence[Statistics], chosen: M | None) -> tuple[Header, DataFrame]:
    """The header with the facts of its tallies, and the levels. The m may have been `chosen` already."""
    m, sizes, levels = dict(chosen or {}), [], []
    for of_tally in statistics:
        tally, source = of_tally.tally, of_tally.tally.source
        formula = formula_of(source, header.of(source).origin)
        if chosen is None:
            by_split = smoothing.choose(of_tally, formula, header.class_indices(source))
            m |= {name: its_m for name, (its_m,) in by_split.items()}
        sizes.append([(size.served, size.text_bytes) for size in of_tally.sizes])
        by_parents = _tiers_by_parents(tally).items()
        levels.append(stacked(_levels(of_tally, formula, header.classes(source), m, *each) for each in by_parents))

    header = header_facts.with_tallies(header, _totals(statistics), sizes, m)
    for tally in header.plan.longest_first:
        if longer := tally.aggregates[0].longer:
            of_longer = levels[header.plan.tally_of[longer.name].index]
            levels[tally.index] = shrinking.toward_longer(header, tally, levels[tally.index], of_longer)
    return header, stacked(levels)


def _totals(statistics: Sequence[Statistics]) -> list[Sums]:
    totals = []
    for of_tally in statistics:
        totals.append(Sums({measure: of_tally.total(measure)[0] for measure in of_tally.packing.measures}))
    return totals


def _refuse_changed(statistics: Sequence[Statistics]) -> None:
    for of_tally in statistics:
        of_tally.refuse_changed()


def _measure_usual_wait(rows: Rows, source: Source) -> int:
    wait = known_at(rows, source) - time_of(rows)
    has_come = wait.isNotNull() & rows.micros(str(source.label_time)).isNotNull()
    by_class = rows.df.where(has_come).groupBy(F.array(*(y > 0 for y in rows.labels(source).y)))
    return late_labels.usual_wait(moments for _, *moments in by_class.agg(F.avg(wait), F.stddev_pop(wait)).collect())


def _measure_null_shares(rows: Rows, tally: Tally) -> dict[str, float]:
    """Each feature's share of rows with a null."""
    shares = {}
    for aggregate in tally.aggregates:
        has_null = reduce(or_, (_is_null(rows, column) for column in aggregate.feature.columns))
        shares[aggregate.name] = mean(has_null, rows.labels(tally.source).trials)
    return dict(zip(shares, rows.df.agg(*shares.values()).collect()[0], strict=True))


def _is_null(rows: Rows, column: str) -> Column:
    if column in rows.plan.lists:
        return ~F.coalesce(F.size(list_columns.items(rows.df.schema[column], rows.plan)) > 0, F.lit(False))
    return rows.key([column]).isNull()


def _tiers_by_parents(tally: Tally) -> dict[int, list[Tier]]:
    by_parents: dict[int, list[Tier]] = {}
    for aggregate in tally.aggregates:
        for parents, tier in enumerate(aggregate.tiers):
            by_parents.setdefault(parents, []).append(tier)
    return by_parents


def _levels(
    statistics: Statistics, formula: Formula, classes: Sequence[str] | None, m: M, parents: int, tiers: list[Tier]
) -> DataFrame:
    """The rows of all tiers that have this many parents, from one pass over the statistics."""
    tally, class_indices = statistics.tally, range(len(classes or [None]))
    tier, only_split = F.col("tier"), F.lit(0)

    # Tiers of several features may share a grouping, whose levels are then written once for each.
    tiers_by_grouping: list[list[int]] = [[] for _ in tally.groupings]
    for index, each in enumerate(tiers):
        tiers_by_grouping[tally.groupings.index(each.columns)].append(index)
    groupings = [grouping for grouping, its_tiers in enumerate(tiers_by_grouping) if its_tiers]
    tiers_of = F.array(*(F.lit(its_tiers).cast("array<int>") for its_tiers in tiers_by_grouping))

    frame = statistics.with_parents(statistics.payloads.where(F.col("grouping").isin(groupings)), parents)
    frame = frame.withColumn("tier", F.explode(F.get(tiers_of, F.col("grouping"))))
    frame = each_class(frame, class_indices)

    levels = []
    for step in range(parents + 1):
        of_all_classes = statistics.sums_in(F.col(f"payload{step}"), only_split)
        levels.append(of_class(of_all_classes, class_indices))
    overall = of_class(statistics.overall(only_split), class_indices)
    its_m = pick([m[each.feature] for each in tiers], tier)

    columns = {
        "feature": pick([each.feature for each in tiers], tier),
        "depth": pick([each.depth for each in tiers], tier),
        "level": F.col("level"),
        "class": class_of(classes),
        **stored_numbers(tally, formula, levels[-1], Visible(levels, overall, its_m)),
        "prior": formula.prior(overall, 0).cast("double"),
        "m": its_m,
    }
    return frame.where(levels[-1].rows >= tally.source.min_count).select(*named(columns))
