"""`tune`: choose the settings by how well rows are predicted from what they may see."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from outfold.aggregates.left_out import GRID
from outfold.checks import additions
from outfold.checks.curves import Curves, Errors, curves_by_feature, measure_errors
from outfold.checks.holdouts import HeldSample, HoldoutScore, no_harm, samples_by_feature, targets_of
from outfold.checks.report import Report
from outfold.checks.sections import Plot, Table
from outfold.checks.variants import only, plain, varied
from outfold.core import limits
from outfold.core.arrays import kind_of
from outfold.core.display import shown
from outfold.core.errors import OutfoldError
from outfold.core.local_frames import AnyFrame, LocalFrame, is_spark_frame
from outfold.core.names import refuse_missing
from outfold.core.progress import step
from outfold.guards import local_fingerprint, refusals
from outfold.sampling import sampler_of
from outfold.spec import Feature, Horizon, Spec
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
    keeps_all = (len(spec.scheme.horizons) > 1 or search) and not (windows or half_lives)
    horizons = spec.scheme.horizons if keeps_all else _horizons_to_try(spec, windows, half_lives)
    most_added = max(additions.most_to_add("crosses", crosses), additions.most_to_add("search", search))
    ignore = [ignore] if isinstance(ignore, str) else ignore

    names, others, numeric = _sort_columns(df, plan)
    refuse_missing(names, plan.input_columns | dict.fromkeys(ignore if most_added else (), "ignore"))
    numeric = [name for name in numeric if name not in ignore][: _MOST_NUMERIC if most_added else 0]
    columns = [*dict.fromkeys([*plan.input_columns, *numeric, *others])]
    sampler, most_rows = sampler_of(df, columns), min(_MOST_ROWS, _MOST_CELLS // len(columns))
    sample = HeldSample(sampler.rows(most_rows), spec)
    spec = sample.rows.plan.spec  # which notes the columns that hold arrays
    grid = _checked_grid(sample, grid)
    limits.at_most(_MOST_SETTINGS, len(grid) * len(horizons), "settings to try", "Shorten the grid or the windows.")

    searched = additions.Searched(spec)
    if most_added:
        to_search, rows_to_search = sample, min(additions.rows_to_search(plan), most_rows)
        if sampler.count > rows_to_search:
            first = plan.targets[0]
            has_two_labels = first.task == "binary" and not first.trials
            table = (
                sampler.evenly(rows_to_search, str(first.target)) if has_two_labels else sampler.rows(rows_to_search)
            )
            to_search = HeldSample(table, spec)
        searched = additions.add_features(to_search, most_added, bool(search), numeric, names)
    crossed = searched.spec
    samples = []
    for table, part in samples_by_feature(df, sampler.count, sample.table, crossed):
        its_sample = sample if table is sample.table else HeldSample(table, part)
        samples.append((its_sample, [feature.name for feature in part.features]))

    tried = _with_m(varied(crossed, crossed.features, None if keeps_all else horizons[0]), {})
    errors: Errors = {}
    for its_sample, its_names in samples:
        errors |= measure_errors(its_sample, plain(only(tried, its_names)), grid, horizons)
    curves = curves_by_feature(errors)

    following = [curves[feature.name] for feature in crossed.features if not feature.horizons]
    chosen = varied(crossed, crossed.features, _best_horizon(following) if following and not keeps_all else None)
    m = {feature.name: _best_m(grid, curves[feature.name], feature, chosen) for feature in crossed.features}
    tuned = _with_m(chosen, m)
    before, after = _score(samples, spec), _score(samples, tuned)

    words = "mean squared error %(after).5g as tuned, %(before).5g as given"
    checks = [no_harm(f"holdout of {name}", before[name].errors, after[name].errors, words) for name in before]
    finding = searched.finding if searched.tables else f"{_finding(before, after)} {searched.finding}".strip()
    return Report(
        f"Tuning the encodings of {targets_of(spec)}",
        [*checks, *searched.checks],
        [_choices(tuned, curves, before, after), *searched.tables],
        [*searched.plots, *_plots(tuned, grid, curves)],
        tuned,
        finding,
        searched.plots[0] if searched.plots else _gains(before, after),
    )


def _sort_columns(df: AnyFrame, plan: Plan) -> tuple[list[str], list[str], list[str]]:
    """All the names, those that tell a row from its copies where nothing else does, and the other numeric ones."""
    if is_spark_frame(df):
        numeric = [name for name, dtype in df.dtypes if _SPARK_NUMBER.fullmatch(dtype)]
        return df.columns, [], [name for name in numeric if name not in plan.input_columns]
    frame = LocalFrame.demand(df)
    others = [name for name in frame.names if name not in plan.input_columns]
    heads = local_fingerprint.plain_columns(frame.taken(np.arange(min(len(frame), 1_000))), others)
    numeric = [name for name, head in heads.items() if kind_of(head.type) in ("whole", "float", "boolean")]
    return frame.names, [] if plan.unit or plan.spec.scheme.sequence else [*heads], numeric


def _score(samples: Sequence[tuple[HeldSample, list[str]]], spec: Spec) -> dict[str, HoldoutScore]:
    """In the order of the spec's features."""
    order = [feature.name for feature in spec.features]
    scores: dict[str, HoldoutScore] = {}
    with step("scoring the holdout"):
        for sample, names in samples:
            if names[0] in order:
                scores |= sample.score(plain(only(spec, names)))
    return dict(sorted(scores.items(), key=lambda item: order.index(item[1].feature)))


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
        # A spec refuses a malformed length.
        horizons = [varied(spec, spec.features, horizon).scheme.horizons[0] for horizon in asked]
    else:
        horizons = [*(Horizon(None, each) if own[0].half_life else Horizon(each) for each in LENGTHS), *own]
        horizons += [] if own[0].half_life else [Horizon()]
    return sorted(dict.fromkeys(horizons), key=lambda horizon: horizon.memory)


def _checked_grid(sample: HeldSample, asked: Sequence[float] | None) -> list[float]:
    """In rising order."""
    plan = sample.rows.plan
    if asked is None:
        asked = np.multiply(GRID, sample.mean_weight(plan.targets[0])).tolist()
    checked = {plan.spec.replace(smoothing=m).smoothing for m in asked}
    if not checked:
        raise OutfoldError("`grid` is empty.")
    if "auto" in checked:
        raise OutfoldError("`grid` holds `auto`. Give numbers.")
    return sorted(float(m or 0) for m in checked)


def _best_horizon(curves: Sequence[Curves]) -> Horizon:
    """The least error over these features, each at its best m. Of equals, the longer one is the steadier."""
    longest_first = sorted(curves[0], key=lambda horizon: horizon.memory, reverse=True)
    return min(longest_first, key=lambda horizon: sum(min(by_horizon[horizon]) for by_horizon in curves))


def _best_m(grid: Sequence[float], curves: Curves, feature: Feature, spec: Spec) -> float:
    """One m serves all the horizons that the feature has in the spec. Of equals, the larger is the steadier."""
    errors = np.sum([curves[horizon] for horizon in feature.horizons or spec.scheme.horizons], axis=0)
    return max(m for m, error in zip(grid, errors, strict=True) if error == min(errors))


def _with_m(spec: Spec, m: Mapping[str, float]) -> Spec:
    return spec.replace(features=[feature.replace(smoothing=m.get(feature.name, 1)) for feature in spec.features])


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
    for feature in spec.features:
        by_horizon = curves[feature.name]
        names = map(_described, by_horizon) if spec.scheme.has_cut else ["other folds"]
        series = {name: errors.tolist() for name, errors in zip(names, by_horizon.values(), strict=True)}
        plots.append(Plot(feature.name, "lines", grid, series, "validation error"))
    return plots


def _described(horizon: Horizon) -> str:
    return f"half life {horizon.half_life}" if horizon.half_life else horizon.window or "none"
