"""How well one array on the driver predicts another."""

import math
from typing import Any

import numpy as np


def finite(value: Any) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def auc(y: np.ndarray, score: np.ndarray, weight: np.ndarray) -> float | None:
    """The chance that a positive row outranks a negative one, with a tie as a half."""
    _, rank = np.unique(score, return_inverse=True)
    positives, negatives = np.bincount(rank, weight * y), np.bincount(rank, weight * (1 - y))
    pairs = positives.sum() * negatives.sum()
    outranked = np.cumsum(negatives) - negatives / 2
    return finite(positives @ outranked / pairs) if pairs else None


def squared_errors(y: np.ndarray, predicted: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """For each row, summed over the classes."""
    return weight * ((y - predicted) ** 2).sum(axis=1)


def r2(y: np.ndarray, predicted: np.ndarray, weight: np.ndarray) -> float | None:
    """The share of the squared error about the mean that the prediction removes. Arrays are rows by classes."""
    if not len(y):
        return None
    baseline = squared_errors(y, np.average(y, axis=0, weights=weight), weight).sum()
    return finite(1 - squared_errors(y, predicted, weight).sum() / baseline) if baseline else None


def correlations(candidates: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Of each column of `candidates` with `values`, or with that column of `values`. The sign is dropped."""
    candidates = candidates - candidates.mean(axis=0)
    values = (values - values.mean(axis=0)).reshape(len(values), -1)
    products = (candidates * values).sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        found = np.abs(products) / np.linalg.norm(candidates, axis=0) / np.linalg.norm(values, axis=0)
    return np.nan_to_num(found, posinf=0)
