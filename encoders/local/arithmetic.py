"""The formula's operations on NumPy arrays, in which NaN stands for null."""

import operator
from collections.abc import Iterable
from functools import reduce

import numpy as np

from outfold.aggregates.arithmetic import Value


class NumPyArithmetic:
    sqrt, log, rint = np.sqrt, np.log, np.rint

    def constant(self, number: float | None) -> Value:
        return np.float64(np.nan if number is None else number)

    def where(self, condition: Value, then: Value, otherwise: Value) -> Value:
        return np.where(condition, np.nan if then is None else then, np.nan if otherwise is None else otherwise)

    def or_zero(self, value: Value) -> Value:
        return np.where(np.isnan(value), 0, value)

    def at_least_zero(self, value: Value) -> Value:
        return np.fmax(value, 0)

    def ratio(self, dividend: Value, divisor: Value) -> Value:
        return dividend / np.where(divisor == 0, np.nan, divisor)

    def total(self, values: Iterable[Value]) -> Value:
        return reduce(operator.add, values)


NUMPY = NumPyArithmetic()
