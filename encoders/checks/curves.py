"""The validation error of every feature at every m and every window, from one set of statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.checks.scoring import rows_of
from outfold.core.errors import OutfoldError
from outfold.engine.columns import own, total
from outfold.engine.differences import collect_quantiles
from outfold.engine.workspace import Workspace
from outfold.inputs.rows import Rows
from outfold.schemes import scheme_of
from outfold.schemes.timeline import Timeline
from outfold.spec import Spec
from outfold.stats.formula import Formula
from outfold.stats.packing import Packing, Slot
from outfold.stats.sums import Sums
from outfold.stats.visible import Visible, VisibleSums

Window = str | None
Curves = Mapping[Window, Sequence[float]]  # of one feature: the mean squared error for each window and each m

_M = own("m")


def measure_curves(
    df: DataFrame, spec: Spec, cut: int | None, grid: Sequence[float], windows: Sequence[Window], workspace: Workspace
) -> dict[str, Curves]:
    """Each row gets its visible sums once, and the formula then runs at every m of the rising `grid`."""
    rows = rows_of(df, spec)
    if spec.scheme.has_cut:
        timeline = Timeline.over(rows, cut)
        by_window = _find_sums_by_window(timeline, windows, workspace)
        # The first half only fills the windows: there, a long one is no different from a short one.
        [halfway] = collect_quantiles(df.where(timeline.label_known), timeline.time, [0.5]) or [None]
        is_scored = timeline.label_known & (timeline.time >= halfway)
    else:
        by_window, is_scored = [scheme_of(spec).validation_sums(rows, workspace)], F.lit(True)

    formula, names = Formula(spec, rows.origin), [feature.name for feature in spec.features]
    for sums in by_window:
        is_scored &= formula.prior(sums.visible[names[0]][0].overall, 0).isNotNull()
    scored = by_window[0].frame.where(is_scored & (rows.weight > 0)).withColumn(_M, F.explode(F.lit(list(grid))))

    errors = []
    for name in names:
        errors.append(F.array(*(_mean_error(rows, formula, sums.visible[name][0]) for sums in by_window)))
    by_m = sorted(scored.groupBy(_M).agg(F.array(*errors).alias("errors")).collect())
    if not by_m:
        raise OutfoldError(
            "no labelled row sees any other, so there is nothing to tune on. Add rows, or longer `windows`."
        )

    curves: dict[str, Curves] = {}
    for feature, name in enumerate(names):
        of_windows = zip(*(found.errors[feature] for found in by_m), strict=True)
        curves[name] = dict(zip(windows, map(list, of_windows), strict=True))
    return curves


def _mean_error(rows: Rows, formula: Formula, visible: Visible) -> Column:
    at_this_m = replace(visible, m=F.col(_M))
    misses = [y - formula.te(at_this_m, class_index) for class_index, y in enumerate(rows.y)]
    return F.sum(rows.weight * total(miss * miss for miss in misses)) / F.sum(rows.weight)


def _find_sums_by_window(timeline: Timeline, windows: Sequence[Window], workspace: Workspace) -> list[VisibleSums]:
    """All windows share one running sum. Each has accumulators of its own, which a suffix tells apart."""
    packing = timeline.fit_packing()
    suffixes = [f"w{index}" for index in range(len(windows))]
    events = []
    slots: dict[str, Sequence[Slot]] = {}
    for window, suffix in zip(windows, suffixes, strict=True):
        own_packing = packing.suffixed(suffix)
        scheme = timeline.scheme.model_copy(update={"window": window})
        events += replace(timeline, scheme=scheme).events(own_packing)
        slots |= {measure + suffix: its_slots for measure, its_slots in own_packing.slots.items()}
    together = timeline.running_sums(Packing(slots, exact=True), events).find_visible_sums(workspace)

    def of_window(sums: Sums, suffix: str) -> Sums:
        return Sums({measure: sums.measures[measure + suffix] for measure in packing.measures})

    by_window = []
    for suffix in suffixes:
        by_feature = {}
        for name, (visible,) in together.visible.items():
            levels = [of_window(level, suffix) for level in visible.levels]
            by_feature[name] = [Visible(levels, of_window(visible.overall, suffix), visible.m)]
        by_window.append(VisibleSums(together.frame, by_feature))
    return by_window
