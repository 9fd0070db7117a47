"""The audit's first part: do the stored columns come from these rows, by the scheme's rule?"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.checks.literal import LiteralSums
from outfold.checks.rules import Rules, label_known_at, rules_of
from outfold.checks.sections import Check
from outfold.checks.split_copies import check_copies
from outfold.core.errors import listed
from outfold.spark.engine.columns import col, own
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs.folds import Folds
from outfold.spark.inputs.rows import Rows
from outfold.spark.schemes import by_list, scheme_of
from outfold.spark.schemes.cross_fitting import CrossFitting
from outfold.spark.schemes.training import value_of
from outfold.spark.stats import pooling
from outfold.spark.stats.visible import with_longer
from outfold.spec.plan import Aggregate, Tally

_TOLERANCE = 1e-7
_MOST_PAIRS = 20_000_000
_FEWEST_VIEWPOINTS = 20

_M = Mapping[str, Sequence[float]]  # of each aggregate, in each fold


def stored(name: str) -> str:
    """Where a stored column waits while its name is recomputed."""
    return own("stored", name)


def differ(expected: Column, found: Column) -> Column:
    close = F.abs(expected - found) <= _TOLERANCE * (1 + F.abs(expected))
    return ~F.coalesce(close, expected.isNull() & found.isNull())


def check_encodings(rows: Rows, cut: int | None, sample: int | None, workspace: Workspace) -> list[Check]:
    """A check for the marker column and for each feature, of which about `sample` levels are recomputed."""
    plan, m = rows.plan, _choose_m(rows, workspace)
    by_tally = {tally: rules_of(rows, tally, scheme_of(plan).cut(rows, cut)) for tally in plan.tallies}
    checks = []
    for name, source in plan.markers.items():
        if stored(name) in rows.df.columns:
            checks.append(_check_marker(by_tally[plan.longest(source)], name))
    checks += check_copies(rows, [stored(name) for name in plan.markers])
    for tally in plan.tallies:
        checks += _check_tally(tally, by_tally, m, sample)
    return checks


def _check_tally(tally: Tally, by_tally: Mapping[Tally, Rules], m: _M, sample: int | None) -> list[Check]:
    rows, viewpoint, checks = by_tally[tally].rows, by_tally[tally].for_levels[0].viewpoint, []
    aggregates = [aggregate for aggregate in tally.aggregates if aggregate.outputs]
    counts = [F.approx_count_distinct(F.xxhash64(_level_of(rows, each))) for each in aggregates]
    viewpoints, *level_counts = rows.df.agg(F.approx_count_distinct(viewpoint), *counts).collect()[0]
    # Every row is paired with every viewpoint, so those are sampled as well as the levels.
    affordable = max(_MOST_PAIRS // rows.count, _FEWEST_VIEWPOINTS)
    for aggregate, levels in zip(aggregates, level_counts, strict=True):
        chosen = rows.df
        if sample is not None:
            chosen = chosen.where(_one_in(levels / sample, _level_of(rows, aggregate)))
            chosen = chosen.where(_one_in(viewpoints / affordable, viewpoint))
        checks.append(_check_aggregate(aggregate, by_tally, chosen, m))
    return checks


def _level_of(rows: Rows, aggregate: Aggregate) -> Column:
    """What rows are sampled by. A list is taken whole."""
    if aggregate.listed:
        return col(aggregate.listed).cast("string")
    return rows.key(aggregate.feature.path)


def find_cut(rows: Rows, no_later_than: int) -> int:
    """The cut of a training table whose rates have been updated since, and so no longer tell it.

    It lies after every label that the table marks as known, and at or before every other label.
    """
    latest = min(scheme_of(rows.plan).cut(rows, None) or no_later_than, no_later_than)
    if not rows.plan.markers:
        return latest
    known, unknown = [], []
    for marker, source in rows.plan.markers.items():
        if stored(marker) not in rows.df.columns:
            return latest
        known_at, marked = (
            F.when(rows.labels(source).y[0].isNotNull(), label_known_at(rows, source)),
            col(stored(marker)),
        )
        known.append(F.when(marked, known_at))
        unknown.append(F.when(~marked, known_at))
    bounds = F.max(F.array_max(F.array(*known))), F.min(F.array_min(F.array(*unknown)))
    last_known, first_unknown = rows.df.agg(*bounds).collect()[0]
    if last_known is not None and last_known >= latest:
        latest = no_later_than
    return latest if first_unknown is None else min(latest, first_unknown)


def _check_aggregate(aggregate: Aggregate, by_tally: Mapping[Tally, Rules], chosen: DataFrame, m: _M) -> Check:
    """A horizon that shrinks toward longer ones needs their sums too."""
    rows = next(iter(by_tally.values())).rows
    asking, rules = replace(rows, df=chosen), by_tally[rows.plan.tally_of[aggregate.name]]
    if aggregate.listed:
        viewpoints = [each.viewpoint for each in (rules.for_prior, *rules.for_levels)]
        digest = by_list.digest_of(asking, aggregate.listed, viewpoints)
        asking = replace(asking, df=chosen.withColumn(pooling.DIGEST, digest)).of_list(aggregate.listed)
    sums, visible = LiteralSums(asking), {}
    needed: Aggregate | None = aggregate
    while needed:
        visible[needed.name] = sums.join_visible(by_tally[rows.plan.tally_of[needed.name]], needed, m[needed.name])
        needed = needed.longer
    linked, columns = with_longer(rows, visible), aggregate.columns(rows.labels(aggregate.source).classes)
    frame, values = sums.frame, {column: value_of(column, rows, linked) for column in columns}
    if aggregate.listed:
        frame = pooling.Items(aggregate.listed, frame, digest).pooled_into(chosen, values)
        values = {column: F.col(pooling.working_name(column)) for column in columns}
    again = {column.name: value for column, value in values.items()}

    names = [*again]
    wrong = [F.count_if(differ(col(each), col(stored(each)))) for each in names]
    compared, *faults = frame.withColumns(again).agg(F.count("*"), *wrong).collect()[0]

    title = f"encodings of {aggregate.name}"
    if not compared:
        return Check(title, False, "the sample held no rows; raise it")
    if not any(faults):
        return Check(title, True, f"{compared:,} rows equal a literal recomputation")
    differing = listed(name for name, count in zip(names, faults, strict=True) if count)
    return Check(
        title, False, f"{max(faults):,} of {compared:,} rows differ from a literal recomputation, in {differing}"
    )


def _choose_m(rows: Rows, workspace: Workspace) -> _M:
    """An `auto` m is the one thing that is taken from `fit`'s own machinery."""
    if rows.plan.automatic:
        return CrossFitting.fit(rows, Folds.assign(rows), workspace).m
    return {name: [float(aggregate.smoothing)] for name, aggregate in rows.plan.aggregates.items()}


def _check_marker(rules: Rules, name: str) -> Check:
    rows = rules.rows
    assert rules.marker is not None, "a scheme with a marker column needs a rule for it"
    wrong = rows.df.where(~col(stored(name)).eqNullSafe(rules.marker)).count()
    return Check(f"column {name}", not wrong, f"{wrong:,} of {rows.count:,} rows differ from the spec's")


def _one_in(many: float, value: Column) -> Column:
    return F.pmod(F.xxhash64(F.lit("audit"), value), F.lit(max(round(many), 1))) == 0
