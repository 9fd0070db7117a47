"""`tune`: choose the settings by how well rows are predicted from what they may see."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.checks import holdouts
from outfold.checks.crosses import adding, quantities
from outfold.checks.curves import Curves, measure_curves
from outfold.checks.holdouts import HoldoutScore
from outfold.checks.report import Report
from outfold.checks.scoring import Holdout, plain, rows_of, targets_of
from outfold.checks.sections import Check, Plot, Table
from outfold.core import limits
from outfold.core.display import shown
from outfold.core.errors import OutfoldError
from outfold.spark.engine.columns import require
from outfold.spark.inputs.checking import check_columns
from outfold.spark.inputs.local_rows import AnyFrame, Input
from outfold.spark.inputs.rows import Rows
from outfold.spark.inputs.stability import held_steady, refusing_changes
from outfold.spark.scratch import workspace_for
from outfold.spark.stats.smoothing import GRID
from outfold.spec import Feature, Horizon, Spec
from outfold.spec.plan import Plan
from outfold.storage.location import Where

LENGTHS = ("7d", "30d", "90d", "365d")
_MOST_SETTINGS = 500
_LEAST_GAIN = 0.001  # of R², that is worth a word


def tune(
    df: AnyFrame,
    spec: Spec,
    *,
    grid: Sequence[float] | None = None,
    windows: Sequence[str | None] | None = None,
    half_lives: Sequence[str] | None = None,
    crosses: bool | int = False,
    ignore: Sequence[str] = (),
    scratch: Where | None = None,
) -> Report:
    """Choose each feature's m, and under `as_of` the window or the half life.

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
    half_lives : sequence of str, optional
        Under `as_of`, the half lives to try. If neither is given, a spec with a half life tries others, one that
        lists several windows or half lives keeps them all, and any other tries windows.
    crosses : bool or int
        Search for crosses of the features' columns too, and add up to so many, or with True up to 40. Of a large
        input it reads a sample, which docs/checks.md describes. A cross must tell more than the other numeric columns
        do, since a model is given those too.
    ignore : sequence of str
        Columns that no model will be given, which the search for crosses then takes no account of.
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
    df = Input.of(df, spec, whole=bool(crosses)).df
    spec = check_columns(df, spec).spec  # which notes the columns that hold arrays
    if not Plan.of(spec).targets:
        raise OutfoldError("the spec has no target, so there is no error to tune by. Name one in `target`.")
    ignore = [ignore] if isinstance(ignore, str) else ignore
    require(df, dict.fromkeys(ignore if crosses else (), "ignore"))
    if grid is not None and not len(grid):
        raise OutfoldError("`grid` is empty.")
    horizons = _horizons_to_try(spec, windows, half_lives)
    most_crosses = adding.most_to_add(crosses, spec)
    keeps_all = len(spec.scheme.horizons) > 1 and not (windows or half_lives)

    with closing(workspace_for(df.sparkSession, None, scratch)) as workspace, refusing_changes():
        rows = rows_of(held_steady(df, workspace), plain(spec))
        holdout = Holdout.choose(rows)
        crossed, found = spec, adding.Found()
        if most_crosses:
            searched = replace(rows, df=rows.df.where(~holdout.where))
            found = adding.search(searched, spec, holdout.cut, most_crosses, ignore)
            crossed = adding.with_crosses(spec, found.crosses, rows.df.columns)
            if rows.count > adding.TUNED_ROWS:
                rows = adding.thinned(rows, found.numeric, workspace)
                keeps_all = not (windows or half_lives)  # a window suits as many rows as it is tuned on
                horizons = spec.scheme.horizons if keeps_all else horizons
        early = rows.df.where(~holdout.where)
        grid = _find_grid(early, rows, grid)
        limits.at_most(_MOST_SETTINGS, len(grid) * len(horizons), "settings to try", "Shorten the grid or the windows.")
        tried = crossed if keeps_all else _with_horizon(crossed, horizons[0])
        curves = measure_curves(early, _with_m(plain(tried), {}), holdout.cut, grid, horizons, workspace)

        following = [curves[feature.name] for feature in crossed.features if not feature.horizons]
        chosen = _with_horizon(crossed, _best_horizon(following)) if following and not keeps_all else crossed
        m = {feature.name: _best_m(grid, curves[feature.name], feature, chosen) for feature in crossed.features}
        tuned = _with_m(chosen, m)
        scored_before = holdouts.score_holdout(rows, spec, holdout, workspace)
        scored = holdouts.score_holdout(rows, tuned, holdout, workspace, quantities.as_doubles(found.numeric))

    before, after = holdouts.best_columns(spec, scored_before), holdouts.best_columns(tuned, scored)
    checks = [holdouts.no_harm(name, before[name], after[name]) for name in before]
    tables, plots = [_choices(tuned, curves, before, after)], _plots(spec, grid, curves)
    finding, chart = _finding(before, after), _gains(before, after)
    if found.crosses:
        uncrossed = tuned.replace(features=tuned.features[: len(spec.features)])
        for source in Plan.of(uncrossed).targets:
            given = Plan.of(uncrossed).only(source).aggregates
            title = f"holdout of the crosses {source.name}".strip()
            checks.append(adding.check_holdout(title, scored[source.name], given, found.numeric))
        table, chart = adding.sections(found.crosses, tuned)
        tables, plots = [*tables, table], [chart, *plots]
        count = len(found.crosses)
        finding = f"Tuning added {count} {'cross' if count == 1 else 'crosses'}: {checks[-1].detail}."
    elif most_crosses:
        checks.append(Check("crosses", True, "none explains more of the labels than chance would"))
        finding += " No cross is worth adding."
    return Report(f"Tuning the encodings of {targets_of(spec)}", checks, tables, plots, tuned, finding, chart)


def _horizons_to_try(
    spec: Spec, windows: Sequence[str | None] | None, half_lives: Sequence[str] | None
) -> list[Horizon]:
    """From the shortest memory to the longest."""
    own = spec.scheme.horizons
    if not spec.scheme.has_cut:
        if windows or half_lives:
            raise OutfoldError("`windows` and `half_lives` are for the `as_of` scheme. Drop them.")
        return own
    if windows or half_lives:
        asked = [*(Horizon(window=each) for each in windows or ()), *(Horizon(None, each) for each in half_lives or ())]
        horizons = [_with_horizon(spec, each).scheme.horizons[0] for each in asked]  # which refuses a malformed one
    elif len(own) > 1:
        horizons = own
    else:
        horizons = [*(Horizon(None, each) if own[0].half_life else Horizon(each) for each in LENGTHS), *own]
        horizons += [] if own[0].half_life else [Horizon()]
    return sorted(dict.fromkeys(horizons), key=lambda horizon: horizon.memory)


def _find_grid(early: DataFrame, rows: Rows, asked: Sequence[float] | None) -> list[float]:
    """In rising order."""
    if asked is None:
        mean_weight = 1
        if rows.spec.weight:
            weight = rows.labels(rows.plan.targets[0]).weight
            mean_weight = early.where(weight > 0).agg(F.avg(weight)).collect()[0][0]
        asked = [step * mean_weight for step in GRID]
    checked = [rows.spec.replace(smoothing=m).smoothing for m in asked]
    if "auto" in checked:
        raise OutfoldError("`grid` holds `auto`. Give numbers.")
    return sorted({float(m or 0) for m in checked})


def _best_horizon(curves: Sequence[Curves]) -> Horizon:
    """The least error over these features, each at its best m. Of equals, the longer one is the steadier."""
    longest_first = sorted(curves[0], key=lambda horizon: horizon.memory, reverse=True)
    return min(longest_first, key=lambda horizon: sum(min(by_horizon[horizon]) for by_horizon in curves))


def _best_m(grid: Sequence[float], curves: Curves, feature: Feature, spec: Spec) -> float:
    """One m serves all the horizons that the feature has in the spec. Of equals, the larger is the steadier."""
    errors = np.sum([curves[horizon] for horizon in feature.horizons or spec.scheme.horizons], axis=0)
    return max(m for m, error in zip(grid, errors, strict=True) if error == min(errors))


def _with_m(spec: Spec, m: Mapping[str, float]) -> Spec:
    features = [feature.model_dump() | {"smoothing": m.get(feature.name, 1)} for feature in spec.features]
    return spec.replace(features=features)


def _with_horizon(spec: Spec, horizon: Horizon) -> Spec:
    if not spec.scheme.has_cut:
        return spec
    scheme = spec.scheme.model_dump()
    scheme["shrink_to_longer"] &= any(len(feature.horizons) > 1 for feature in spec.features)
    return spec.replace(scheme=scheme | {"window": horizon.window, "half_life": horizon.half_life})


def _choices(
    tuned: Spec, curves: Mapping[str, Curves], before: Mapping[str, HoldoutScore], after: Mapping[str, HoldoutScore]
) -> Table:
    features, records = {feature.name: feature for feature in tuned.features}, []
    for name, held in after.items():
        feature = features[held.feature]
        record = {"feature": name, "m": feature.smoothing}
        if tuned.scheme.has_cut:
            record["window"] = ", ".join(map(_described, feature.horizons or tuned.scheme.horizons))
            record["its own best window"] = _described(_best_horizon([curves[feature.name]]))
        r2_before = before[name].r2 if name in before else None
        records.append(record | {"holdout R² before": r2_before, "holdout R² after": held.r2})
    return Table("Chosen settings", list(records[0]), [list(record.values()) for record in records])


def _finding(before: Mapping[str, HoldoutScore], after: Mapping[str, HoldoutScore]) -> str:
    gains = {name: (after[name].r2 or 0) - (before[name].r2 or 0) for name in before}
    best = max(gains, key=gains.__getitem__)
    if gains[best] < _LEAST_GAIN:
        return f"No feature's R² on the holdout rose by {_LEAST_GAIN}, so the spec was about as good as given."
    old, new = shown(before[best].r2), shown(after[best].r2)
    return f"Tuning helps {best} most: its R² on the holdout goes from {old} to {new}."


def _gains(before: Mapping[str, HoldoutScore], after: Mapping[str, HoldoutScore]) -> Plot:
    series = {"as given": [each.r2 for each in before.values()], "as tuned": [after[name].r2 for name in before]}
    return Plot("Each encoding on the holdout", "bars", list(before), series, "R²")


def _plots(spec: Spec, grid: Sequence[float], curves: Mapping[str, Curves]) -> list[Plot]:
    plots = []
    for feature, by_horizon in curves.items():
        names = map(_described, by_horizon) if spec.scheme.has_cut else ["other folds"]
        series = dict(zip(names, by_horizon.values(), strict=True))
        plots.append(Plot(feature, "lines", grid, series, "validation error"))
    return plots


def _described(horizon: Horizon) -> str:
    return f"half life {horizon.half_life}" if horizon.half_life else horizon.window or "none"
