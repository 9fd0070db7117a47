"""What a column of the sample says about the label. Every row is predicted without its own label."""

import math

import numpy as np
import pandas as pd

from outfold.suggesting.columns import Column
from outfold.suggesting.items import Items

_FEWEST_ROWS = 30  # below which a column may match the label by chance
_NEARLY_ALL = 0.98  # of the label's variance
_NEARLY_SORTED = 0.995  # the AUC of a number that all but separates two classes
_FOLDS = 5
_SMOOTHING = 5


class Signals:
    def __init__(self, is_labelled: np.ndarray, y: np.ndarray, has_classes: bool) -> None:
        """`y` holds the labelled rows by classes."""
        self._is_labelled, self._y, self._has_classes = is_labelled, y, has_classes
        self._fold = np.random.default_rng(0).integers(0, _FOLDS, len(y))

    def level_decides(self, column: Column) -> bool:
        """Whether rows that share a value nearly always share their label."""
        return self._decides(column.level[self._is_labelled])

    def gives_away(self, column: Column) -> bool:
        """Whether the label can be read from the column's value, from its size, or from its being null."""
        is_null = column.values.is_null().to_numpy(zero_copy_only=False)
        if self._decides(is_null[self._is_labelled].astype(np.int64)):
            return True
        return self.level_decides(column) or (column.is_number and self._size_decides(column))

    def an_item_decides(self, items: Items) -> bool:
        """Whether the label can be read from one item's being in the list. The likeliest item is tried."""
        centred = np.zeros(len(self._is_labelled))
        centred[self._is_labelled] = self._y[:, 0] - self._y[:, 0].mean()
        pull = np.bincount(items.item, centred[items.row], minlength=items.distinct)
        has_item = np.zeros(len(centred), np.int64)
        has_item[items.row[items.item == np.abs(pull).argmax()]] = 1
        return self._decides(has_item[self._is_labelled])

    def acts_as_a_code(self, column: Column) -> bool:
        """Whether a number's own rows tell far more than those of the numbers beside it, unlike a quantity's."""
        level = column.level[self._is_labelled]
        centred = self._y - self._y.mean(axis=0)
        own, beside = np.zeros_like(centred), np.zeros_like(centred)
        for fold in range(_FOLDS):
            is_held = self._fold == fold
            seen, held = level[~is_held], level[is_held]
            count = np.bincount(seen, minlength=column.levels)
            for at, y in enumerate(centred.T):
                summed = np.bincount(seen, y[~is_held], minlength=column.levels)
                own[is_held, at] = (summed / (count + _SMOOTHING))[held]
                beside[is_held, at] = (_of_neighbours(summed) / (_of_neighbours(count) + _SMOOTHING))[held]
        by_own, by_neighbours = _correlation(own, centred), _correlation(beside, centred)
        chance = 4 / math.sqrt(len(level))
        return by_own > chance and by_own**2 > 2 * max(by_neighbours, 0) ** 2

    def _decides(self, level: np.ndarray) -> bool:
        count = np.bincount(level)
        has_twin = count[level] > 1
        level, y = level[has_twin], self._y[has_twin]
        # A few repeated rows, such as copies, say nothing of the column.
        if len(y) < max(_FEWEST_ROWS, len(has_twin) / 2):
            return False
        missed = 0.0
        for each in y.T:
            of_others = (np.bincount(level, each)[level] - each) / (count[level] - 1)
            missed += ((each - of_others) ** 2).sum()
        spread = ((y - y.mean(axis=0)) ** 2).sum()
        return missed < (1 - _NEARLY_ALL) * spread and self._has_enough_of_each(y)

    def _size_decides(self, column: Column) -> bool:
        numbers = column.numbers[self._is_labelled]
        is_known = np.isfinite(numbers)
        y, rank = self._y[is_known], pd.Series(numbers[is_known]).rank().to_numpy()
        if len(y) < max(_FEWEST_ROWS, len(numbers) / 2) or not self._has_enough_of_each(y):
            return False
        if not self._has_classes:
            return _correlation(rank, pd.Series(y[:, 0]).rank().to_numpy()) ** 2 > _NEARLY_ALL
        if y.shape[1] > 1:
            return self._decides(pd.Series(numbers).rank(na_option="top").to_numpy(np.int64) * 500 // len(numbers))
        positives = y[:, 0].sum()
        auc = (rank @ y[:, 0] - positives * (positives + 1) / 2) / positives / (len(y) - positives)
        return max(auc, 1 - auc) > _NEARLY_SORTED

    def _has_enough_of_each(self, y: np.ndarray) -> bool:
        """A handful of rare labels can all fall in one level by chance."""
        return not self._has_classes or min(y[:, 0].sum(), len(y) - y[:, 0].sum()) >= 5


def _of_neighbours(by_level: np.ndarray) -> np.ndarray:
    """The sum over the two levels on each side."""
    padded = np.pad(by_level, 2)
    return padded[:-4] + padded[1:-3] + padded[3:-1] + padded[4:]


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    one, other = one - one.mean(axis=0), other - other.mean(axis=0)
    lengths = np.linalg.norm(one) * np.linalg.norm(other)
    return float((one * other).sum() / lengths) if lengths else 0.0
