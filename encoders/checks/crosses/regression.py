"""Least squares on one response, to which columns are added one after another."""

import numpy as np

from outfold.checks.crosses.samples import Response

_ROUNDING = 1e-3  # of a column's length, in single precision


class Remainder:
    """What a column holds beyond the first so many of a regression's `directions`."""

    def __init__(self, values: np.ndarray) -> None:
        self.values, self.length, self.directions = values, np.linalg.norm(values), 0


class Regression:
    def __init__(self, response: Response) -> None:
        self._root_weight = np.sqrt(response.weight).astype(np.float32)
        self._root_count = np.sqrt(np.count_nonzero(response.weight))
        self._directions: list[np.ndarray] = []
        self._residual = self._root_weight * response.y.astype(np.float32)
        self.add(self.column(np.ones(len(response.y))))
        self._variance = self._residual @ self._residual

    def column(self, values: np.ndarray) -> Remainder:
        return Remainder(
            self._root_weight * (values - values.mean() if self._directions else values).astype(np.float32)
        )

    def add(self, column: Remainder) -> None:
        direction = self._new_direction(column)
        self._directions.append(direction)
        self._residual = self._residual - direction * (direction @ self._residual)

    def judge(self, column: Remainder) -> tuple[float, float]:
        """The share of the variance that the column would explain, and its z-score.

        With rare labels, the column's largest values may fall on none of them or on a few. So the score takes the
        larger of the usual standard error and the robust one.
        """
        products = self._new_direction(column) * self._residual
        along, usual = products.sum(), np.linalg.norm(self._residual) / self._root_count
        spread = max(usual, np.linalg.norm(products))
        return (float(along**2 / self._variance), float(along / spread)) if spread else (0.0, 0.0)

    def _new_direction(self, column: Remainder) -> np.ndarray:
        """Of length 1, or 0 if nothing but rounding is left of the column."""
        for direction in self._directions[column.directions :]:
            column.values -= direction * (direction @ column.values)
        column.directions = len(self._directions)
        left = np.linalg.norm(column.values)
        return column.values / left if left > _ROUNDING * column.length else np.zeros_like(column.values)
