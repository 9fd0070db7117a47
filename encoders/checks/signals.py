"""What a raw column says about the label, by an analysis of variance on a sample.

The label is scaled to a variance of 1, so what a column explains is counted in rows: all of them, if it decides it.
"""

import numpy as np
import pandas as pd

from outfold.checks import metrics
from outfold.local.raw_tables import RawColumn, RawItems

_FEWEST_ROWS = 30  # below which a column may match the label by chance
_FEWEST_OF_A_CLASS = 5  # since a handful of rare labels can all fall in one level
_JUDGED_CLASSES = 10  # the commonest, of which the last stands for all others
_HARDLY_ANY = 0.02  # of the label's variance
_NEARLY_SORTED = 0.995  # the AUC of a number that all but separates two classes
_BY_CHANCE_AT_A_THRESHOLD = 16  # rows: four standard errors, squared
_BY_CHANCE_IN_LEVELS = 6  # rows, times the root of the number of levels: about four standard errors


class Signals:
    def __init__(self, label: RawColumn, is_regression: bool) -> None:
        self._rows = np.flatnonzero(label.is_known)
        level = pd.Series(label.level[self._rows])
        by_rarity = level.value_counts().index.get_indexer(level)
        self._is_uncommon = by_rarity > 0
        if is_regression:  # by rank, so that no outlier decides
            y = level.rank().to_frame()
        else:
            y = pd.get_dummies(by_rarity.clip(max=_JUDGED_CLASSES - 1), dtype=float)
        self._y = (y - y.mean()) / y.var().sum() ** 0.5

    def level_decides(self, column: RawColumn) -> bool:
        """Whether rows that share a value nearly always share their label."""
        return column.repeating_share >= 0.5 and self._decides(column.level)

    def gives_away(self, column: RawColumn) -> bool:
        """Whether the label can be read from the column's being null, its value, its size or an item of its list."""
        if column.items and self._decides(self._has_likeliest_item(column.items, len(column.values))):
            return True
        if column.kind == "other":
            return False
        if self._decides(column.is_known) or self.level_decides(column):
            return True
        return column.is_number and self._size_decides(column)

    def acts_as_a_code(self, column: RawColumn) -> bool:
        """Whether a number's own rows tell far more than its size does, or the rows of the numbers beside it."""
        by_chance = _BY_CHANCE_IN_LEVELS * column.levels**0.5
        by_size = self._explained_by_a_threshold(column)
        by_level = self._y.groupby(column.level[self._rows])
        by_neighbours = (by_level.sum() * by_level.mean().shift()).sum().sum()  # a covariance with the number below
        has_twin, in_all, within = self._variances(column.level)
        return has_twin.sum() * (in_all - within) > max(by_chance, 2 * by_size, 2 * by_neighbours)

    def follows_size(self, column: RawColumn) -> bool:
        return self._explained_by_a_threshold(column) > _BY_CHANCE_AT_A_THRESHOLD

    def _variances(self, level: np.ndarray) -> tuple[np.ndarray, float, float]:
        """Which rows share their level with another, and those rows' variance: in all, and within their levels."""
        within = self._y.groupby(level[self._rows]).transform("var").dropna()
        has_twin = self._y.index.isin(within.index)
        return has_twin, self._y[has_twin].var().sum(), within.mean().sum()

    def _explained_by_a_threshold(self, column: RawColumn) -> float:
        """By the best one. That is most of what a skewed count tells, whose zeros differ from all the rest."""
        by_level = self._y.groupby(column.level[self._rows])
        rows_below, sums_below = by_level.size().cumsum(), by_level.sum().cumsum()
        spread = rows_below * (1 - rows_below / len(self._y))
        return ((sums_below**2).sum(axis=1) / spread.clip(lower=1)).max()

    def _decides(self, level: np.ndarray) -> bool:
        has_twin, in_all, within = self._variances(level)
        return within < _HARDLY_ANY * in_all and self._is_enough(has_twin)

    def _has_likeliest_item(self, items: RawItems, rows: int) -> np.ndarray:
        """For each row. It is the item whose rows stray most from the mean label."""
        y = np.bincount(self._rows, self._y[0], rows)  # 0 for a row with no label
        likeliest = np.abs(np.bincount(items.item, y[items.row])).argmax()
        return np.bincount(items.row, items.item == likeliest, rows)

    def _size_decides(self, column: RawColumn) -> bool:
        ranks = pd.Series(column.numbers).rank(na_option="top", pct=True).to_numpy()
        if self._y.shape[1] != 2:
            band = np.floor(ranks * min(500, len(ranks) / 10))
            nulls_apart = np.where(column.is_known, band, -1 - np.arange(len(band)))  # a row alone is not judged
            return self._decides(band) or (column.has_nulls and self._decides(nulls_apart))
        is_known = column.is_known[self._rows]
        auc = metrics.auc(self._is_uncommon, ranks[self._rows], is_known)
        return auc is not None and max(auc, 1 - auc) > _NEARLY_SORTED and self._is_enough(is_known)

    def _is_enough(self, is_judged: np.ndarray) -> bool:
        """A few repeated rows, such as copies, say nothing of a column."""
        has_the_rows = is_judged.sum() >= max(_FEWEST_ROWS, len(is_judged) / 2)
        return has_the_rows and self._is_uncommon[is_judged].sum() >= _FEWEST_OF_A_CLASS
