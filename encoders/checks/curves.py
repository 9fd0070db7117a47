"""The validation error of every feature at every m and every horizon, from one set of statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.aggregates.sums import Visible
from outfold.core.errors import OutfoldError
from outfold.spark.engine.columns import mean, own, total
from outfold.spark.engine.differences import collect_quantiles
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs.checking import plan_for
from outfold.spark.inputs.labels import Labels
from outfold.spark.inputs.rows import Rows
from outfold.spark.schemes import point_in_time, scheme_of
from outfold.spark.schemes.cuts import Cuts
from outfold.spark.state.timeline import Timeline, time_of
from outfold.spark.stats.visible import ByAggregate, with_longer
from outfold.spec import Horizon, Spec
from outfold.spec.plan import Aggregate, Plan
from outfold.spec.sources import Source

Curves = Mapping[Horizon, Sequence[float]]  # of one feature: the error for each horizon and each m

_M = own("m")


def measure_curves(
    df: DataFrame, spec: Spec, cut: int | None, grid: Sequence[float], horizons: Sequence[Horizon], workspace: Workspace
) -> dict[str, Curves]:
    """Each row gets its visible sums once, and the formula then runs at every m of the rising `grid`.

    The `horizons` stand in for the scheme's. The error is the mean squared one, or with several targets their sum,
    each as a share of that target's largest.
    """
    scheme = scheme_of(Plan.of(plan_for(df, spec).spec, tuple(horizons)))
    rows = scheme.scan_and_check(df)
    if spec.scheme.has_cut:
        sums = point_in_time.find_visible_sums(rows, cut, workspace)
    else:
        sums = scheme.validation_sums(rows, workspace)
    at_each_m = {name: [replace(each, m=F.col(_M))] for name, (each,) in sums.visible.items()}
    visible = with_longer(rows, at_each_m)

    curves: dict[Aggregate, Sequence[float]] = {}
    frames = {None: sums.frame} | {items.column: items.frame for items in sums.of_lists}
    for column, frame in frames.items():  # a list is scored item by item
        part = replace(rows, plan=rows.plan.of_list(column))
        if part.plan.tallies:
            curves |= _measure_errors(frame, part, visible, cut, grid)
    return _over_targets({aggregate: curves[aggregate] for aggregate in rows.plan.aggregates.values()})


def _measure_errors(
    frame: DataFrame, rows: Rows, visible: ByAggregate, cut: int | None, grid: Sequence[float]
) -> dict[Aggregate, Sequence[float]]:
    errors = {}
    for source in rows.plan.targets:
        is_scored = _find_scored_rows(rows, source, visible, cut)
        for aggregate in rows.plan.only(source).aggregates.values():
            errors[aggregate] = _mean_error(rows.labels(source), visible[aggregate.name][0], is_scored)

    scored = frame.withColumn(_M, F.explode(F.lit(list(grid))))
    by_m = [row.errors for row in sorted(scored.groupBy(_M).agg(F.array(*errors.values()).alias("errors")).collect())]
    if not by_m or None in by_m[0]:
        raise OutfoldError(
            "no labelled row sees any other, so there is nothing to tune on. Add rows, or longer `windows`."
        )
    return dict(zip(errors, zip(*by_m, strict=True), strict=True))


def _find_scored_rows(rows: Rows, source: Source, visible: ByAggregate, cut: int | None) -> Column:
    """For one target: the same rows under every horizon."""
    is_scored = F.lit(True)
    if rows.spec.scheme.has_cut:
        # The first half only fills the windows: there, a long one is no different from a short one.
        is_known = Timeline(rows, rows.plan.longest(source)).is_known_before(Cuts.of(rows, cut).last)
        [halfway] = collect_quantiles(rows.df.where(is_known), time_of(rows), [0.5]) or [None]
        is_scored = is_known & (time_of(rows) >= halfway)
    for tally in rows.plan.only(source).tallies:
        (its_visible,) = visible[tally.aggregates[0].name]
        is_scored &= rows.labels(source).formula.last_resort(its_visible, 0).isNotNull()
    return is_scored


def _mean_error(labels: Labels, visible: Visible, is_scored: Column) -> Column:
    misses = [y - labels.formula.te(visible, class_index) for class_index, y in enumerate(labels.y)]
    return mean(total(miss * miss for miss in misses), F.when(is_scored, labels.weight))


def _over_targets(errors: Mapping[Aggregate, Sequence[float]]) -> dict[str, Curves]:
    largest: dict[Source, float] = {}
    for aggregate, curve in errors.items():
        largest[aggregate.source] = max(largest.get(aggregate.source, 0.0), *curve)

    curves: dict[str, dict[Horizon, list[float]]] = {}
    for aggregate, curve in errors.items():
        scale = (largest[aggregate.source] or 1.0) if len(largest) > 1 else 1.0
        by_horizon = curves.setdefault(aggregate.feature.name, {})
        summed = by_horizon.setdefault(aggregate.horizon, [0.0] * len(curve))
        for at, error in enumerate(curve):
            summed[at] += error / scale
    return dict(curves)
