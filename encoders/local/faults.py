"""Wrong values in the rows. They are gathered first, so that one refusal names every column that has any."""

import numpy as np

from outfold.core import keys
from outfold.guards import refusals
from outfold.guards.refusals import WrongValue
from outfold.local.columns import NO_TIME, Column

_NOT_ISO = "which is not an ISO time. Parse it first, as with pandas.to_datetime or Polars' str.to_datetime"


class Faults:
    def __init__(self) -> None:
        self._first_of_column: dict[str, WrongValue] = {}

    def note(self, role: str, column: Column, is_wrong: np.ndarray | None, rule: str) -> None:
        if is_wrong is None or column.name in self._first_of_column or not is_wrong.any():
            return
        example = column.shown(int(is_wrong.argmax()))
        self._first_of_column[column.name] = WrongValue(role, column.name, example, int(is_wrong.sum()), rule)

    def note_inexact(self, role: str, column: Column) -> None:
        self.note(role, column, column.is_inexact(), keys.NOT_WHOLE)

    def note_unusable(self, role: str, column: Column) -> None:
        """The values that cannot say which row, group or fold this is."""
        self.note_inexact(role, column)
        self.note(role, column, column.is_null(or_nan=True), refusals.needed_as(role))

    def note_unreadable(self, role: str, column: Column, micros: np.ndarray, has_unit: bool) -> None:
        if column.kind in ("date", "time"):
            return
        rule = _NOT_ISO
        if column.kind != "text":
            rule = refusals.OUT_OF_RANGE if has_unit else refusals.NUMBER_FOR_TIME
        self.note(role, column, (micros == NO_TIME) & ~column.is_null(or_nan=True), rule)

    def refuse(self) -> None:
        refusals.refuse_wrong_values(self._first_of_column.values())


def not_finite(column: Column, numbers: np.ndarray) -> np.ndarray:
    """Text that is no number, or a number whose square would overflow. Null and NaN are not faults."""
    is_huge = np.abs(numbers) > refusals.LARGEST_NUMBER
    is_word = column.is_word(numbers)
    return is_huge if is_word is None else is_huge | is_word
