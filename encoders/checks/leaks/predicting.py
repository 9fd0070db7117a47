"""How well each column predicts the label on its own, and whether it defines the label."""

from itertools import compress

import numpy as np
import pandas as pd

from outfold.checks import metrics
from outfold.checks.leaks.samples import RowSample
from outfold.spec.plan import Grouping

DEFINES = 0.999  # the AUC or R² from which a column is the label in another form

_COMMON_VALUES = 50  # a lookup with more would learn the labels of customers by heart
_MOST_BINS, _ROWS_IN_BIN = 200, 20
_FEW_ROWS = 20  # with fewer of some class, an honest column can come close by chance, so only a perfect one counts
_FEWEST_ROWS = 5


def predict(sample: RowSample, name: str, unit: Grouping) -> tuple[float, bool]:
    """The score of the best of a few simple predictors, and whether the column defines the label.

    That is R², or the mean over the classes of each one's AUC. Rows that share a `unit` never predict one another.
    """
    y, of_classes = sample.y[:, np.ptp(sample.y, axis=0) > 0], sample.of_classes
    hashes, values = sample.hashes[name], sample.numbers[name]
    useless, score_of = (0.5, metrics.auc) if of_classes else (0.0, metrics.r2)
    if not y.size:
        return useless, False
    half = sample.levels(unit) % 2 == 0 if unit else np.random.default_rng(0).random(len(y)) < 0.5

    # A lookup has a cell for each of the commonest values and one for the rest, or a cell for each range of values.
    commonest = pd.Series(hashes).value_counts().index[:_COMMON_VALUES].get_indexer(hashes) + 1
    bins = np.clip(len(y) // _ROWS_IN_BIN, 2, _MOST_BINS)
    ranges = np.ceil(pd.Series(values).rank(pct=True) * bins).to_numpy(na_value=0).astype(int)
    by_class = []
    for labels in y.T:
        scores = [score_of(labels, _means_of_other_half(labels, cells, half)) or 0 for cells in (commonest, ranges)]
        by_class.append(max(*scores, _score_by_rank(labels, values, of_classes)))
    score = float(np.mean(by_class))

    if len(y) < _FEW_ROWS or not of_classes:
        return score, score >= DEFINES and len(y) >= _FEW_ROWS
    rarer_side = _rarer_side(y)
    if rarer_side.max() < _FEW_ROWS:
        return score, score == 1 and rarer_side.max() >= _FEWEST_ROWS
    if _falls_into_bands(y, values):
        return 1.0, True
    # Of a column with two values, one may stand for a class.
    best_of_a_class = max(compress(by_class, rarer_side >= _FEW_ROWS))
    is_a_class = sample.distinct[name] == 2 and best_of_a_class == 1
    return score, score >= DEFINES or is_a_class


def _rarer_side(y: np.ndarray) -> np.ndarray:
    return np.minimum(y.sum(axis=0), (1 - y).sum(axis=0))


def _means_of_other_half(y: np.ndarray, cells: np.ndarray, half: np.ndarray) -> np.ndarray:
    own, other, size = 2 * cells + half, 2 * cells + ~half, 2 * cells.max() + 2
    counts = np.bincount(own, minlength=size)[other]
    return np.where(counts, np.bincount(own, y, size)[other] / np.maximum(counts, 1), y.mean())


def _score_by_rank(y: np.ndarray, values: np.ndarray, of_classes: bool) -> float:
    """The column itself as the score, rising or falling, on the rows that have it, if most do."""
    present = ~np.isnan(values)
    if present.mean() < 0.5:
        return 0
    if not of_classes:
        return np.nan_to_num(pd.DataFrame({"y": y, "values": values}).corr("spearman").iloc[0, 1]) ** 2
    if _rarer_side(y[present]) < _FEWEST_ROWS:
        return 0.5
    area = metrics.auc(y[present], values[present]) or 0
    return max(area, 1 - area)


def _falls_into_bands(y: np.ndarray, values: np.ndarray) -> bool:
    """Whether a few thresholds give every label, as in `abs(x) > 3`. Missing values make a band of their own."""
    values = np.nan_to_num(values, nan=np.inf)
    rising = np.argsort(values)
    changes = np.flatnonzero(np.diff(y[rising], axis=0).any(axis=1))
    is_a_threshold = values[rising[changes]] < values[rising[changes + 1]]  # and no tie between two labels
    return len(changes) <= y.shape[1] + 3 and is_a_threshold.all()
