"""The few operations that the formula needs beyond Python's operators. Each engine supplies them for its columns."""

from collections.abc import Iterable
from typing import Any, Protocol, TypeAlias

Value: TypeAlias = Any  # a Spark column or a NumPy array, with a number or a null for each row


class Arithmetic(Protocol):
    """Nulls are SQL's: an operator passes one on, and a comparison with one does not hold."""

    def constant(self, number: float | None) -> Value: ...

    def where(self, condition: Value, then: Value, otherwise: Value) -> Value:
        """Either branch may be a plain number or None."""

    def or_zero(self, value: Value) -> Value:
        """0 in place of a null."""

    def at_least_zero(self, value: Value) -> Value:
        """0 in place of a null too."""

    def ratio(self, dividend: Value, divisor: Value) -> Value:
        """Null where the divisor is 0."""

    def total(self, values: Iterable[Value]) -> Value: ...

    def sqrt(self, value: Value) -> Value: ...

    def log(self, value: Value) -> Value: ...

    def rint(self, value: Value) -> Value: ...
