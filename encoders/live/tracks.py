"""Which series a level has, and which levels a row is in.

Each tally has a track of its own. The windows of one source also share a track, to which a row is added once, and each
window's own track takes it away as it leaves. So events that come in order only ever add to the end of a series.
"""

from collections.abc import Mapping, Sequence

from outfold.aggregates.measures import reads_overall
from outfold.core import bins, keys
from outfold.live.amounts import Exact, Kind, kind_of
from outfold.live.events import FORGOTTEN, Part
from outfold.live.series import Level, Series
from outfold.live.setups import Setup
from outfold.spec.plan import Grouping, Tally
from outfold.spec.sources import Source


class Tracks:
    def __init__(self, setup: Setup) -> None:
        header, plan = setup.header, setup.header.plan
        self.generation, self._tallies = setup.generation, plan.tallies
        self.groupings: list[Grouping] = [(), *plan.groupings]
        self.kinds: list[Kind] = [kind_of(tally, header.classes(tally.source)) for tally in plan.tallies]
        self.shared: dict[Source, int] = {}
        for tally in plan.tallies:
            if isinstance(self.kinds[tally.index], Exact) and tally.source not in self.shared:
                self.shared[tally.source] = len(self.kinds)
                self.kinds.append(self.kinds[tally.index])

        self.of_grouping: list[list[int]] = []
        for grouping in self.groupings:
            tracks = {track for tally in self._tallies_in(grouping) for track in self.of_tally(tally)}
            self.of_grouping.append(sorted(tracks))

        columns = plan.level_columns
        self._places = [[columns.index(column) for column in grouping] for grouping in self.groupings]
        self._bins = [(columns.index(column), edges, bins.labels(edges)) for column, edges in header.edges.items()]
        self._lists = {columns.index(column) for column in plan.lists}

    def of_tally(self, tally: Tally) -> list[int]:
        """The tracks whose totals add up to its sums."""
        if isinstance(self.kinds[tally.index], Exact):
            return [tally.index, self.shared[tally.source]]
        return [tally.index]

    def _tallies_in(self, grouping: Grouping) -> list[Tally]:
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

    def levels(self, parts: Sequence[Part]) -> list[Level]:
        """In the order of the groupings. One that holds a list has a level for each item."""
        texts, levels = self.texts(parts), list[Level]()
        is_plain = not self._lists and FORGOTTEN not in texts
        for grouping, places in enumerate(self._places):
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
        return [[item if at == listed else texts[at] for at in places] for item in items]

    def parts_of(self, level: Level) -> dict[str, str | None]:
        """The text of each of its columns."""
        columns, text = self.groupings[level[0]], level[1]
        if len(columns) <= 1:
            return dict.fromkeys(columns, text)
        return dict(zip(columns, map(keys.unescaped, str(text).split(keys.SEPARATOR)), strict=True))

    def is_spent(self, level: Level, by_track: Mapping[int, Series], horizon: int) -> bool:
        """Whether the level reads as an unseen one at every cut from the horizon on."""
        if any(series.cuts[-1] > horizon for series in by_track.values()):
            return False
        for tally in self._tallies_in(self.groupings[level[0]]):
            totals = [by_track[track].totals[-1] for track in self.of_tally(tally) if track in by_track]
            if totals and (not isinstance(self.kinds[tally.index], Exact) or sum(totals)):
                return False
        return True
