"""The validation error of every feature at every m and every horizon, from one set of statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.checks.scoring import rows_of
from outfold.core.errors import OutfoldError
from outfold.engine.columns import mean, own, total
from outfold.engine.differences import collect_quantiles
from outfold.engine.workspace import Workspace
from outfold.inputs.rows import Rows
from outfold.schemes import point_in_time, scheme_of
from outfold.schemes.timeline import Timeline
from outfold.spec import Horizon, Spec
from outfold.stats.formula import Formula, with_longer
from outfold.stats.visible import Visible

Curves = Mapping[Horizon, Sequence[float]]  # of one feature: the error for each horizon and each m

_M = own("m")


def measure_curves(
    df: DataFrame, spec: Spec, cut: int | None, grid: Sequence[float], horizons: Sequence[Horizon], workspace: Workspace
) -> dict[str, Curves]:
    """Each row gets its visible sums once, and the formula then runs at every m of the rising `grid`.

    The `horizons` stand in for the scheme's. The error is the mean squared one, or with several targets their sum,
    each as a share of that target's largest.
    """
    rows = rows_of(df, spec)
    strands = [replace(rows, spec=strand) for strand in spec._split(horizons)]
    if spec.scheme.has_cut:
        sums = point_in_time.find_visible_sums(rows, [strand.spec for strand in strands], cut, workspace)
    else:
        sums = scheme_of(spec).validation_sums(rows, workspace)
    at_each_m = {name: [replace(each, m=F.col(_M))] for name, (each,) in sums.visible.items()}
    visible = with_longer(strands, at_each_m)

    errors = {}
    for target in spec.by_target:
        of_target = [strand for strand in strands if strand.spec.place.target == target]
        is_scored = _find_scored_rows(of_target, visible, cut)
        for strand in of_target:
            for feature in strand.spec.features:
                errors[strand.spec, feature.name] = _mean_error(strand, visible[feature.name][0], is_scored)
    scored = sums.frame.withColumn(_M, F.explode(F.lit(list(grid))))
    by_m = [row.errors for row in sorted(scored.groupBy(_M).agg(F.array(*errors.values()).alias("errors")).collect())]
    if not by_m or None in by_m[0]:
        raise OutfoldError(
            "no labelled row sees any other, so there is nothing to tune on. Add rows, or longer `windows`."
        )
    return _over_targets(dict(zip(errors, zip(*by_m, strict=True), strict=True)))


def _find_scored_rows(strands: Sequence[Rows], visible: Mapping[str, Sequence[Visible]], cut: int | None) -> Column:
    """For one target: the same rows under every horizon."""
    rows, is_scored = strands[0], F.lit(True)
    if rows.spec.scheme.has_cut:
        # The first half only fills the windows: there, a long one is no different from a short one.
        timeline = Timeline.over(rows, cut)
        [halfway] = collect_quantiles(rows.df.where(timeline.label_known), timeline.time, [0.5]) or [None]
        is_scored = timeline.label_known & (timeline.time >= halfway)
    for strand in strands:
        (its_visible,) = visible[strand.spec.features[0].name]
        is_scored &= Formula(strand.spec, strand.origin).last_resort(its_visible, 0).isNotNull()
    return is_scored


def _mean_error(rows: Rows, visible: Visible, is_scored: Column) -> Column:
    formula = Formula(rows.spec, rows.origin)
    misses = [y - formula.te(visible, class_index) for class_index, y in enumerate(rows.y)]
    return mean(total(miss * miss for miss in misses), F.when(is_scored, rows.weight))


def _over_targets(errors: Mapping[tuple[Spec, str], Sequence[float]]) -> dict[str, Curves]:
    largest: dict[str, float] = {}
    for (strand, _), curve in errors.items():
        largest[strand.place.target] = max(largest.get(strand.place.target, 0.0), *curve)
    curves: dict[str, dict[Horizon, list[float]]] = {}
    for (strand, feature), curve in errors.items():
        scale = (largest[strand.place.target] or 1.0) if len(largest) > 1 else 1.0
        summed = curves.setdefault(strand.place.in_spec(feature), {}).setdefault(strand.horizon, [0.0] * len(curve))
        for at, error in enumerate(curve):
            summed[at] += error / scale
    return dict(curves)
