"""Least squares on one response, to which predictors are added a few at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_ROUNDING = 1e-3  # of a predictor's length, in single precision


@dataclass
class Remainder:
    """What some predictors hold beyond the first so many `directions` of a regression."""

    values: np.ndarray  # predictors by rows
    directions: int = 0


class Regression:
    """A row of weight 0 has no part in the fit, and is predicted all the same."""

    def __init__(self, y: np.ndarray, weight: np.ndarray) -> None:
        self.weight = (weight / weight.sum()).astype(np.float32)
        self.residual, self.scale = self._standardised(y)
        self.count = np.count_nonzero(weight)
        self._directions = np.empty((0, len(y)), np.float32)

    def remainder(self, predictors: Sequence[np.ndarray]) -> Remainder:
        return Remainder(np.array([self._standardised(values)[0] for values in predictors]))

    def add(self, remainder: Remainder) -> None:
        directions = self._new_directions(remainder)
        self._directions = np.vstack([self._directions, directions])
        self.residual = self.residual - self._fitted(directions)

    def add_as_one(self, predictors: Sequence[np.ndarray]) -> None:
        """Only the sum of the predictors that fits best, which leaves later ones less to be held against."""
        best_sum = self._fitted(self._new_directions(self.remainder(predictors)))
        self.add(self.remainder([best_sum]))

    def judge(self, remainder: Remainder) -> tuple[np.ndarray, np.ndarray]:
        """For each predictor, the share of the variance that it explains beyond those before it, and its z-score.

        With rare labels, a predictor's largest values may fall on none of them or on a few. So the score takes the
        larger of the usual standard error and the robust one.
        """
        weighted = self.weight * self.residual
        products = self._new_directions(remainder) * weighted
        along = products.sum(axis=1)
        usual_error = np.sqrt(weighted @ self.residual / self.count)
        errors = np.maximum(usual_error, np.linalg.norm(products, axis=1))
        return along**2, along / np.maximum(errors, _ROUNDING**2)

    def _standardised(self, values: np.ndarray) -> tuple[np.ndarray, float]:
        """With their standard deviation. One row's value is taken off first, so that a constant becomes exactly 0."""
        centred = np.subtract(values, values[self.weight.argmax()], dtype=float)
        centred -= self.weight @ centred
        scale = np.sqrt(self.weight @ centred**2)
        return (centred / (scale or 1.0)).astype(np.float32), scale

    def _fitted(self, directions: np.ndarray) -> np.ndarray:
        return (directions @ (self.weight * self.residual)) @ directions

    def _new_directions(self, remainder: Remainder) -> np.ndarray:
        """By Gram and Schmidt's method. Each is of length 1, or 0 if nothing but rounding is left of its predictor."""
        added_since = self._directions[remainder.directions :]
        remainder.values -= (remainder.values * self.weight) @ added_since.T @ added_since
        remainder.directions = len(self._directions)

        directions = np.zeros_like(remainder.values)
        for index, values in enumerate(remainder.values):
            earlier = directions[:index]
            for _ in range(2):  # once leaves much of the earlier ones in a predictor that is nearly their sum
                values = values - earlier @ (values * self.weight) @ earlier
            length = np.sqrt(self.weight @ values**2)
            if length > _ROUNDING:
                directions[index] = values / length
        return directions


def broken_line(numbers: np.ndarray, pieces: int) -> list[np.ndarray]:
    """Predictors that add up to any curve which is straight between the quantiles, and has its own value for null."""
    is_known = np.isfinite(numbers)
    known = numbers[is_known] if is_known.any() else np.zeros(1)
    # The ends are cut off, so that one wild value cannot tilt the line.
    knots = np.unique(np.quantile(known, np.linspace(0.0005, 0.9995, pieces + 1)))
    filled = np.where(is_known, numbers, knots[0])
    lines = [np.clip(filled, knot, knots[-1]) for knot in knots[:-1]]
    return lines if lines and is_known.all() else [*lines, is_known]
