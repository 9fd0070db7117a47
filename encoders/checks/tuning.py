"""`tune`: choose each feature's m, and the window, by how well rows are predicted from what they may see."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.checks.report import Check, Plot, Report, Table
from outfold.checks.scoring import Holdout, Scored, plain, rows_of
from outfold.core import instants, limits
from outfold.core.errors import OutfoldError
from outfold.engine.columns import own, total
from outfold.engine.workspace import Workspace
from outfold.fitting import fit_frame
from outfold.inputs.rows import Rows, check_columns
from outfold.schemes import scheme_of
from outfold.schemes.timeline import Timeline
from outfold.spec import AsOf, Spec
from outfold.stats.formula import Formula
from outfold.stats.packing import Packing
from outfold.stats.smoothing import GRID
from outfold.stats.sums import Sums
from outfold.stats.visible import Visible, VisibleSums

Window = str | None
Curves = Mapping[str, Mapping[Window, Sequence[float]]]  # mean squared error by feature, window and m

WINDOWS = ("7d", "30d", "90d", "365d", None)
_MOST_SETTINGS = 500


def tune(
    df: DataFrame, spec: Spec, *, grid: Sequence[float] | None = None, windows: Sequence[Window] | None = None
) -> Report:
    """The report's `spec` holds the choice. A fifth of the rows have no part in it, and score it at the end.

    Rows are predicted from the other folds, or from the past where there is a time or an order.
    In `windows`, None stands for no window.
    """
    check_columns(df, spec)
    timed = isinstance(spec.scheme, AsOf)
    if windows and not timed:
        raise OutfoldError("`windows` are for the `as_of` scheme. Drop them.")
    if grid is not None and not grid:
        raise OutfoldError("`grid` is empty.")
    tried = [*dict.fromkeys(windows or [*WINDOWS, getattr(spec.scheme, "window", None)])] if timed else [None]
    for window in tried:
        _with_window(spec, window)  # refuses a malformed one
    tried.sort(key=lambda window: instants.duration(window) or np.inf)
    workspace = Workspace.of(df.sparkSession, None)
    everything = rows_of(df, plain(spec))
    holdout = Holdout.of(everything)
    early = df.where(~holdout.where)
    scale = early.where(everything.weight > 0).agg(F.avg(everything.weight)).collect()[0][0] if spec.weight else 1
    steps = sorted({float(spec.replace(smoothing=m).smoothing or 0) for m in grid or [step * scale for step in GRID]})
    limits.at_most(_MOST_SETTINGS, len(steps) * len(tried), "settings to try", "Shorten the grid or the windows.")
    try:
        curves = _curves(early, _fixed(plain(spec), {}), holdout, steps, tried, workspace)
        # The last of equals is the larger m and the longer window, which are the steadier.
        window = min(reversed(tried), key=lambda window: sum(min(each[window]) for each in curves.values()))
        m = {
            name: min(reversed([*zip(each[window], steps, strict=True)]), key=lambda pair: pair[0])[1]
            for name, each in curves.items()
        }
        tuned = _with_window(_fixed(spec, m), window)
        before, after = (_held_out(everything, each, holdout, workspace) for each in (spec, tuned))
    finally:
        workspace.release()
    best_alone = {name: min(reversed(tried), key=lambda window: min(each[window])) for name, each in curves.items()}
    rows = [
        [name, m[name], *[_named(window), _named(best_alone[name])] * timed, before.r2(name), after.r2(name)]
        for name in m
    ]
    columns = ["feature", "m", *["window", "its own best window"] * timed, "holdout R² before", "holdout R² after"]
    plots = [
        Plot(
            name,
            "lines",
            steps,
            {_named(each) if timed else "other folds": errors for each, errors in by_window.items()},
            "validation error",
        )
        for name, by_window in curves.items()
    ]
    checks = [_no_harm(name, before, after) for name in m]
    return Report(
        f"Tuning the encodings of {spec.target}", checks, [Table("Chosen settings", columns, rows)], plots, tuned
    )


def _named(window: Window) -> str:
    return window or "none"


def _fixed(spec: Spec, m: Mapping[str, float]) -> Spec:
    return spec.replace(
        features=[feature.model_dump() | {"smoothing": m.get(feature.name, 1)} for feature in spec.features]
    )


def _with_window(spec: Spec, window: Window) -> Spec:
    return spec.replace(scheme=spec.scheme.model_dump() | {"window": window}) if isinstance(spec.scheme, AsOf) else spec


def _curves(
    df: DataFrame, spec: Spec, holdout: Holdout, steps: Sequence[float], windows: Sequence[Window], workspace: Workspace
) -> Curves:
    """One set of statistics brings each row its evidence, and the formula then runs at every m."""
    if isinstance(spec.scheme, AsOf):
        timeline = Timeline.over(rows_of(df, spec), holdout.cut)
        rows, sights = timeline.rows, _by_window(timeline, windows, workspace)
        # The first half only fills the windows: there, a long one is no different from a short one.
        halfway = df.where(timeline.label_known).agg(F.percentile_approx(timeline.time, 0.5)).collect()[0][0]
        scored = timeline.label_known & (timeline.time >= halfway)
    else:
        rows, scored = rows_of(df, spec), F.lit(True)
        sights = [scheme_of(spec).validation_sums(rows, workspace)]
    formula, m = Formula(spec, rows.origin), F.col(own("m"))

    def error(visible: Visible) -> Column:
        misses = [y - formula.te(replace(visible, m=m), part) for part, y in enumerate(rows.y)]
        return F.sum(rows.weight * total(miss * miss for miss in misses)) / F.sum(rows.weight)

    for sight in sights:
        scored &= formula.prior(sight.visible[spec.features[0].name][0].overall, 0).isNotNull()
    frame = sights[0].frame.where(scored & (rows.weight > 0)).withColumn(own("m"), F.explode(F.lit([*steps])))
    errors = [F.array(*(error(sight.visible[feature.name][0]) for sight in sights)) for feature in spec.features]
    found = sorted(map(tuple, frame.groupBy(m).agg(*errors).collect()))
    if not found:
        raise OutfoldError(
            "no labelled row sees any other, so there is nothing to tune on. Add rows, or longer `windows`."
        )
    return {
        feature.name: {window: [row[1 + at][index] for row in found] for index, window in enumerate(windows)}
        for at, feature in enumerate(spec.features)
    }


def _by_window(timeline: Timeline, windows: Sequence[Window], workspace: Workspace) -> list[VisibleSums]:
    """All windows ride through one sweep, each in words of its own."""
    packing = timeline.fit_packing()
    packings = [packing.suffixed(f"w{at}") for at in range(len(windows))]
    schemes = [timeline.scheme.model_copy(update={"window": window}) for window in windows]
    events = [
        event
        for scheme, its in zip(schemes, packings, strict=True)
        for event in replace(timeline, scheme=scheme).events(its)
    ]
    together = Packing(
        {f"{name}w{at}": digits for at, its in enumerate(packings) for name, digits in its.slots.items()}, exact=True
    )
    sight = timeline.running_sums(together, events).find_visible_sums(workspace)

    def within(at: int, evidence: Sums) -> Sums:
        return Sums({name: evidence.measures[f"{name}w{at}"] for name in packing.slots})

    def seen(at: int, visible: Visible) -> Visible:
        return Visible([within(at, level) for level in visible.levels], within(at, visible.overall), visible.m)

    return [
        VisibleSums(sight.frame, {name: [seen(at, views[0])] for name, views in sight.visible.items()})
        for at in range(len(windows))
    ]


def _held_out(rows: Rows, spec: Spec, holdout: Holdout, workspace: Workspace) -> Scored:
    if holdout.cut is None:
        encoded = fit_frame(rows.df.where(~holdout.where), plain(spec), None, workspace).rates.apply(
            rows.df.where(holdout.where)
        )
    else:  # the rates keep moving through the later period, as they will in production
        encoded = fit_frame(rows.df, plain(spec), None, workspace).train.where(holdout.where)
    return Scored.of(encoded, rows)


def _no_harm(name: str, before: Scored, after: Scored) -> Check:
    """It fails if the choice does worse on the holdout than the spec as given, by three standard errors."""
    old, new = before.errors(before.te[name]), after.errors(after.te[name])
    if min(len(old), len(new)) < 2:
        return Check(f"holdout of {name}", False, "it has too few labelled rows to score")
    noise = np.sqrt(old.var() / len(old) + new.var() / len(new))
    detail = f"mean squared error {new.mean():.5g} as tuned, {old.mean():.5g} as given"
    return Check(f"holdout of {name}", bool(new.mean() <= old.mean() + 3 * noise), detail)
