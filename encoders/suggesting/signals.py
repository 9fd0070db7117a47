"""What a column of the sample says about the label. Every row is predicted without its own label."""

import numpy as np
import pandas as pd
import pyarrow as pa

from outfold.checks import metrics
from outfold.local import encoding
from outfold.local.raw_tables import RawColumn, RawItems
from outfold.local.rows import read_and_check
from outfold.spec import Spec
from outfold.spec.plan import Plan

_FEWEST_ROWS = 30  # below which a column may match the label by chance
_FEWEST_OF_A_CLASS = 5  # since a handful of rare labels can all fall in one level
_JUDGED_CLASSES = 10  # the commonest, of which the last stands for all others
_NEARLY_ALL = 0.98  # of the label's variance
_NEARLY_SORTED = 0.995  # the AUC of a number that all but separates two classes
_ROWS_BY_CHANCE = 16  # chance explains no more variance than so many rows hold: four standard errors, squared
_FOLDS = 5


class Signals:
    def __init__(self, label: RawColumn, is_regression: bool) -> None:
        self._rows = np.flatnonzero(label.is_known)
        self._keys: dict[str, object] = {"task": "regression"}
        level = pd.Series(label.level[self._rows])
        if is_regression:  # by rank, so that no outlier decides
            self._label = level.rank().to_numpy()
            self._y = self._label[:, None]
            return
        commonest_first = level.value_counts().index
        self._label = np.minimum(commonest_first.get_indexer(level), _JUDGED_CLASSES - 1)
        classes = [*range(self._label.max(initial=1) + 1)]
        self._keys = {"task": "multiclass", "classes": classes}
        self._y = (self._label[:, None] == classes).astype(float)

    def level_decides(self, column: RawColumn) -> bool:
        """Whether rows that share a value nearly always share their label."""
        return column.repeating_share >= 0.5 and self._decides(column.level)

    def gives_away(self, column: RawColumn) -> bool:
        """Whether the label can be read from the column's being null, its value, its size or an item of its list."""
        if column.items and self._decides(self._has_likeliest_item(column.items, len(column.values))):
            return True
        if column.kind in ("list", "other"):
            return False
        if column.values.null_count and self._decides(column.is_known):
            return True
        return self.level_decides(column) or (column.is_number and self._size_decides(column))

    def acts_as_a_code(self, column: RawColumn) -> bool:
        """Whether a number's own rows tell far more than its size does, or the rows of the numbers beside it."""
        level = column.level[self._rows]
        if len(level) < _FEWEST_ROWS or np.ptp(level) < _FOLDS:
            return False
        by_own_rows = self._explained(level, np.arange(len(level)) % _FOLDS)
        if by_own_rows < max(_ROWS_BY_CHANCE / len(level), 2 * self._explained_by_a_threshold(level)):
            return False
        # Five neighbouring numbers make one level, and each is a fold of it, so a row sees only the other four.
        return by_own_rows > 2 * self._explained(level // _FOLDS, level % _FOLDS)

    def follows_size(self, column: RawColumn) -> bool:
        return self._explained_by_a_threshold(column.level[self._rows]) * len(self._rows) > _ROWS_BY_CHANCE

    def _encode(self, level: np.ndarray, fold: np.ndarray, smoothing: float | str) -> tuple[np.ndarray, np.ndarray]:
        """Each labelled row's rates from the other folds, and how many rows of its level it sees."""
        keys = {"scheme": {"column": "fold"}, "smoothing": smoothing, "outputs": ["te", "n"], **self._keys}
        plan = Plan.of(Spec(target="y", features="level", **keys))
        rows = read_and_check(pa.table({"y": self._label, "level": level, "fold": fold}), plan)
        encoded = encoding.without_time(rows, encoding.assign_folds(rows))
        visible = encoded.pop("level_n")
        return np.column_stack([*encoded.values()]), visible

    def _explained(self, level: np.ndarray, fold: np.ndarray) -> float:
        return metrics.r2(self._y, self._encode(level, fold, "auto")[0]) or 0.0

    def _explained_by_a_threshold(self, level: np.ndarray) -> float:
        """By the best one. That is most of what a skewed count tells, whose zeros differ from all the rest."""
        centred = self._y - self._y.mean(axis=0)
        rows_below = np.bincount(level).cumsum()
        sums_below = np.array([np.bincount(level, of_class).cumsum() for of_class in centred.T])
        spread = np.maximum(rows_below * (1 - rows_below / len(level)), 1)
        between_sides = (sums_below**2).sum(axis=0) / spread
        return between_sides.max() / max((centred**2).sum(), 1)

    def _decides(self, level: np.ndarray) -> bool:
        if len(self._rows) < _FEWEST_ROWS:
            return False
        rates, visible = self._encode(level[self._rows], np.arange(len(self._rows)) % _FOLDS, smoothing=1e-3)
        return self._is_enough(visible > 0) and (metrics.r2(self._y, rates, visible > 0) or 0) > _NEARLY_ALL

    def _has_likeliest_item(self, items: RawItems, rows: int) -> np.ndarray:
        """For each row. It is the item whose rows stray most from the mean label."""
        centred = np.zeros(rows)
        centred[self._rows] = self._y[:, 0] - self._y[:, 0].mean()
        likeliest = np.abs(np.bincount(items.item, centred[items.row])).argmax()
        return np.bincount(items.row, items.item == likeliest, rows)

    def _size_decides(self, column: RawColumn) -> bool:
        ranks = pd.Series(column.numbers).rank(na_option="top", pct=True).to_numpy()
        if self._y.shape[1] != 2:
            return self._decides((ranks * min(500, len(ranks) / 10)).astype(int))
        is_known = column.is_known[self._rows]
        auc = metrics.auc(self._label, ranks[self._rows], is_known)
        return auc is not None and max(auc, 1 - auc) > _NEARLY_SORTED and self._is_enough(is_known)

    def _is_enough(self, is_judged: np.ndarray) -> bool:
        """A few repeated rows, such as copies, say nothing of a column."""
        judged = self._label[is_judged]
        return len(judged) >= max(_FEWEST_ROWS, len(is_judged) / 2) and len(judged.nonzero()[0]) >= _FEWEST_OF_A_CLASS
