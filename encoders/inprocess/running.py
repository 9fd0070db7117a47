"""Running sums: for each row, the sums of the spans in its level that have begun and not yet ended.

The rows are sorted once, by time or order, and from then on a moment is a *rank* among them. A level and a rank fit in
one long, so that each grouping takes one plain sort, and a search for each row among the sorted events.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from outfold.inprocess import exact
from outfold.inprocess.labels import Measures
from outfold.inprocess.levels import Levels
from outfold.inprocess.work import each_block
from outfold.serving.arrow_items import Items

_SEARCHED_AT_ONCE = 2**12


@dataclass(frozen=True, eq=False)
class Events:
    """One event for each of some units, in the order in which they happen."""

    units: np.ndarray
    seen_from: np.ndarray  # the rank of the first row that sees the event. Past the last rank, none does

    @classmethod
    def in_order(cls, units: np.ndarray, seen_from: np.ndarray) -> "Events":
        if _rises(seen_from):
            return cls(units, seen_from)
        keys = sorted_with_index(seen_from)
        return cls(units.take(low(keys)), high(keys).astype(np.int32))


class Spans(NamedTuple):
    """Each unit's `measures` count from its beginning to its end, if the spans end."""

    measures: Measures
    begins: Events
    ends: Events | None = None


@dataclass(frozen=True, eq=False)
class Ranking:
    rows: np.ndarray  # by rank
    positions: np.ndarray  # of those rows. A row sees what happened strictly before its position

    @classmethod
    def by(cls, positions: np.ndarray) -> "Ranking":
        if _rises(positions):
            return cls(np.arange(len(positions), dtype=np.int32), positions)
        rows = np.argsort(positions)
        return cls(rows.astype(np.int32), positions.take(rows))

    def events(self, at: np.ndarray) -> Events:
        """One for each row. `at` is by rank."""
        seen_from = count_up_to(self.positions, at) if _rises(at) else np.searchsorted(self.positions, at, "right")
        return Events.in_order(self.rows, seen_from.astype(np.int32, copy=False))


class Passed(NamedTuple):
    """Events by level and then in order, and how many of them lie before each of a track's rows."""

    units: np.ndarray
    before_row: np.ndarray


class Track:
    """The rows of one grouping, by level and then by rank. In a grouping of lists, they are the items."""

    def __init__(self, by_rank: np.ndarray, levels: Levels) -> None:
        self.levels = levels
        self._rows_by_rank = by_rank
        self._by_rank = by_rank if levels.items is None else levels.items.of_rows(by_rank)
        self._keys = sorted_with_index(gathered(levels.codes, self._by_rank))
        self.rows = gathered(self._by_rank, low(self._keys))
        self.level = high(self._keys)

        # What several tallies ask for is worked out once.
        self._begun: dict[Events, Passed] = {}
        self._of_items: dict[Events, Events] = {}
        self._before_level: np.ndarray | None = None
        self._in_order: tuple[np.ndarray, np.ndarray] | None = None

    def spread(self, spans: Spans) -> Spans:
        """The spans of the rows, as those of their items."""
        items = self.levels.items
        if items is None:
            return spans
        measures = {name: self.levels.spread(values) for name, values in spans.measures.items()}
        ends = None if spans.ends is None else self._spread_events(spans.ends, items)
        if spans.begins not in self._of_items:
            self._of_items[spans.begins] = self._spread_events(spans.begins, items)
        return Spans(measures, self._of_items[spans.begins], ends)

    def _spread_events(self, events: Events, items: Items) -> Events:
        sizes = items.sizes
        first_of_rank = exact.running_totals(sizes.take(self._rows_by_rank)).astype(np.int32)
        units = self._by_rank if events.units is self._rows_by_rank else items.of_rows(events.units)
        return Events(units, np.repeat(first_of_rank.take(events.seen_from), sizes.take(events.units)))

    def in_order(self, of_row: np.ndarray) -> np.ndarray:
        """A column of the input, along the track."""
        if self._in_order is None or self._in_order[0] is not of_row:
            self._in_order = of_row, gathered(of_row, self.levels.rows_of(self.rows))
        return self._in_order[1]

    def passed(self, events: Events, level_of_unit: np.ndarray | None = None, keep: bool = True) -> Passed:
        """The units are by default the rows."""
        if events in self._begun:
            return self._begun[events]
        if events.units is self._by_rank:  # as with a fixed delay, and then the rows' own sort serves
            keys, units = self._keys.copy(), self.rows
        else:
            keys = sorted_with_index(
                gathered(self.levels.codes if level_of_unit is None else level_of_unit, events.units)
            )
            units = gathered(events.units, low(keys))

        def place(block: slice) -> None:
            low(keys[block])[:] = events.seen_from.take(low(keys[block]))

        each_block(place, len(keys))
        passed = Passed(units, count_up_to(keys, self._keys))
        if keep and level_of_unit is None:
            self._begun[events] = passed
        return passed

    def before_level(self, level_of_unit: np.ndarray | None = None) -> np.ndarray:
        """For each of the track's rows, how many units the earlier levels have."""
        if level_of_unit is None:
            if self._before_level is None:
                self._before_level = self.before_level(self.level)
            return self._before_level
        sizes = np.bincount(level_of_unit, minlength=self.levels.count)
        return gathered((np.cumsum(sizes) - sizes).astype(np.int32), self.level)

    def sums(
        self, spans: Spans, names: Iterable[str], level_of_unit: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        """For each row, in the input's order."""
        begun = self.passed(spans.begins, level_of_unit)
        if spans.ends is None:
            ended = Passed(begun.units, self.before_level(level_of_unit))
        else:
            ended = self.passed(spans.ends, level_of_unit, keep=False)
        return self.sum_between(spans.measures, names, begun, ended)

    def sum_between(
        self, measures: Measures, names: Iterable[str], begun: Passed, ended: Passed
    ) -> dict[str, np.ndarray]:
        """What earlier levels add to the beginnings, they add to the ends too."""

        def add_up(amounts: np.ndarray) -> np.ndarray:
            of_begun = of_ended = exact.running_totals(gathered(amounts, begun.units))
            if ended.units is not begun.units:
                of_ended = exact.running_totals(gathered(amounts, ended.units))
            sums = np.empty(len(self.rows), of_begun.dtype)

            def fill(block: slice) -> None:
                counting = of_begun.take(begun.before_row[block]) - of_ended.take(ended.before_row[block])
                sums[self.rows[block].astype(np.intp)] = counting

            each_block(fill, len(sums))
            return sums

        return {name: exact.summed(measures[name], add_up) for name in names}

    def by_row(self, along_track: np.ndarray) -> np.ndarray:
        values = np.empty_like(along_track)
        values[self.rows] = along_track
        return values


def sorted_with_index(numbers: np.ndarray) -> np.ndarray:
    """Each number in the high half of a long, and its index in the low one. This is five times as fast as `argsort`."""
    keys = np.arange(len(numbers), dtype="<i8")
    high(keys)[:] = numbers
    if not _rises(numbers):
        keys.sort()
    return keys


def low(keys: np.ndarray) -> np.ndarray:
    return keys.view("<i4")[0::2]


def high(keys: np.ndarray) -> np.ndarray:
    return keys.view("<i4")[1::2]


def gathered(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """In blocks, because NumPy first copies an index of ints to longs."""
    found = np.empty(len(index), values.dtype)
    if not values.strides[0]:  # one value for all
        found[:] = values[0]
        return found
    each_block(lambda block: values.take(index[block], out=found[block], mode="wrap"), len(index))
    return found


def count_up_to(rising: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """How many of the numbers are at most each bound. The bounds rise too, so each block searches a short stretch."""
    counts = np.empty(len(bounds), np.int32)

    def fill(block: slice) -> None:
        first, last = rising.searchsorted(bounds[[block.start, block.stop - 1]], "right")
        counts[block] = rising[first:last].searchsorted(bounds[block], "right") + first

    each_block(fill, len(bounds), _SEARCHED_AT_ONCE)
    return counts


def _rises(numbers: np.ndarray) -> bool:
    return bool(np.all(numbers[1:] >= numbers[:-1]))
