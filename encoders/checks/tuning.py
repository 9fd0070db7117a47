"""`tune`: choose the settings by how well rows are predicted from what they may see."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from outfold.aggregates.left_out import GRID
from outfold.checks import additions
from outfold.checks.curves import Curves, measure_curves
from outfold.checks.holdouts import HeldSample, Scores, no_harm, samples_by_feature, targets_of
from outfold.checks.report import Report
from outfold.checks.sections import Plot, Table
from outfold.checks.variants import only, plain, varied
from outfold.core import limits
from outfold.core.arrays import kind_of
from outfold.core.display import shown
from outfold.core.errors import OutfoldError
from outfold.core.local_frames import AnyFrame, LocalFrame, column_names, is_spark_frame
from outfold.core.names import refuse_missing
from outfold.core.progress import step
from outfold.guards import local_fingerprint, refusals
from outfold.sampling import sampler_of
from outfold.spec import Horizon, Spec
from outfold.spec.plan import Plan
from outfold.storage.parquet_input import read_if_path

if TYPE_CHECKING:
    from outfold.storage.location import Where

LENGTHS = ("7d", "30d", "90d", "365d")
_MOST_SETTINGS = 500
_LEAST_GAIN = 0.001  # of R², that is worth a word
_MOST_ROWS = 500_000  # in one sample
_MOST_CELLS = 50_000_000
_MOST_NUMERIC = 100  # of the other columns, that the search reads
_SPARK_NUMBER = re.compile(r"(tiny|small|big)?int|float|double|boolean|decimal\(.*")


@step("Tuning")
def tune(
    df: AnyFrame,
    spec: Spec,
    *,
    grid: Sequence[float] | None = None,
    windows: Sequence[str | None] | None = None,
    half_lives: Sequence[str] | None = None,
    crosses: bool | int = False,
    search: bool | int = False,
    ignore: Sequence[str] = (),
    scratch: "Where | None" = None,
) -> Report:
    """Choose each feature's m, and under `as_of` the window or the half life.

    Rows are predicted from the other folds, or from the past where there is a time or an order. A fifth of the rows
    have no part in the choice, and score it at the end. Of a large input it reads samples, which docs/checks.md
    describes.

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
        Search for crosses of the features' columns too, and add up to so many, or with True up to 40. A cross
        must tell more than the other numeric columns do, since a model is given those too.
    search : bool or int
        Search for crosses and for more: a level's rate along a numeric column, its `values`, and under `as_of` the
        outputs that look back and other windows. It makes up to so many additions, or with True up to 40. The
        scheme's own window then stays, unless `windows` or `half_lives` are given.
    ignore : sequence of str
        Columns that no model will be given, which the search then neither reads nor takes account of.
    scratch : str or path, optional
        It has no effect, since `tune` keeps no working tables.

    Returns
    -------
    Report
        Its `spec` holds the choice. A check fails if that does clearly worse on the holdout than the spec as given.

    Raises
    ------
    OutfoldError
        For whatever `fit` refuses in the rows that it reads, and if there are more than 500 settings to try.

    Examples
    --------
    >>> import pandas as pd
    >>> rows = pd.DataFrame({"id": range(400), "shop": [*"abcd"] * 100, "fraud": [1, 0, 0, 0] * 100})
    >>> spec = outfold.Spec(target="fraud", task="binary", id="id", features=["shop"])
    >>> outfold.tune(rows, spec, grid=[1, 100]).spec.features[0].smoothing
    1.0
    """
    df, plan = read_if_path(df), refusals.plan_of(spec)
    if not plan.targets:
        raise OutfoldError("the spec has no target, so there is no error to tune by. Name one in `target`.")
    horizons = _horizons_to_try(spec, windows, half_lives, bool(search))
    most_added = max(additions.most_to_add("crosses", crosses), additions.most_to_add("search", search))
    ignore = [ignore] if isinstance(ignore, str) else ignore

    names = column_names(df)
    refuse_missing(names, plan.input_columns | dict.fromkeys(ignore if most_added else (), "ignore"))
    numeric, telling_copies = _other_columns(df, plan)
    numeric = [name for name in numeric if most_added and name not in ignore][:_MOST_NUMERIC]
    columns = [*dict.fromkeys([*plan.input_columns, *numeric, *telling_copies])]
    sampler, most_rows = sampler_of(df, columns), min(_MOST_ROWS, _MOST_CELLS // len(columns))
    on_random_rows = HeldSample(sampler.rows(most_rows), spec)
    spec = on_random_rows.rows.plan.spec  # which notes the columns that hold arrays
    if grid is None:
        grid = np.multiply(GRID, on_random_rows.mean_weight[plan.targets[0]]).tolist()
    grid = _checked_grid(spec, grid)
    settings = len(grid) * len(horizons or spec.scheme.horizons)
    limits.at_most(_MOST_SETTINGS, settings, "settings to try", "Shorten the grid or the windows.")

    searched = Report("", [], [])
    if most_added:
        size, first = min(additions.rows_to_search(plan), most_rows), plan.targets[0]
        favours_rare_label = sampler.count > size and first.task == "binary" and not first.trials
        table = sampler.evenly(size, str(first.target)) if favours_rare_label else sampler.rows(size)
        searched = additions.add_features(HeldSample(table, spec), most_added, bool(search), numeric, names)
    widened = searched.spec or spec

    samples = []
    curves: dict[str, Curves] = {}
    for table, part in samples_by_feature(df, sampler.count, on_random_rows.table, widened):
        sample = on_random_rows if table is on_random_rows.table else HeldSample(table, part)
        samples.append((sample, {feature.name for feature in part.features}))
        features = [feature.replace(smoothing=1) for feature in part.features]  # which spares the work of `auto`
        curves |= measure_curves(sample, plain(varied(part, features, *horizons[:1])), grid, horizons)
    tuned = _with_best_settings(widened, curves, grid, bool(horizons))

    before: Scores = {}
    after: Scores = {}
    for sample, its_names in samples:
        after |= sample.score(only(tuned, its_names))
        if any(feature.name in its_names for feature in spec.features):
            before |= sample.score(only(spec, its_names))
    return _report(tuned, grid, curves, before, after, searched)


def _other_columns(df: AnyFrame, plan: Plan) -> tuple[list[str], list[str]]:
    """The numeric ones, and those that tell a row from its copies where nothing else does."""
    others = [name for name in column_names(df) if name not in plan.input_columns]
    if is_spark_frame(df):
        return [name for name, dtype in df.dtypes if name in others and _SPARK_NUMBER.fullmatch(dtype)], []
    frame = LocalFrame.demand(df)
    heads = local_fingerprint.plain_columns(frame.taken(np.arange(min(len(frame), 1_000))), others)
    numeric = [name for name, head in heads.items() if kind_of(head.type) in ("whole", "float", "boolean")]
    return numeric, [] if plan.unit or plan.spec.scheme.sequence else [*heads]


def _horizons_to_try(
    spec: Spec, windows: Sequence[str | None] | None, half_lives: Sequence[str] | None, searches: bool
) -> list[Horizon]:
    """There are none if the scheme's own are to stay."""
    own, *others = spec.scheme.horizons
    if windows or half_lives:
        if not spec.scheme.has_cut:
            raise OutfoldError("`windows` and `half_lives` are for the `as_of` scheme. Drop them.")
    elif others or searches or not spec.scheme.has_cut:
        return []
    elif own.half_life:
        half_lives = [*LENGTHS, own.half_life]
    else:
        windows = [*LENGTHS, own.window, None]
    asked = [*map(Horizon, windows or ()), *(Horizon(half_life=length) for length in half_lives or ())]
    # A spec refuses a malformed length.
    return [*dict.fromkeys(varied(spec, spec.features, horizon).scheme.horizons[0] for horizon in asked)]


def _checked_grid(spec: Spec, asked: Sequence[float]) -> list[float]:
    """In rising order."""
    checked = {spec.replace(smoothing=m).smoothing for m in asked}
    if not checked:
        raise OutfoldError("`grid` is empty.")
    if "auto" in checked:
        raise OutfoldError("`grid` holds `auto`. Give numbers.")
    return sorted(float(m or 0) for m in checked)


def _with_best_settings(spec: Spec, curves: dict[str, Curves], grid: Sequence[float], chooses_horizon: bool) -> Spec:
    following = [curves[feature.name] for feature in spec.features if not feature.horizons]
    if chooses_horizon and following:
        spec = varied(spec, spec.features, _best_horizon(*following))
    features = []
    for feature in spec.features:
        # One m serves all the horizons of a feature. Of equals, the larger is the steadier.
        errors = np.sum([curves[feature.name][horizon] for horizon in feature.horizons or spec.scheme.horizons], axis=0)
        features.append(feature.replace(smoothing=grid[-1 - errors[::-1].argmin()]))
    return spec.replace(features=features)


def _best_horizon(*curves: Curves) -> Horizon:
    """The least error over these features, each at its best m. Of equals it is the longer, which is the steadier."""
    return min(curves[0], key=lambda horizon: sum(min(by_horizon[horizon]) for by_horizon in curves))


def _report(
    tuned: Spec, grid: Sequence[float], curves: dict[str, Curves], before: Scores, after: Scores, searched: Report
) -> Report:
    scheme, r2_before = tuned.scheme, {name: score.r2 for name, score in before.items()}
    records = []
    for name, (feature, _, r2) in after.items():
        record = {"feature": name, "m": feature.smoothing}
        if scheme.has_cut:
            record["window"] = ", ".join(map(_described, feature.horizons or scheme.horizons))
            record["its own best window"] = _described(_best_horizon(curves[feature.name]))
        records.append(record | {"holdout R² before": r2_before.get(name), "holdout R² after": r2})
    choices = Table("Chosen settings", [*records[0]], [[*record.values()] for record in records])

    plots = [*searched.plots]
    for name, by_horizon in curves.items():
        series = {}
        for horizon, errors in reversed(by_horizon.items()):
            series[_described(horizon) if scheme.has_cut else "other folds"] = errors.tolist()
        plots.append(Plot(name, "lines", grid, series, "validation error"))
    scores = {"as given": [*r2_before.values()], "as tuned": [after[name].r2 for name in before]}
    chart = searched.chart or Plot("Each encoding on the holdout", "bars", [*before], scores, "R²")

    words = "mean squared error %(after).5g as tuned, %(before).5g as given"
    checks = [no_harm(f"holdout of {name}", before[name].errors, after[name].errors, words) for name in before]
    finding = searched.finding if searched.tables else f"{_finding(before, after)} {searched.finding}".strip()
    title = f"Tuning the encodings of {targets_of(tuned)}"
    return Report(title, [*checks, *searched.checks], [choices, *searched.tables], plots, tuned, finding, chart)


def _finding(before: Scores, after: Scores) -> str:
    gain, best = max(((after[name].r2 or 0) - (before[name].r2 or 0), name) for name in before)
    if gain < _LEAST_GAIN:
        return f"No feature's R² on the holdout rose by {_LEAST_GAIN}, so the spec was about as good as given."
    old, new = shown(before[best].r2), shown(after[best].r2)
    return f"Tuning helps {best} most: its R² on the holdout goes from {old} to {new}."


def _described(horizon: Horizon) -> str:
    return f"half life {horizon.half_life}" if horizon.half_life else horizon.window or "none"
