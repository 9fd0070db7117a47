"""The numeric columns that the spec does not name. A model gets them too, so a cross must tell more than they do."""

from collections.abc import Collection

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import types as T

from outfold.spark.engine.columns import PREFIX, col
from outfold.spec.plan import Plan

_MOST_READ = 100
_MOST_USED = 20  # the most predictive
_MOST_BINS = 32
_ROWS_FOR_A_BIN = 50  # of all the columns together
_SWEEPS = 3
_GIVEAWAY = 0.95  # of the labels' variance. The label was made from such a column, and no model gets it


def names_in(df: DataFrame, plan: Plan, ignore: Collection[str]) -> list[str]:
    taken = {name.lower() for name in (*plan.input_columns, *ignore, *(column.name for column in plan.columns()))}
    names = []
    for field in df.schema:
        is_number = isinstance(field.dataType, T.NumericType | T.BooleanType)
        if is_number and field.name.lower() not in taken and not field.name.startswith(PREFIX):
            names.append(field.name)
    return names[:_MOST_READ]


def as_doubles(names: Collection[str]) -> list[Column]:
    return [col(name).cast("double") for name in names]


def choose(numbers: np.ndarray, responses: Collection[tuple[np.ndarray, np.ndarray]]) -> list[int]:
    """Which columns of `numbers` to regress out, judged by each response's labels and weights."""
    strengths = {}
    for at, values in enumerate(numbers.T):
        curve, shares = _Curve(values, columns=1), []
        for y, weight in responses:
            centred = y - np.average(y, weights=weight)
            spread = weight @ centred**2
            shares.append(1 - weight @ (centred - curve.fit(centred, weight)) ** 2 / spread if spread else 0.0)
        if shares and max(shares) < _GIVEAWAY:
            strengths[at] = sum(shares)
    return sorted(sorted(strengths, key=strengths.__getitem__, reverse=True)[:_MOST_USED])


def effects(numbers: np.ndarray, y: np.ndarray, weight: np.ndarray) -> list[np.ndarray]:
    """Each column's part in an additive model, fitted one column at a time. Rows of weight 0 are only predicted."""
    curves = [_Curve(values, columns=numbers.shape[1]) for values in numbers.T]
    parts = [np.zeros(len(y)) for _ in curves]
    residual = y - np.average(y, weights=weight)
    for _ in range(_SWEEPS):
        for at, curve in enumerate(curves):
            residual = residual + parts[at]
            parts[at] = curve.fit(residual, weight)
            residual = residual - parts[at]
    return parts


class _Curve:
    """A line within each quantile bin. Null has a bin of its own."""

    def __init__(self, values: np.ndarray, columns: int) -> None:
        is_known = np.isfinite(values)
        known = values[is_known] if is_known.any() else np.zeros(1)
        bins = int(np.clip(len(known) // (_ROWS_FOR_A_BIN * columns), 2, _MOST_BINS))
        edges = np.unique(np.quantile(known, np.arange(1, bins) / bins))
        self._bin = np.where(is_known, np.searchsorted(edges, values), len(edges) + 1)
        # Clipped, so that one wild value cannot tilt the line.
        low, high = np.quantile(known, [0.0005, 0.9995])
        self._x = np.where(is_known, (np.clip(values, low, high) - low) / ((high - low) or 1.0), 0.0)

    def fit(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        x = self._x - self._bin_means(self._x, weight)
        spread = self._bin_means(x * x, weight)
        slope = self._bin_means(x * y, weight) / np.where(spread > 1e-18, spread, np.inf)
        return self._bin_means(y, weight) + slope * x

    def _bin_means(self, values: np.ndarray, weight: np.ndarray) -> np.ndarray:
        weights = np.bincount(self._bin, weight)
        return (np.bincount(self._bin, weight * values) / np.where(weights > 0, weights, 1.0))[self._bin]
