"""How well one array predicts another: the one AUC and the one loss of `audit`, `tune`, `monitor` and `suggest`.

Labels and predictions are arrays of rows, or of rows by classes. Without `weight`, every row counts once.
"""

import math

import numpy as np

Weight = np.ndarray | float


def finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def auc(y: np.ndarray, score: np.ndarray, weight: Weight = 1.0) -> float | None:
    """The chance that a positive row outranks a negative one, with a tie as a half. It is for one class at a time."""
    _, rank = np.unique(score, return_inverse=True)
    positives, negatives = np.bincount(rank, weight * y), np.bincount(rank, weight * (1 - y))
    pairs = positives.sum() * negatives.sum()
    outranked = np.cumsum(negatives) - negatives / 2
    return finite(positives @ outranked / pairs) if pairs else None


def squared_errors(y: np.ndarray, predicted: np.ndarray, weight: Weight = 1.0) -> np.ndarray:
    """For each row, summed over the classes."""
    squares = (y - predicted) ** 2
    return weight * (squares.sum(axis=1) if squares.ndim > 1 else squares)


def r2(y: np.ndarray, predicted: np.ndarray, weight: Weight = 1.0) -> float | None:
    """The share of the squared error about the mean that the prediction removes."""
    if not len(y):
        return None
    mean = np.average(y, axis=0, weights=np.broadcast_to(weight, len(y)))
    baseline = squared_errors(y, mean, weight).sum()
    return finite(1 - squared_errors(y, predicted, weight).sum() / baseline) if baseline else None


def correlations(candidates: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Of each column of `candidates` with `values`, or with that column of `values`. The sign is dropped."""
    candidates = candidates - candidates.mean(axis=0)
    values = (values - values.mean(axis=0)).reshape(len(values), -1)
    products = (candidates * values).sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        sizes = np.abs(products) / np.linalg.norm(candidates, axis=0) / np.linalg.norm(values, axis=0)
    return np.nan_to_num(sizes, posinf=0)
