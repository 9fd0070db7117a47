"""What each column of a raw table is good for, where no features were named."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from outfold.core.errors import OutfoldError
from outfold.core.local_frames import LocalFrame
from outfold.local.columns import Column


class SortedColumns(NamedTuple):
    levels: list[str]  # text, categories, booleans and whole numbers
    times: list[str]
    fractions: list[str]
    others: list[str]

    @classmethod
    def of(cls, frame: LocalFrame, names: Iterable[str]) -> "SortedColumns":
        found = cls([], [], [], [])
        for name in names:
            try:
                column = Column.of(name, frame.chunks(name))
            except OutfoldError:
                found.others.append(name)
                continue
            if column.kind in ("date", "time"):
                found.times.append(name)
            elif np.any(column.is_inexact()):
                found.fractions.append(name)
            else:
                found.levels.append(name)
        return found


def numbers(frame: LocalFrame, name: str) -> np.ndarray:
    """With NaN for null."""
    column = Column.of(name, frame.chunks(name))
    values = column.numbers()
    if np.any(column.is_word(values)):
        raise OutfoldError(f"column {name!r} held numbers in the fit, and now holds text. Correct it.")
    return values
