"""Which series a level has, and which levels a row is in.

A tally has a track of its own. The windows of one source also share a track, to which a row is added once, and each
window's own track takes it away as it leaves. So events that come in order only ever add to the end of a series.

Where no label can be late, rows leave a window in the order in which they came. What has left is then the shared track
as it stood one window earlier, so the window *looks back* and has no track. With three windows that halves the cost.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

from outfold.aggregates.measures import reads_overall
from outfold.core import bins, keys
from outfold.core.instants import duration
from outfold.live.amounts import Amount, Exact, kind_of
from outfold.live.events import FORGOTTEN, Part
from outfold.live.setups import FIRST_CUT, Setup
from outfold.spec.plan import Grouping, Tally
from outfold.spec.sources import Source

Level = tuple[int, str | None]  # the index of a grouping, and the level's text
Probe = tuple[int, int]  # a track, and how long before the cut it is read

WHOLE_TABLE: Level = 0, ""

_PROBES_IN_A_READ = 1_000  # which Redis answers in a few milliseconds


class Tracks:
    def __init__(self, setup: Setup) -> None:
        header, plan = setup.header, setup.header.plan
        self.generation = setup.generation
        self.kinds: list[Any] = [kind_of(tally, header) for tally in plan.tallies]  # of each track
        self.depths = Counter[int]()  # how far before the horizon a track is still read
        self.shared: dict[Source, int] = {}
        self.looks_back = [_look_back(tally, setup) for tally in plan.tallies]
        self._terms = []  # for each tally: the probes that add up to its sums, and last any that is subtracted
        for tally, back in zip(plan.tallies, self.looks_back, strict=True):
            kind = self.kinds[tally.index]
            terms = [] if back and not setup.is_migrated else [(tally.index, 0)]
            if isinstance(kind, Exact):
                shared = self.shared.setdefault(tally.source, len(self.kinds))
                if shared == len(self.kinds):
                    self.kinds.append(kind)
                self.depths[shared] = max(self.depths[shared], back)
                terms += [(shared, 0), (shared, back)] if back else [(shared, 0)]
            self._terms.append(terms)

        # The others are by grouping.
        self.groupings: list[Grouping] = [(), *plan.groupings]
        self.tallies = [[tally for tally in plan.tallies if _is_kept(tally, grouping)] for grouping in self.groupings]
        self.probes: list[list[Probe]] = []
        for tallies in self.tallies:
            self.probes.append(sorted({probe for tally in tallies for probe in self._terms[tally.index]}))
        self.of_grouping = [{track for track, _ in probes} for probes in self.probes]
        self.levels_in_a_read = _PROBES_IN_A_READ // max(map(len, self.probes)) + 1

        columns = plan.level_columns
        self._places = [[*map(columns.index, grouping)] for grouping in plan.groupings]
        self._bins = [(columns.index(column), edges, bins.labels(edges)) for column, edges in header.edges.items()]

    def total(self, tally: Tally, grouping: int, totals: Any) -> Amount:
        """A level's sums in a tally, from its total for each of the grouping's probes."""
        place_of = self.probes[grouping].index
        first, *others = self._terms[tally.index]
        total = totals[place_of(first)]
        for track, back in others:
            term = totals[place_of((track, back))]
            total = total - term if back else total + term
        return total

    def texts(self, parts: Sequence[Part]) -> list[Part]:
        """With each number's bin in its place. A row of the version has only its bin's text to begin with."""
        texts = list(parts)
        for place, edges, labels in self._bins:
            if isinstance(parts[place], float):
                texts[place] = labels[bins.index(edges, parts[place]) or 0]
        return texts

    def levels(self, parts: Any) -> list[Level]:
        """In the order of the groupings. One that holds a list has a level for each item."""
        texts, levels = self.texts(parts), [WHOLE_TABLE]
        for grouping, places in enumerate(self._places, start=1):
            if len(places) == 1 and isinstance(text := texts[places[0]], str):  # as most are, in a fifth of the time
                levels.append((grouping, text))
                continue
            choices = [texts[place] if isinstance(texts[place], list) else [texts[place]] for place in places]
            levels += [(grouping, keys.key(chosen)) for chosen in product(*choices) if FORGOTTEN not in chosen]
        return levels

    def roots(self, levels: Iterable[Level]) -> list[Any]:
        return [(level, track) for level in levels for track in self.of_grouping[level[0]]]


def _is_kept(tally: Tally, grouping: Grouping) -> bool:
    """The whole table's latest times are costly, and seldom read."""
    return grouping in tally.groupings if grouping else reads_overall(tally) or not tally.horizon.times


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
