"""`tune`: choose each feature's m, and the window, by how well rows are predicted from what they may see."""

from collections.abc import Mapping, Sequence
from contextlib import closing

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.checks.curves import Curves, Window, measure_curves
from outfold.checks.report import Report
from outfold.checks.scoring import Holdout, Scored, plain, rows_of
from outfold.checks.sections import Check, Plot, Table
from outfold.core import instants, limits
from outfold.core.errors import OutfoldError
from outfold.engine.workspace import Workspace
from outfold.fitting import fit_frame
from outfold.inputs.local_rows import AnyFrame, Given
from outfold.inputs.rows import Rows, check_columns
from outfold.inputs.stability import held_steady, refusing_changes
from outfold.spec import Spec
from outfold.stats.smoothing import GRID
from outfold.storage.location import Where
from outfold.storage.scratch import workspace_for

WINDOWS = ("7d", "30d", "90d", "365d", None)
_MOST_SETTINGS = 500


def tune(
    df: AnyFrame,
    spec: Spec,
    *,
    grid: Sequence[float] | None = None,
    windows: Sequence[Window] | None = None,
    scratch: Where | None = None,
) -> Report:
    """Choose each feature's m, and under `as_of` the window.

    Rows are predicted from the other folds, or from the past where there is a time or an order. A fifth of the rows
    have no part in the choice, and score it at the end.

    Parameters
    ----------
    df : DataFrame
        The training rows, in any kind of frame.
    spec : Spec
        The spec to improve on.
    grid : sequence of float, optional
        The values of m to try, by default the powers of two from 1/8 to 1,024, times the mean weight.
    windows : sequence of str or None, optional
        Under `as_of`, the windows to try. None stands for no window.
    scratch : str or path, optional
        A folder or a schema for working tables, on a platform that has no cache.

    Returns
    -------
    Report
        Its `spec` holds the choice. A check fails if that does clearly worse on the holdout than the spec as given.

    Raises
    ------
    OutfoldError
        For whatever `fit` refuses, and if there are more than 500 settings to try.

    Examples
    --------
    >>> rows = spark.range(400).selectExpr("id", "id % 4 AS shop", "int(id % 4 = 0) AS fraud")
    >>> spec = outfold.Spec(target="fraud", task="binary", id="id", features=["shop"])
    >>> outfold.tune(rows, spec, grid=[1, 100]).spec.features[0].smoothing
    1.0
    """
    df = Given.of(df, spec).df
    check_columns(df, spec)
    if grid is not None and not len(grid):
        raise OutfoldError("`grid` is empty.")
    windows = _windows_to_try(spec, windows)

    with closing(workspace_for(df.sparkSession, None, scratch)) as workspace, refusing_changes():
        rows = rows_of(held_steady(df, workspace), plain(spec))
        holdout = Holdout.choose(rows)
        early = rows.df.where(~holdout.where)
        grid = _find_grid(early, rows, grid)
        limits.at_most(_MOST_SETTINGS, len(grid) * len(windows), "settings to try", "Shorten the grid or the windows.")
        curves = measure_curves(early, _with_m(plain(spec), {}), holdout.cut, grid, windows, workspace)

        window = _best_window(list(curves.values()))
        m = {feature: _best_m(grid, by_window[window]) for feature, by_window in curves.items()}
        tuned = _with_window(_with_m(spec, m), window)
        before, after = (_score_holdout(rows, each, holdout, workspace) for each in (spec, tuned))

    checks = [_no_harm(feature, before, after) for feature in curves]
    table = _choices(tuned, curves, before, after)
    return Report(f"Tuning the encodings of {spec.target}", checks, [table], _plots(spec, grid, curves), tuned)


def _windows_to_try(spec: Spec, asked: Sequence[Window] | None) -> list[Window]:
    """From the shortest to none at all."""
    if not spec.scheme.has_cut:
        if asked:
            raise OutfoldError("`windows` are for the `as_of` scheme. Drop them.")
        return [None]
    windows = list(dict.fromkeys(asked or [*WINDOWS, _window_of(spec)]))
    for window in windows:
        _with_window(spec, window)  # refuses a malformed one
    return sorted(windows, key=lambda window: instants.duration(window) or np.inf)


def _find_grid(early: DataFrame, rows: Rows, asked: Sequence[float] | None) -> list[float]:
    """In rising order."""
    if asked is None:
        mean_weight = 1
        if rows.spec.weight:
            mean_weight = early.where(rows.weight > 0).agg(F.avg(rows.weight)).collect()[0][0]
        asked = [step * mean_weight for step in GRID]
    checked = [rows.spec.replace(smoothing=m).smoothing for m in asked]
    if "auto" in checked:
        raise OutfoldError("`grid` holds `auto`. Give numbers.")
    return sorted({float(m or 0) for m in checked})


def _best_window(curves: Sequence[Curves]) -> Window:
    """The least error over these features, each at its best m. Of equals, the longer window is the steadier."""
    longest_first = list(reversed(list(curves[0])))
    return min(longest_first, key=lambda window: sum(min(by_window[window]) for by_window in curves))


def _best_m(grid: Sequence[float], errors: Sequence[float]) -> float:
    """Of equals, the larger m is the steadier."""
    return max(m for m, error in zip(grid, errors, strict=True) if error == min(errors))


def _with_m(spec: Spec, m: Mapping[str, float]) -> Spec:
    features = [feature.model_dump() | {"smoothing": m.get(feature.name, 1)} for feature in spec.features]
    return spec.replace(features=features)


def _window_of(spec: Spec) -> Window:
    return getattr(spec.scheme, "window", None)


def _with_window(spec: Spec, window: Window) -> Spec:
    return spec.replace(scheme=spec.scheme.model_dump() | {"window": window}) if spec.scheme.has_cut else spec


def _score_holdout(rows: Rows, spec: Spec, holdout: Holdout, workspace: Workspace) -> Scored:
    if holdout.cut is None:
        rates = fit_frame(rows.df.where(~holdout.where), plain(spec), None, workspace).rates
        encoded = rates._look_up(rows.df.where(holdout.where))
    else:  # the rates keep moving through the later period, as they will in production
        encoded = fit_frame(rows.df, plain(spec), None, workspace).train.where(holdout.where)
    return Scored.collect(encoded, rows)


def _no_harm(name: str, before: Scored, after: Scored) -> Check:
    """It fails if the choice does worse on the holdout than the spec as given, by three standard errors."""
    old, new = before.errors(before.te[name]), after.errors(after.te[name])
    if min(len(old), len(new)) < 2:
        return Check(f"holdout of {name}", False, "it has too few labelled rows to score")
    noise = np.sqrt(old.var() / len(old) + new.var() / len(new))
    detail = f"mean squared error {new.mean():.5g} as tuned, {old.mean():.5g} as given"
    return Check(f"holdout of {name}", bool(new.mean() <= old.mean() + 3 * noise), detail)


def _choices(tuned: Spec, curves: Mapping[str, Curves], before: Scored, after: Scored) -> Table:
    records = []
    for feature in tuned.features:
        record = {"feature": feature.name, "m": feature.smoothing}
        if tuned.scheme.has_cut:
            record["window"] = _window_of(tuned) or "none"
            record["its own best window"] = _best_window([curves[feature.name]]) or "none"
        record["holdout R² before"] = before.r2(feature.name)
        record["holdout R² after"] = after.r2(feature.name)
        records.append(record)
    return Table("Chosen settings", list(records[0]), [list(record.values()) for record in records])


def _plots(spec: Spec, grid: Sequence[float], curves: Mapping[str, Curves]) -> list[Plot]:
    without_window = "none" if spec.scheme.has_cut else "other folds"
    plots = []
    for feature, by_window in curves.items():
        series = {window or without_window: errors for window, errors in by_window.items()}
        plots.append(Plot(feature, "lines", grid, series, "validation error"))
    return plots
