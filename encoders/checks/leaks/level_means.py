"""Columns that are a statistic of all the labels in the row's level, with its own label or with all but its own.

The sample shows which groupings could explain a column. The engine then adds up those levels over the whole table,
and a column is flagged if it is a known statistic of the sums.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import chain, combinations, compress, product

import numpy as np
import pandas as pd

from outfold.checks.leaks.samples import CLOSE, RowSample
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


def find(
    sample: RowSample, columns: list[str], of_features: Iterable[Grouping], categories: list[str], sum_levels: Callable
) -> dict[str, tuple[str, Grouping]]:
    """For each column that is a statistic, which one and by which grouping. An earlier grouping wins."""
    values = np.column_stack([sample.numbers[name] for name in columns])
    tried = defaultdict(list)
    for grouping in dict.fromkeys([*of_features, *combinations(categories, 1)]):
        for name in compress(columns, _could_explain(sample, grouping, values)[0]):
            tried[name].append(grouping)

    crosses: dict[str, Counter] = defaultdict(Counter)  # each with its pairs of rows that share a level
    for cross in [*combinations(categories[:_IN_PAIRS], 2), *combinations(categories[:_IN_TRIPLES], 3)]:
        fits, pairs = _could_explain(sample, cross, values)
        for name in compress(columns, fits):
            # A cross is only news if no part of it explains the column already.
            if pairs > 1 and not any(map(set(cross).issuperset, [*tried[name], *crosses[name]])):
                crosses[name][cross] = pairs
    for name in columns:
        tried[name] += dict(crosses[name].most_common(_CROSSES_FOR_COLUMN))
        # The rows that share a value of a plain mean have that mean, even if its category has left the table.
        if name not in categories and sample.distinct[name] < 0.9 * len(values):
            tried[name].append((name,))

    to_sum = {frozenset(grouping) for grouping in chain(*tried.values())}
    if not to_sum:
        return {}
    most = min(_MOST_LEVELS, _MOST_LEVELS_IN_ALL // len(to_sum))
    totals = sum_levels({names: pd.Series(sample.levels(names)).value_counts().index[:most] for names in to_sum})
    matches = {}
    for name, groupings in tried.items():
        for grouping, (index, prior) in product(groupings, enumerate(sample.priors)):
            rows = pd.DataFrame(
                {"level": sample.levels(grouping), "y": sample.y[:, index], "value": sample.numbers[name]}
            )
            rows = rows.join(totals, on="level").rename(columns={f"sum{index}": "total"}).dropna()
            if statistic := _match(sample, rows, prior):
                matches[name] = statistic, grouping
                break
    return matches


def _could_explain(sample: RowSample, grouping: Grouping, values: np.ndarray) -> tuple[np.ndarray, int]:
    """For each column, whether only the label moves it within a level; and how many pairs of rows share a level."""
    level = sample.levels(grouping)
    order = np.argsort(level)
    pairs = np.flatnonzero(np.diff(level[order]) == 0)
    compared = pairs[:: len(pairs) // _COMPARED_PAIRS + 1]
    one, other = order[compared], order[compared + 1]

    change, label_change = values[one] - values[other], sample.y[one] - sample.y[other]
    moved = np.abs(change) > 1e-12 + 1e-9 * np.abs(values[one])  # which a missing value never has
    fits = ~moved[~label_change.any(axis=1)].any(axis=0)
    if not sample.of_classes:
        slope = np.where(moved, change * label_change, 0)
        fits &= (slope >= 0).all(axis=0) | (slope <= 0).all(axis=0)
    return fits, len(pairs)


def _match(sample: RowSample, rows: pd.DataFrame, prior: float) -> str | None:
    """Each of the `rows` has its `level`, `y` and `value`, and its level's `n` and `total`."""
    if rows["value"].nunique() < 3 or rows["n"].max() < 2:
        return None
    values = rows["value"].to_numpy()
    is_one_a_level = np.abs(_within(values, rows)).max() <= 1e-9 * np.ptp(values)
    # Of the labels within a level. The sample may hold only some of its rows.
    variance = ((rows["y"] - rows["total"] / rows["n"]) ** 2).sum() / (1 - 1 / rows["n"]).sum()

    def closest(cases: pd.DataFrame) -> str | None:
        n, total, value = cases[["n", "total", "value"]].to_numpy(float).T
        if len(np.unique(value)) < 3:
            return None
        names, candidates = sample.statistics(n, total, prior)
        fit = correlations(candidates, value)
        if fit.max() <= CLOSE:
            return None
        if not is_one_a_level:
            # It must follow the statistic within the levels too, where nothing but the row's label moves it.
            within = correlations(_within(candidates, cases), _within(value, cases))
            are_enough = len(n) >= 5 and cases["level"].nunique() > 1
            is_match = (fit > CLOSE) & (within > _CLOSE_WITHIN_LEVELS) & are_enough
            fit += within
        elif len(n) < _FEW_LEVELS:
            is_match = fit > _EXACT
        else:
            # Large levels measure their true rates so well that an honest estimate from other rows correlates highly
            # too. Sums that are redrawn within their sampling error show how highly, and a match must be far closer.
            rate = (total + prior) / (n + 1)
            error = np.sqrt(n * (rate * (1 - rate) if sample.of_classes else variance))
            redrawn = total + error * np.random.default_rng(0).choice([-1, 1], len(n))
            _, honest = sample.statistics(n, np.clip(redrawn, 0, n) if sample.of_classes else redrawn, prior)
            is_match = fit > np.clip(1 - (1 - correlations(candidates, honest)) / _CLOSER_THAN_HONEST, CLOSE, _EXACT)
        return names[(fit * is_match).argmax()] if is_match.any() else None

    levels = rows.drop_duplicates("level")
    if is_one_a_level and (statistic := closest(levels)):
        return f"naive {statistic}"
    # This may be one value a level too, since the sample of a large table may hold one row of each.
    cases = levels if is_one_a_level else rows.drop_duplicates(["level", "y"])
    if statistic := closest(cases.assign(n=cases["n"] - 1, total=cases["total"] - cases["y"])[cases["n"] > 1]):
        return f"leave-one-out {statistic}"
    return "naive function of the level's count and sum" if is_one_a_level and _set_by_sums(levels) else None


def _set_by_sums(levels: pd.DataFrame) -> bool:
    """Any other smoothing shows as this: levels with equal counts and sums are equal, and the sum matters."""
    levels = levels.round({"value": 9})
    if levels.groupby(["n", "total"])["value"].nunique().max() > 1:
        return False
    sum_matters = levels[levels.groupby("n")["value"].transform("nunique") > 1]
    repeats = sum_matters.loc[sum_matters.duplicated(["n", "total"]), "value"]
    of_rarer_values = (repeats != levels["value"].mode()[0]).sum()
    return len(repeats) >= 20 and of_rarer_values >= 10 and sum_matters["n"].nunique() >= 2


def _within(values: np.ndarray, rows: pd.DataFrame) -> np.ndarray:
    """Less the mean of each row's level, with a column for each of theirs."""
    columns = pd.DataFrame(values)
    return (columns - columns.groupby(rows["level"].to_numpy()).transform("mean")).to_numpy()
