"""Which series a level has, and which levels a row is in.

Each tally has a track of its own. The windows of one source also share a track, to which a row is added once, and each
window's own track takes it away as it leaves. So events that come in order only ever add to the end of a series.

Where no label can be late, rows leave a window in the order in which they came. What has left is then the shared track
as it stood one window earlier, so the window *looks back* and writes nothing. With three windows that halves the cost.
"""

from collections.abc import Mapping, Sequence

from outfold.aggregates.measures import reads_overall
from outfold.core import bins, keys
from outfold.core.instants import duration
from outfold.live.amounts import Exact, Kind, kind_of
from outfold.live.events import FORGOTTEN, Part
from outfold.live.series import FIRST_CUT, Level, Series
from outfold.live.setups import Setup
from outfold.spec.plan import Grouping, Tally
from outfold.spec.sources import Source

Probe = tuple[int, int]  # a track, and how long before the cut it is read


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
        self._places = [[columns.index(column) for column in grouping] for grouping in self.groupings]
        self._bins = [(columns.index(column), edges, bins.labels(edges)) for column, edges in header.edges.items()]
        self._lists = {columns.index(column) for column in plan.lists}

    def terms(self, tally: Tally) -> dict[Probe, int]:
        """The totals that add up to its sums, each with its sign."""
        terms = {(tally.index, 0): 1}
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

    def is_spent(self, level: Level, by_track: Mapping[int, Series], horizon: int) -> bool:
        """Whether the level reads as an unseen one at every cut from the horizon on."""
        if any(series.cuts[-1] > horizon - self.depths[track] for track, series in by_track.items()):
            return False
        for tally in self.tallies_in(self.groupings[level[0]]):
            held = [(by_track[track], sign) for (track, _), sign in self.terms(tally).items() if track in by_track]
            if held and not isinstance(self.kinds[tally.index], Exact):
                return False
            if sum(series.totals[-1] * sign for series, sign in held):
                return False
        return True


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
