"""Which series a level has, and which levels a row is in.

A tally has a track of its own. The windows of one source also share a track, to which a row is added once, and each
window's own track takes it away as it leaves. So events that come in order only ever add to the end of a series.

Where no label can be late, rows leave a window in the order in which they came. What has left is then the shared track
as it stood one window earlier, so the window *looks back* and has no track. With three windows that halves the cost.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from outfold.aggregates.measures import reads_overall
from outfold.core import bins, keys
from outfold.core.instants import duration
from outfold.live.amounts import Exact, Kind, kind_of
from outfold.live.events import FORGOTTEN, Part
from outfold.live.setups import FIRST_CUT, Setup
from outfold.spec.plan import Grouping, Tally
from outfold.spec.sources import Source

Level = tuple[int, str | None]  # the index of a grouping, and the level's text
Probe = tuple[int, int]  # a track, and how long before the cut it is read

WHOLE_TABLE: Level = 0, ""


class Tracks:
    def __init__(self, setup: Setup) -> None:
        header, plan = setup.header, setup.header.plan
        self.generation, self._tallies = setup.generation, plan.tallies
        self._is_migrated = setup.is_migrated
        self.groupings: list[Grouping] = [(), *plan.groupings]
        self.kinds: list[Kind] = [
            kind_of(tally, header.classes(tally.source), bool(plan.spec.id)) for tally in plan.tallies
        ]
        self.shared: dict[Source, int] = {}
        for tally in plan.tallies:
            if isinstance(self.kinds[tally.index], Exact) and tally.source not in self.shared:
                self.shared[tally.source] = len(self.kinds)
                self.kinds.append(self.kinds[tally.index])

        self.looks_back = {tally.index: back for tally in plan.tallies if (back := _look_back(tally, setup))}
        self.depths = [0] * len(self.kinds)  # of each track: how far before the horizon it is still read
        for index, back in self.looks_back.items():
            shared = self.shared[plan.tallies[index].source]
            self.depths[shared] = max(self.depths[shared], back)

        self.probes: list[list[Probe]] = []  # for each grouping
        for grouping in self.groupings:
            self.probes.append(sorted({probe for tally in self.tallies_in(grouping) for probe in self.terms(tally)}))
        self.of_grouping = [{track for track, _ in probes} for probes in self.probes]

        columns = plan.level_columns
        self._places = [[columns.index(column) for column in grouping] for grouping in plan.groupings]
        self._bins = [(columns.index(column), edges, bins.labels(edges)) for column, edges in header.edges.items()]
        self._lists = {columns.index(column) for column in plan.lists}

    def terms(self, tally: Tally) -> dict[Probe, int]:
        """The totals that add up to its sums, each with its sign."""
        has_own_track = tally.index not in self.looks_back or self._is_migrated
        terms = {(tally.index, 0): 1} if has_own_track else {}
        if isinstance(self.kinds[tally.index], Exact):
            terms[self.shared[tally.source], 0] = 1
        if tally.index in self.looks_back:
            terms[self.shared[tally.source], self.looks_back[tally.index]] = -1
        return terms

    def tallies_in(self, grouping: Grouping) -> list[Tally]:
        if grouping:
            return [tally for tally in self._tallies if grouping in tally.groupings]
        return [tally for tally in self._tallies if reads_overall(tally) or tally.horizon.half_life]

    def texts(self, parts: Sequence[Part]) -> Sequence[Part]:
        """With each number's bin in its place. A row of the version has only its bin's text to begin with."""
        if not self._bins:
            return parts
        texts = list(parts)
        for at, edges, labels in self._bins:
            if isinstance(parts[at], float):
                texts[at] = labels[bins.index(edges, parts[at]) or 0]
        return texts

    def levels(self, parts: Any) -> list[Level]:
        """In the order of the groupings. One that holds a list has a level for each item."""
        texts, levels = self.texts(parts), [WHOLE_TABLE]
        is_plain = not self._lists and FORGOTTEN not in texts
        for grouping, places in enumerate(self._places, start=1):
            if is_plain and len(places) == 1:
                levels.append((grouping, texts[places[0]]))
            elif is_plain:
                levels.append((grouping, keys.key([texts[at] for at in places])))
            elif all(texts[at] is not FORGOTTEN for at in places):
                levels += [(grouping, keys.key(each)) for each in self._by_item(texts, places)]
        return levels

    def _by_item(self, texts: Sequence[Part], places: Sequence[int]) -> list[list[str | None]]:
        listed = next((at for at in places if at in self._lists), None)
        items = [None] if listed is None else texts[listed]
        return [[item if at == listed else texts[at] for at in places] for item in items if item is not FORGOTTEN]

    def roots(self, levels: Iterable[Level]) -> list[tuple[Level, int]]:
        return [(level, track) for level in levels for track in self.of_grouping[level[0]]]

    def can_expire(self, level: Level) -> bool:
        return all(tally.horizon.window for tally in self.tallies_in(self.groupings[level[0]]))


def parts_of(columns: Grouping, text: str | None) -> dict[str, str | None]:
    """The text of each of a level's columns."""
    if len(columns) <= 1:
        return dict.fromkeys(columns, text)
    return dict(zip(columns, map(keys.unescaped, str(text).split(keys.SEPARATOR)), strict=True))


def _look_back(tally: Tally, setup: Setup) -> int:
    """Its window, or 0 if it cannot look back."""
    source, window = tally.source, duration(tally.horizon.window)
    may_be_late = source.label_time or source.awaits or source.provisional is not None
    return 0 if may_be_late or window % setup.refresh or setup.start - window <= FIRST_CUT else window
