"""A series: one track's running total for one level, from each cut at which it changes.

Reading it is one binary search, however many events it holds.
"""

from bisect import bisect_right
from collections.abc import Container, Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from outfold.live.amounts import Amount, Kind

# Cuts are microseconds since 1970. These bounds, 1827 and 2112, keep them exact as the doubles of Redis's scripts.
FIRST_CUT = -(2**52)
LAST_CUT = 2**52 - 2

Level = tuple[int, str | None]  # the index of a grouping, and the level's text
Move = tuple[int, int, Amount]  # a track, the first cut at which the amount counts there, and that amount


class Series(NamedTuple):
    cuts: list[int]
    totals: list[Amount]

    def add(self, moves: list[Move], kind: Kind) -> None:
        """The moves are in order of their cuts. Only the totals from the first of them on are worked out again."""
        cuts, totals, add = self.cuts, self.totals, kind.add
        kept = bisect_right(cuts, moves[0][1])
        later_cuts, later_totals = cuts[kept:], totals[kept:]
        del cuts[kept:], totals[kept:]

        before = totals[-1] if totals else kind.zero
        added, passed, later = kind.zero, 0, len(later_cuts)
        for _, cut, amount in moves:
            while passed < later and later_cuts[passed] <= cut:
                before = later_totals[passed]
                cuts.append(later_cuts[passed])
                totals.append(add(before, added))
                passed += 1
            added = add(added, amount)
            if cuts and cuts[-1] == cut:
                totals[-1] = add(before, added)
            else:
                cuts.append(cut)
                totals.append(add(before, added))
        if passed < later:
            cuts += later_cuts[passed:]
            totals += [add(total, added) for total in later_totals[passed:]]

    def trimmed_to(self, horizon: int) -> "Series":
        """Without the totals that no cut from the horizon on can read."""
        first = max(bisect_right(self.cuts, horizon) - 1, 0)
        return Series(self.cuts[first:], self.totals[first:])


def by_track(moves: list[Move], tracks: Container[int]) -> Iterator[tuple[int, list[Move]]]:
    """The moves of each of these tracks, in order of their cuts."""
    for track, its_moves in groupby(sorted(moves, key=itemgetter(0, 1)), itemgetter(0)):
        if track in tracks:
            yield track, list(its_moves)
