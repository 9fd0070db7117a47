"""How well each column predicts the label on its own, and whether it defines the label."""

from typing import NamedTuple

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


class Prediction(NamedTuple):
    score: float  # R², or the mean over the classes of each one's AUC against the rest
    defines: bool


def predict(sample: RowSample, name: str, of_classes: bool, unit: Grouping) -> Prediction:
    """The best of a few simple predictors. Rows that share a `unit` never predict one another."""
    y = sample.y[:, np.ptp(sample.y, axis=0) > 0]
    if not y.size:
        return Prediction(0.5 if of_classes else 0.0, False)
    values = sample.numbers.get(name, sample.times.get(name))
    half = sample.levels(unit) % 2 == 0 if unit else np.random.default_rng(0).random(len(y)) < 0.5

    lookups = [_common_values(sample.hashes[name])]
    if values is not None:
        lookups.append(_bins(values))
    scores = [_scores(y, _means_of_other_half(y, cells, half), of_classes) for cells in lookups]
    if values is not None:
        scores.append(_scores_by_rank(y, values, of_classes))
    score = float(np.max(scores, axis=0).mean())

    if not of_classes:
        return Prediction(score, score >= DEFINES and len(y) >= _FEW_ROWS)
    positives = y.sum(axis=0)
    rarer_side = np.minimum(positives, len(y) - positives)
    if rarer_side.max() < _FEWEST_ROWS or len(y) < _FEW_ROWS:
        return Prediction(score, False)
    if values is not None and rarer_side.max() >= _FEW_ROWS and _falls_into_bands(y, values):
        return Prediction(1.0, True)
    needed = DEFINES if rarer_side.max() >= _FEW_ROWS else 1.0
    return Prediction(score, score >= needed or _marks_a_class(y[:, rarer_side >= _FEW_ROWS], sample.hashes[name]))


def _common_values(hashes: np.ndarray) -> np.ndarray:
    """A cell for each of the commonest values, and one for the rest."""
    common = pd.Series(hashes).value_counts().index[:_COMMON_VALUES]
    return common.get_indexer(hashes) + 1


def _bins(values: np.ndarray) -> np.ndarray:
    """A cell for each range of values, and one for the missing ones."""
    count = np.clip(len(values) // _ROWS_IN_BIN, 2, _MOST_BINS)
    ranks = pd.Series(values).rank(pct=True).to_numpy()
    return np.nan_to_num(np.ceil(ranks * count)).astype(int)


def _means_of_other_half(y: np.ndarray, cells: np.ndarray, half: np.ndarray) -> np.ndarray:
    own, other = 2 * cells + half, 2 * cells + ~half
    counts = np.bincount(own, minlength=2 * cells.max() + 2)[other, None]
    sums = np.column_stack([np.bincount(own, labels, 2 * cells.max() + 2)[other] for labels in y.T])
    return np.where(counts > 0, sums / np.maximum(counts, 1), y.mean(axis=0))


def _scores(y: np.ndarray, predicted: np.ndarray, of_classes: bool) -> np.ndarray:
    """For each class."""
    if not of_classes:
        return np.array([metrics.r2(y, predicted) or 0.0])
    areas = [metrics.auc(y[:, index], predicted[:, index]) for index in range(y.shape[1])]
    return np.array([0.5 if area is None else area for area in areas])


def _scores_by_rank(y: np.ndarray, values: np.ndarray, of_classes: bool) -> np.ndarray:
    """The column itself as the score, rising or falling, on the rows that have it, if most do."""
    present = ~np.isnan(values)
    if present.mean() < 0.5:
        return np.zeros(y.shape[1])
    y, values = y[present], values[present]
    if not of_classes:
        ranks = pd.DataFrame({"y": y[:, 0], "values": values}).rank().to_numpy()
        return metrics.correlations(ranks[:, :1], ranks[:, 1]) ** 2
    areas = _scores(y, np.broadcast_to(values[:, None], y.shape), of_classes)
    judged = np.minimum(y.sum(axis=0), (1 - y).sum(axis=0)) >= _FEWEST_ROWS
    return np.where(judged, np.maximum(areas, 1 - areas), 0.5)


def _falls_into_bands(y: np.ndarray, values: np.ndarray) -> bool:
    """Whether a few thresholds give every label, as in `abs(x) > 3`. Missing values make a band of their own."""
    label = y @ np.arange(1, y.shape[1] + 1)
    values = np.nan_to_num(values, nan=np.inf)
    rising = np.argsort(values)
    changes = np.flatnonzero(np.diff(label[rising]))
    return len(changes) <= y.shape[1] + 3 and bool((values[rising[changes]] < values[rising[changes + 1]]).all())


def _marks_a_class(y: np.ndarray, hashes: np.ndarray) -> bool:
    """Whether the column has two values, of which one stands for a class."""
    if len(pd.unique(hashes)) != 2:
        return False
    agrees = (y == (hashes == hashes[0])[:, None]).mean(axis=0)
    return bool(np.isin(agrees, (0, 1)).any())
