"""From statistics to the rows of a rate table, with every output worked out by the formula."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import or_

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.aggregates import outputs
from outfold.aggregates.formula import Formula
from outfold.aggregates.measures import is_weighted
from outfold.aggregates.sums import Sums, Visible
from outfold.core import instants
from outfold.serving.header import Header, Prior, SourceFacts, TallyFacts
from outfold.serving.levels import encodings_among, stored_sums
from outfold.spark.engine.columns import mean, named, pick, stacked
from outfold.spark.engine.differences import from_arrow
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs import key_columns, list_columns
from outfold.spark.inputs.labels import formula_of
from outfold.spark.inputs.rows import Rows
from outfold.spark.rates import shrinking
from outfold.spark.rates.rates import Rates
from outfold.spark.state.state import State
from outfold.spark.stats import smoothing
from outfold.spark.stats.aggregation import Statistics
from outfold.spark.stats.classes import class_of, each_class, of_class
from outfold.spec import Tier
from outfold.spec.plan import Tally
from outfold.spec.sources import Source

M = Mapping[str, float]  # by aggregate


def of_fit(
    rows: Rows,
    cut: int | None,
    is_cut_chosen: bool,
    workspace: Workspace,
    summed: tuple[Sequence[Statistics], M] | None = None,
) -> Rates:
    """A scheme may have `summed` all the rows already, in its statistics' last split, and chosen m for them."""
    statistics: Sequence[Statistics]
    if cut is not None:
        statistics, m = State.of_rows(rows, cut).read_at(cut, workspace), None
    else:
        statistics, m = summed or (Statistics.aggregate_rows(rows, F.lit(0), 1, workspace), None)
    null_shares = [_measure_null_shares(rows, of_tally) for of_tally in statistics]
    header, levels = finished(_begin_header(rows, cut, is_cut_chosen), statistics, null_shares, m)

    read_state = partial(State.of_fit, rows, header, levels)
    return Rates(header, levels, read_state, trained_on=rows.given, refuse_changed=partial(refuse_changed, statistics))


def read_rates(header: Header, state: State, workspace: Workspace) -> Rates:
    """At the cut of a header whose tallies' facts are still those of an earlier version."""
    statistics = state.read_at(header.cut, workspace)
    header, levels = finished(header, statistics, [facts.null_shares for facts in header.tallies])
    read_state = partial(state.trimmed_to, header.cut)
    return Rates(header, levels, read_state, refuse_changed=partial(refuse_changed, statistics))


def finished(
    header: Header, statistics: Sequence[Statistics], null_shares: Sequence[dict[str, float]], m: M | None = None
) -> tuple[Header, DataFrame]:
    """The header with the facts of its tallies, and the levels. Each tally has its `statistics` and `null_shares`."""
    facts, levels = [], []
    for of_tally, its_null_shares in zip(statistics, null_shares, strict=True):
        serving = of_tally.with_splits(of_tally.splits[-1:])
        tally = serving.tally
        formula = formula_of(tally.source, header.of(tally.source).origin)
        classes, class_indices = header.classes(tally.source), header.class_indices(tally.source)
        if m is None:
            its_m = {name: chosen for name, (chosen,) in smoothing.choose(serving, formula, class_indices).items()}
        else:
            its_m = {aggregate.name: m[aggregate.name] for aggregate in tally.aggregates}

        sizes = tuple((size.served, size.text_bytes) for size in serving.sizes)
        facts.append(TallyFacts(_compute_priors(serving, formula, class_indices), sizes, its_m, its_null_shares))
        by_parents = _tiers_by_parents(tally).items()
        levels.append(stacked(_levels(serving, formula, classes, its_m, *each) for each in by_parents))
    return shrinking.toward_longer(replace(header, tallies=tuple(facts)), levels)


def refuse_changed(statistics: Sequence[Statistics]) -> None:
    for of_tally in statistics:
        of_tally.refuse_changed()


def source_facts(rows: Rows, source: Source) -> SourceFacts:
    """With the hashes by which `apply` and `update` know these rows again."""
    labels = rows.labels(source)
    outlines = {labels.fingerprint: labels.outline} if labels.outline else {}
    return SourceFacts(labels.target.labels, labels.origin, (labels.fingerprint,), outlines, labels.sample)


def _begin_header(rows: Rows, cut: int | None, is_cut_chosen: bool) -> Header:
    plan = rows.plan
    sources = dict.fromkeys((source.name for source in plan.sources), SourceFacts())
    for source in plan.witnesses:
        sources[source.name] = source_facts(rows, source)
    kinds = {}
    for name in plan.level_columns:
        kind_of = list_columns.item_kind if name in plan.lists else key_columns.stored_kind
        kinds[name] = kind_of(rows.df.schema[name])
    return Header(
        spec=rows.spec,
        fitted_at=instants.now(),
        cut=cut,
        is_cut_chosen=is_cut_chosen,
        kinds=kinds,
        batches=sources[plan.witnesses[0].name].batches,
        sources=sources,
        edges=dict(rows.edges),
        latest=rows.found.get("latest"),
    )


def _compute_priors(statistics: Statistics, formula: Formula, class_indices: range) -> tuple[Prior, ...]:
    """For each class, the outputs of a level that was never seen, beside the sums over all levels."""
    overall = of_class(statistics.overall(F.lit(0)), class_indices)
    unseen = Sums({measure: F.lit(None).cast("double") for measure in overall.measures})
    prior = _encodings(statistics.tally, formula, Visible([unseen], overall, F.lit(1.0)))
    prior |= stored_sums(overall) | {"freq": F.lit(1.0)}
    classes = from_arrow(statistics.frame.sparkSession, pa.table({"class_index": [*class_indices]}))
    return tuple(row.asDict() for row in classes.select(*named(prior)).collect())


def _measure_null_shares(rows: Rows, statistics: Statistics) -> dict[str, float]:
    """Each feature's share of rows with a null. Where the stored levels count every row, they tell it already."""
    tally, source = statistics.tally, statistics.tally.source
    if rows.plan.targets and (source.target is None or tally.horizon.times):  # a target's other tallies tell it
        return {}
    counted = statistics.total("rows" if is_weighted(tally) else "n")[-1]
    counts_rows = not (source.entity or source.trials or rows.plan.lists or tally.horizon.times)
    if counted == rows.count and source.min_count == 1 and counts_rows:
        return {}
    shares = {}
    for aggregate in tally.aggregates:
        has_null = reduce(or_, (_is_null(rows, column) for column in aggregate.feature.columns))
        shares[aggregate.name] = mean(has_null, rows.labels(source).trials)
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
        **stored_sums(levels[-1]),
        **_encodings(tally, formula, Visible(levels, overall, its_m)),
        "prior": formula.prior(overall, 0).cast("double"),
        "m": its_m,
    }
    return frame.where(levels[-1].rows >= tally.source.min_count).select(*named(columns))


def _encodings(tally: Tally, formula: Formula, visible: Visible) -> dict[str, Column]:
    stored = encodings_among(tally.outputs)
    return {column: outputs.compute(output, formula, [visible], 0) for column, output in stored.items()}
