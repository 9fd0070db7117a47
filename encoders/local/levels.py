"""Levels as whole numbers from 0. Their text is made only for the distinct ones, and only for the rate table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from outfold.core import bins, normalizing
from outfold.local.columns import Coded
from outfold.serving import arrow_keys
from outfold.serving.arrow_items import Items


@dataclass(frozen=True, eq=False)
class Levels:
    """Of one grouping. Every code from 0 to `count` - 1 occurs.

    If one of its columns holds lists, whatever is said to be of each row is of each item.
    """

    codes: np.ndarray  # of each row
    count: int
    parts: tuple[Coded, ...]  # of each of the grouping's columns
    items: Items | None = None

    @classmethod
    def of(cls, column: Coded, items: Items | None = None) -> "Levels":
        return cls(column.codes, len(column.distinct), (column,), items)

    @classmethod
    def whole(cls, rows: int) -> "Levels":
        """One level of all rows, whose sums give the prior."""
        return cls(np.broadcast_to(np.int32(0), rows), 1, ())

    def crossed(self, other: "Levels") -> "Levels":
        if not self.parts:
            return other
        items = other.items if self.items is None else self.items
        left, right = self._for_each(items), other._for_each(items)
        pairs = Coded.of(pa.array(left.codes.astype(np.int64) * right.count + right.codes))
        return Levels(pairs.codes, len(pairs.distinct), left.parts + right.parts, items)

    def spread(self, of_row: np.ndarray) -> np.ndarray:
        """For each item, what its row has."""
        return of_row if self.items is None else self.items.spread(of_row)

    def rows_of(self, index: Any) -> Any:
        """The rows of the items at a slice or an array of positions."""
        return index if self.items is None else self.items.row[index]

    @cached_property
    def example(self) -> np.ndarray:
        """A row of each level."""
        rows = np.empty(self.count, np.intp)
        rows[self.codes] = np.arange(len(self.codes))
        return rows

    def within(self, parent: "Levels") -> np.ndarray:
        """Each level's code among a parent's levels. A parent holds no lists."""
        return parent.codes.take(self.rows_of(self.example))

    def _for_each(self, items: Items | None) -> "Levels":
        if items is None or self.items is not None:
            return self
        parts = tuple(Coded(part.distinct, items.spread(part.codes)) for part in self.parts)
        return Levels(items.spread(self.codes), self.count, parts, items)

    def text(self) -> pa.Array:
        """Each level's key."""
        texts = [arrow_keys.plain_text(part.distinct) for part in self.parts]
        if len(texts) == 1:
            return texts[0]
        by_level = [text.take(part.codes.take(self.example)) for text, part in zip(texts, self.parts, strict=True)]
        return arrow_keys.key(by_level)


def binned(numbers: np.ndarray, edges: Sequence[float]) -> Coded:
    used = Coded.of(arrow_keys.bin_indices(numbers, edges))
    return Coded(pa.array(bins.labels(edges)).take(used.distinct), used.codes)


def normalized(values: pa.Array) -> pa.Array:
    texts = arrow_keys.plain_text(values).to_pylist()
    return pa.array([text and normalizing.normalized(text) for text in texts], pa.string())


def quantile_edges(numbers: np.ndarray, count: int) -> tuple[float, ...]:
    """Each distinct value goes to the bin that its middle rank lies in, and a bin's edge is its least value."""
    values, copies = np.unique(numbers[np.isfinite(numbers)] + 0.0, return_counts=True)
    middle_rank = np.cumsum(copies) - copies / 2
    bin_of_value = np.floor(middle_rank * count / copies.sum())
    opens_a_bin = np.diff(bin_of_value) > 0
    return tuple(values[1:][opens_a_bin].tolist())
