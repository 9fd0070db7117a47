"""Columns that are a statistic of all the labels in the row's level, with its own label or with all but its own.

The sample shows which groupings could explain a column. The engine then adds up those levels over the whole table,
and a column is flagged if it is a known statistic of the sums.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from outfold.checks.leaks.samples import RowSample
from outfold.checks.leaks.statistics import CLOSE, statistics
from outfold.checks.metrics import correlations
from outfold.spec.plan import Grouping

_IN_PAIRS, _IN_TRIPLES = 40, 12  # how many of the categories are crossed
_CROSSES_FOR_COLUMN = 5
_COMPARED_PAIRS = 500
_MOST_LEVELS, _MOST_LEVELS_IN_ALL = 1_000, 100_000

# Over a few levels, chance gives high correlations, so there the match must be exact.
_FEW_LEVELS, _EXACT = 10, 1 - 1e-11
_CLOSE_WITHIN_LEVELS = 0.99
_CLOSER_THAN_HONEST = 50


def crosses_of(categories: Sequence[str]) -> list[Grouping]:
    return [*combinations(categories[:_IN_PAIRS], 2), *combinations(categories[:_IN_TRIPLES], 3)]


def suspects(
    sample: RowSample,
    columns: Sequence[str],
    groupings: Sequence[Grouping],
    crosses: Sequence[Grouping],
    of_classes: bool,
) -> dict[Grouping, list[str]]:
    """For each grouping that is worth adding up, the columns that it could explain."""
    values = sample.matrix(columns)
    explaining: list[list[Grouping]] = [[] for _ in columns]
    for grouping in groupings:
        fits, _ = _could_explain(sample, grouping, values, of_classes)
        for index in np.flatnonzero(fits).tolist():
            explaining[index].append(grouping)

    # A cross is only news if no part of it explains the column already.
    support: list[dict[Grouping, int]] = [{} for _ in columns]
    for cross in crosses:
        fits, pairs = _could_explain(sample, cross, values, of_classes)
        for index in np.flatnonzero(fits & (pairs > 1)).tolist():
            known = [*explaining[index], *support[index]]
            if columns[index] not in cross and not any(set(part) <= set(cross) for part in known):
                support[index][cross] = pairs

    found: dict[Grouping, list[str]] = {grouping: [] for grouping in groupings}
    for name, whole, crossed in zip(columns, explaining, support, strict=True):
        best_crosses = sorted(crossed, key=crossed.__getitem__, reverse=True)[:_CROSSES_FOR_COLUMN]
        for grouping in [*whole, *best_crosses]:
            found.setdefault(grouping, []).append(name)
    # The rows that share a value of a plain mean have that mean, even if its category has left the table.
    for name in columns:
        if (name,) not in groupings and sample.distinct[name] < 0.9 * len(sample):
            found[(name,)] = [name]
    return {grouping: names for grouping, names in found.items() if names}


def commonest_levels(sample: RowSample, groupings: Collection[Grouping]) -> dict[Grouping, np.ndarray]:
    """The hashes of those that are to be added up over the whole table."""
    most = min(_MOST_LEVELS, _MOST_LEVELS_IN_ALL // len(groupings))
    return {grouping: pd.Series(sample.levels(grouping)).value_counts().index[:most].values for grouping in groupings}


def matches(
    sample: RowSample,
    suspected: Mapping[Grouping, Sequence[str]],
    totals: Sequence[pd.DataFrame],
    priors: Sequence[float],
    of_classes: bool,
) -> dict[str, tuple[str, Grouping]]:
    """For each column that is a statistic, which one and by which grouping. An earlier grouping wins."""
    found: dict[str, tuple[str, Grouping]] = {}
    for (grouping, columns), sums in zip(suspected.items(), totals, strict=True):
        level = sample.levels(grouping)
        asked = np.isin(level, sums.index)
        of_rows = sums.loc[level[asked]].reset_index()
        for index, prior in enumerate(priors):
            seen = of_rows[["level", "n"]].assign(total=of_rows[f"sum{index}"], y=sample.y[asked, index])
            for name in columns:
                if name in found:
                    continue
                statistic = _match(seen.assign(value=sample.numbers[name][asked]).dropna(), prior, of_classes)
                if statistic:
                    found[name] = (statistic, grouping)
    return found


def _could_explain(
    sample: RowSample, grouping: Grouping, values: np.ndarray, of_classes: bool
) -> tuple[np.ndarray, int]:
    """For each column, whether only the label moves it within a level; and how many pairs of rows share a level."""
    level = sample.levels(grouping)
    order = np.argsort(level)
    pairs = np.flatnonzero(np.diff(level[order]) == 0)
    compared = pairs[:: len(pairs) // _COMPARED_PAIRS + 1]
    one, other = order[compared], order[compared + 1]

    moved = ~np.isclose(values[one], values[other], rtol=1e-9, atol=1e-12) & ~np.isnan(values[one] + values[other])
    label_change = sample.y[one] - sample.y[other]
    fits = ~moved[~label_change.any(axis=1)].any(axis=0)
    if not of_classes:
        slope = np.where(moved, (values[one] - values[other]) * label_change, 0)
        fits &= (slope >= 0).all(axis=0) | (slope <= 0).all(axis=0)
    return fits, len(pairs)


def _match(seen: pd.DataFrame, prior: float, of_classes: bool) -> str | None:
    """`seen` has each row's `level`, `y` and `value`, and its level's `n` and `total`."""
    value = seen["value"].to_numpy()
    if len(pd.unique(value)) < 3:
        return None
    one_value_a_level = np.abs(_within(value, seen["level"])).max() <= 1e-9 * np.ptp(value)
    not_alone = seen[seen["n"] > 1]
    others = not_alone.assign(n=not_alone["n"] - 1, total=not_alone["total"] - not_alone["y"])
    if not one_value_a_level:
        statistic = _match_row_by_row(others, prior, of_classes)
        return statistic and f"leave-one-out {statistic}"

    variance = _variance_within_levels(seen)
    levels = seen.drop_duplicates("level")
    if statistic := _match_level_by_level(levels, prior, variance, of_classes):
        return f"naive {statistic}"
    # The sample of a large table may hold one row of each level.
    if statistic := _match_level_by_level(others.drop_duplicates("level"), prior, variance, of_classes):
        return f"leave-one-out {statistic}"
    return "naive function of the level's count and sum" if _set_by_sums(levels) else None


def _match_level_by_level(levels: pd.DataFrame, prior: float, variance: float, of_classes: bool) -> str | None:
    n, total, value = (levels[name].to_numpy(float) for name in ("n", "total", "value"))
    if len(np.unique(value)) < 3:
        return None
    names, candidates = statistics(n, total, prior, of_classes)
    fit = correlations(candidates, value)

    if fit.max() <= CLOSE:
        return None
    needed: float | np.ndarray = _EXACT
    if len(levels) >= _FEW_LEVELS:
        # Large levels measure their true rates so well that an honest estimate from other rows correlates highly
        # too. Sums that are redrawn within their sampling error show how highly, and a match must be far closer.
        rate = (total + prior) / (n + 1)
        error = np.sqrt(n * (rate * (1 - rate) if of_classes else variance))
        redrawn = total + error * np.random.default_rng(0).choice([-1, 1], len(n))
        _, honest = statistics(n, np.clip(redrawn, 0, n) if of_classes else redrawn, prior, of_classes)
        needed = np.clip(1 - (1 - correlations(candidates, honest)) / _CLOSER_THAN_HONEST, CLOSE, _EXACT)
    return _best(names, np.where(fit > needed, fit, 0))


def _match_row_by_row(rows: pd.DataFrame, prior: float, of_classes: bool) -> str | None:
    """The column must follow the statistic within the levels too, where nothing but the row's label moves it."""
    if rows["level"].nunique() < 2:
        return None
    rows = rows.drop_duplicates(["level", "y"])
    n, total, value = (rows[name].to_numpy(float) for name in ("n", "total", "value"))
    if len(rows) < 5:
        return None
    names, candidates = statistics(n, total, prior, of_classes)
    fit = correlations(candidates, value)
    if fit.max() <= CLOSE:
        return None
    fit_within = correlations(_within(candidates, rows["level"]), _within(value, rows["level"]))
    return _best(names, np.where((fit > CLOSE) & (fit_within > _CLOSE_WITHIN_LEVELS), fit + fit_within, 0))


def _best(names: Sequence[str], fit: np.ndarray) -> str | None:
    return names[int(fit.argmax())] if fit.any() else None


def _set_by_sums(levels: pd.DataFrame) -> bool:
    """Any other smoothing shows as this: levels with equal counts and sums are equal, and the sum matters."""
    levels = levels.assign(value=levels["value"].round(9))
    if levels.drop_duplicates(["n", "total", "value"]).duplicated(["n", "total"]).any():
        return False
    sum_matters = levels[levels.groupby("n")["value"].transform("nunique") > 1]
    repeats = sum_matters.duplicated(["n", "total"])
    repeats_of_rarer_values = repeats & (sum_matters["value"] != levels["value"].mode()[0])
    return bool(repeats.sum() >= 20 and repeats_of_rarer_values.sum() >= 10 and sum_matters["n"].nunique() >= 2)


def _variance_within_levels(seen: pd.DataFrame) -> float:
    freedom = (1 - 1 / seen["n"]).sum()
    residuals = seen["y"] - seen["total"] / seen["n"]
    return (residuals**2).sum() / freedom if freedom else seen["y"].var()


def _within(values: np.ndarray, level: pd.Series) -> np.ndarray:
    """Less the mean of each row's level."""
    means = pd.DataFrame(values).groupby(level.to_numpy()).transform("mean")
    return values - means.to_numpy().reshape(values.shape)
