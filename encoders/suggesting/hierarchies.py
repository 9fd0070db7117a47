"""Columns that another column determines: a coarser one is its parent, and an equally fine one is its twin."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np
import pandas as pd

from outfold.local.raw_tables import RawColumn

_MOST_COLUMNS = 30  # those with the most levels, whose pairs are all tried
_MOST_PARENTS = 3
_FEWEST_PAIRS = 30
_EXCEPTIONS = 0.02  # as a share of how often two rows differ at random


class Hierarchies:
    def __init__(self, columns: Sequence[RawColumn]) -> None:
        self._given = [column.name for column in columns]
        self._finest_first = sorted(columns, key=lambda column: -column.levels)[:_MOST_COLUMNS]
        self._determined = set()
        neighbours = {column.name: _pairs_within_levels(column) for column in self._finest_first}
        for fine, coarse in permutations(self._finest_first, 2):
            if _agree(coarse, *neighbours[fine.name]):
                self._determined.add((fine.name, coarse.name))

    def twin_of(self, column: RawColumn) -> str | None:
        """An earlier column that splits the rows in the same way."""
        for name in self._given[: self._given.index(column.name)]:
            if {(name, column.name), (column.name, name)} <= self._determined:
                return name
        return None

    def parents_of(self, column: RawColumn) -> list[str]:
        """From nearest to farthest. Each has at most half the levels of the one before it."""
        chain = [column]
        for other in self._finest_first:
            is_coarser = 2 * other.levels <= chain[-1].levels
            is_determined = all((finer.name, other.name) in self._determined for finer in chain)
            if is_coarser and is_determined and not self.twin_of(other):
                chain.append(other)
        return [parent.name for parent in chain[1 : 1 + _MOST_PARENTS]]


def _pairs_within_levels(column: RawColumn) -> tuple[np.ndarray, np.ndarray]:
    """Each row with the one before it that has its value."""
    before = pd.Series(range(len(column.level))).groupby(column.level).shift()[column.is_known].dropna()
    return before.index.to_numpy(), before.to_numpy(int)


def _agree(column: RawColumn, rows: np.ndarray, partners: np.ndarray) -> bool:
    if len(rows) < _FEWEST_PAIRS:
        return False
    shares = np.bincount(column.level[rows]) / len(rows)
    differ_at_random = 1 - shares @ shares
    differ = np.mean(column.level[rows] != column.level[partners])
    could_tell = differ_at_random * len(rows) >= _FEWEST_PAIRS / 3
    return bool(could_tell and differ <= _EXCEPTIONS * differ_at_random)
