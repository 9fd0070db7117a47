"""Running sums: for each row, the sums of the spans in its level that have begun and not yet ended.

The rows are sorted once, by time or order, and from then on a moment is a *rank* among them. A level and a rank fit in
one long, so that each grouping takes one plain sort, and a search for each row among the sorted events.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from outfold.core.sort_keys import high, low, rises, sorted_with_index
from outfold.local import exact
from outfold.local.labels import Measures
from outfold.local.levels import Levels
from outfold.local.work import each_block, gathered

Result = TypeVar("Result")

_SEARCHED_AT_ONCE = 2**12


@dataclass(frozen=True, eq=False)
class Events:
    """One event for each of some units, in the order in which they happen."""

    units: np.ndarray
    seen_by: np.ndarray  # how many of them the row at each rank sees. Any later rank sees as many as the last one here

    @classmethod
    def in_order(cls, units: np.ndarray, seen_from: np.ndarray) -> "Events":
        if not rises(seen_from):
            units = units.take(low(sorted_with_index(seen_from)))
        return cls(units, np.cumsum(np.bincount(seen_from), dtype=np.int32))

    @classmethod
    def of_units(cls, seen_from: np.ndarray) -> "Events":
        """From the rank that first sees unit 0, unit 1, and so on."""
        return cls.in_order(np.arange(len(seen_from), dtype=np.int32), seen_from)

    @property
    def seen_from(self) -> np.ndarray:
        """The rank of the first row that sees each event. Past the last rank, none does."""
        newly_seen = np.diff(self.seen_by, prepend=0, append=len(self.units))
        return np.repeat(np.arange(len(newly_seen), dtype=np.int32), newly_seen)


class Spans(NamedTuple):
    """Each unit's `measures` count from its beginning to its end, if the spans end."""

    measures: Measures
    begins: Events
    ends: Events | None = None
    level_of_unit: np.ndarray | None = None  # unless the units are the rows


class Ranking(NamedTuple):
    rows: np.ndarray  # by rank
    positions: np.ndarray  # of those rows. A row sees what happened strictly before its position

    @classmethod
    def by(cls, positions: np.ndarray) -> "Ranking":
        if rises(positions):
            return cls(np.arange(len(positions), dtype=np.int32), positions)
        rows = np.argsort(positions)
        return cls(rows.astype(np.int32), positions.take(rows))

    def events(self, moments: np.ndarray) -> Events:
        """One for each row. `moments` are by rank."""
        if rises(moments):
            return Events(self.rows, count_below(moments, self.positions))
        return Events.in_order(self.rows, np.searchsorted(self.positions, moments, "right"))


class Passed(NamedTuple):
    """Events by level and then in order, and how many of them lie before each of a track's rows."""

    units: np.ndarray
    before_row: np.ndarray


class Track:
    """The rows of one grouping, by level and then by rank. A row with a list stands in the level of each item.

    Given a `first` row, `sums` leaves those before it at 0, and nothing else may be asked.
    """

    def __init__(self, by_rank: np.ndarray, levels: Levels, first: int = 0) -> None:
        self.levels = levels
        self._by_rank = by_rank
        self._keys, self.items = self._sort_by_level(by_rank)  # with no lists, each row is its own item
        self.rows = self.items if levels.items is None else gathered(by_rank, low(self._keys))
        self.level = high(self._keys)
        self._asked = np.flatnonzero(self.rows >= first) if first else slice(None)
        self._kept: dict[object, Any] = {}

    def once(self, find: Callable[..., Result], *inputs: object) -> Result:
        """`find(track, *inputs)`, which is kept for the next tally that asks with the very same inputs."""
        key = (find, *map(id, inputs))
        if key not in self._kept:
            self._kept[key] = find(self, *inputs), inputs  # which keeps their ids from being used again
        return self._kept[key][0]

    def in_order(self, of_row: np.ndarray) -> np.ndarray:
        """A column of the input, along the track."""
        return self.once(_along, of_row)

    def by_row(self, along_track: np.ndarray) -> np.ndarray:
        """For each row or item, in the input's order."""
        values = np.empty_like(along_track)
        values[self.items] = along_track
        return values

    def passed(self, events: Events, level_of_unit: np.ndarray | None = None) -> Passed:
        if level_of_unit is None:
            return self.once(Track._pass_rows, events)
        keys = sorted_with_index(gathered(level_of_unit, events.units))
        return self._pass(events, keys, gathered(events.units, low(keys)))

    def before_level(self, level_of_unit: np.ndarray | None = None) -> np.ndarray:
        """For each of the track's rows, how many units the earlier levels have."""
        if level_of_unit is None:
            return self.once(Track.before_level, self.level)
        sizes = np.bincount(level_of_unit, minlength=self.levels.count)
        return gathered((np.cumsum(sizes) - sizes).astype(np.int32), self.level[self._asked])

    def sums(self, spans: Spans, names: Iterable[str]) -> Measures:
        """For each row or item, in the input's order."""
        begun = self.passed(spans.begins, spans.level_of_unit)
        if spans.ends is None:
            ended = Passed(begun.units, self.before_level(spans.level_of_unit))
        else:
            ended = self.passed(spans.ends, spans.level_of_unit)
        return self.sum_between(spans.measures, names, begun, ended)

    def sum_between(self, measures: Measures, names: Iterable[str], begun: Passed, ended: Passed) -> Measures:
        """What earlier levels add to the beginnings, they add to the ends too."""

        def add_up(amounts: np.ndarray) -> np.ndarray:
            total_begun = total_ended = _total_of_first(amounts, begun.units)
            if ended.units is not begun.units:
                total_ended = _total_of_first(amounts, ended.units)
            sums, items = np.zeros(len(self.items), exact.total_type(amounts)), self.items[self._asked]

            def fill(block: slice) -> None:
                counting = total_begun(begun.before_row[block]) - total_ended(ended.before_row[block])
                sums[items[block].astype(np.intp)] = counting

            each_block(fill, len(items))
            return sums

        return {name: exact.summed(measures[name], add_up) for name in names}

    def _sort_by_level(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The items of these rows: each one's level and its row's index among them as a key, and the item itself."""
        items = self.levels.items
        in_turn = rows if items is None else items.of_rows(rows)
        keys = sorted_with_index(gathered(self.levels.codes, in_turn))
        by_level = gathered(in_turn, low(keys))
        if items is not None:
            low(keys)[:] = gathered(inverse(rows), gathered(items.row, by_level))  # the low half orders a level's items
        return keys, by_level

    def _pass_rows(self, events: Events) -> Passed:
        if events.units is self._by_rank:  # as with a fixed delay, and then the rows' own sort serves
            return self._pass(events, self._keys, self.rows)
        keys, _ = self._sort_by_level(events.units)
        return self._pass(events, keys, gathered(events.units, low(keys)))

    def _pass(self, events: Events, keys: np.ndarray, units: np.ndarray) -> Passed:
        """Each key holds a level, and an index among the events. The `units` are in the keys' order."""
        asked = self._keys[self._asked]
        counts = np.empty(len(asked), np.int32)

        def fill(block: slice) -> None:
            first_unseen = asked[block].copy()
            low(first_unseen)[:] = events.seen_by.take(low(first_unseen), mode="clip")
            counts[block] = count_below(keys, first_unseen)

        each_block(fill, len(counts))
        return Passed(units, counts)


def of_items(spans: Spans, levels: Levels) -> Spans:
    """The spans of the rows, with their items as the units."""
    items = levels.items
    if items is None:
        return spans

    def spread(events: Events) -> Events:
        items_of_first = exact.running_totals(items.sizes.take(events.units))
        return Events(items.of_rows(events.units), items_of_first.take(events.seen_by))

    measures = {name: items.spread(values) for name, values in spans.measures.items()}
    ends = None if spans.ends is None else spread(spans.ends)
    return Spans(measures, spread(spans.begins), ends, levels.codes)


def _along(track: Track, of_row: np.ndarray) -> np.ndarray:
    return gathered(of_row, track.rows)


def _total_of_first(amounts: np.ndarray, units: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """From a number of these units to what they add up to."""
    if amounts.min() == 1 == amounts.max():
        return lambda count: count
    return exact.running_totals(gathered(amounts, units)).take


def inverse(rows: np.ndarray) -> np.ndarray:
    """Where each row stands in this order of all the rows."""
    index_of_row = np.empty_like(rows)
    index_of_row[rows] = np.arange(len(rows))
    return index_of_row


def count_below(rising: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """How many of the numbers are below each bound. The bounds rise too, so each block searches a short stretch."""
    counts = np.empty(len(bounds), np.int32)

    def fill(block: slice) -> None:
        first, last = rising.searchsorted(bounds[[block.start, block.stop - 1]])
        counts[block] = rising[first:last].searchsorted(bounds[block]) + first

    each_block(fill, len(bounds), _SEARCHED_AT_ONCE)
    return counts
