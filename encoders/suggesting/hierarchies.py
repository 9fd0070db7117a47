"""Columns that another column determines: a coarser one is its parent, and an equally fine one is its twin."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from outfold.local.raw_tables import RawColumn

_MOST_COLUMNS = 30  # those with the most levels, whose pairs are all tried
_MOST_PARENTS = 3
_FEWEST_PAIRS = 30
_FEWEST_DIFFERENCES = 10  # that chance would bring, if their absence is to show anything
_EXCEPTIONS = 0.02  # as a share of those

# Each column, from the finest down, with all that it determines.
Determined = dict[RawColumn, list[RawColumn]]


def find_determined(columns: Sequence[RawColumn]) -> Determined:
    finest_first = sorted(columns, key=lambda column: -column.levels)[:_MOST_COLUMNS]
    determined = {}
    for fine in finest_first:
        # Each row is paired with the one before it that has its value.
        before = pd.Series(range(len(fine.level))).groupby(fine.level).shift()[fine.is_known].dropna()
        rows, partners = before.index.to_numpy(), before.to_numpy(int)
        determined[fine] = [other for other in finest_first if _agree(other.level[rows], other.level[partners])]
    return determined


def twin_of(column: RawColumn, determined: Determined) -> RawColumn | None:
    """A column that splits the rows in the same way, and is finer or else earlier."""
    first = next((other for other in determined.get(column, ()) if column in determined[other]), None)
    return None if first is column else first


def parents_of(column: RawColumn, determined: Determined) -> list[str]:
    """From nearest to farthest. Each has at most half the levels of the one before it."""
    parents, child = [], column
    for other in determined.get(column, ()):
        if 2 * other.levels <= child.levels and other in determined[child] and not twin_of(other, determined):
            parents.append(other.name)
            child = other
    return parents[:_MOST_PARENTS]


def _agree(level: np.ndarray, level_of_partner: np.ndarray) -> bool:
    pairs = len(level)
    if pairs < _FEWEST_PAIRS:
        return False
    differ_by_chance = pairs - np.sum(np.bincount(level) ** 2) / pairs
    differ = np.sum(level != level_of_partner)
    return bool(differ_by_chance >= _FEWEST_DIFFERENCES and differ <= _EXCEPTIONS * differ_by_chance)
