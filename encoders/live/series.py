"""A series: one track's running total for one level, from each cut at which it changes.

It is a B-tree. A leaf has a total for each of its cuts. Any other node has, for each child, the child's first cut and
an *offset* that is added to all below it. So an amount that counts from some cut on changes one node at each height,
however many later totals there are, and a total is the sum of what one path from the root passes.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from outfold.live.amounts import Amount, Kind
from outfold.live.setups import FIRST_CUT, LAST_CUT
from outfold.live.tracks import Level, Tracks

Key = tuple[Any, ...]  # a root's level and track. Any other node's goes on with its height and its first cut
Move = tuple[int, Amount, int]  # the first cut at which an amount counts, that amount, and its track
Moved = dict[Any, list[Move]]  # by level, or by key

_LEAST_CAPACITY = 16
_CUT, _TRACK, _TRACK_AND_CUT = itemgetter(0), itemgetter(2), itemgetter(2, 0)


class Node(NamedTuple):
    """It is never changed in place, since a reader may hold it."""

    cuts: list[int]
    totals: list[Amount]
    height: int = 0
    until: int = LAST_CUT + 1  # where the next node of its height begins

    def with_moves(self, moves: Sequence[Move], kind: Kind) -> "Node":
        """The moves are in order of their cuts. Only the totals from the first of them on are worked out again."""
        held_cuts, held_totals, height, until = self
        passed, add = bisect_right(held_cuts, moves[0][0]), kind.add
        cuts, totals, added = held_cuts[:passed], held_totals[:passed], kind.zero
        before = totals[-1] if totals else added
        for cut, amount, _ in moves:
            while passed < len(held_cuts) and held_cuts[passed] <= cut:
                before = held_totals[passed]
                cuts.append(held_cuts[passed])
                totals.append(add(before, added))
                passed += 1
            added = add(added, amount)
            if cuts and cuts[-1] == cut:
                del cuts[-1], totals[-1]
            cuts.append(cut)
            totals.append(add(before, added))
        cuts += held_cuts[passed:]
        for total in held_totals[passed:]:
            totals.append(add(total, added))
        return Node(cuts, totals, height, until)


Nodes = dict[Key, Node]

_EMPTY = Node([], [])


class Forest(NamedTuple):
    """All of a store's series. It asks for the nodes of one height at once, which in Redis is one round trip."""

    find: Callable[..., Nodes]
    tracks: Tracks
    node_bytes: int

    def add(self, moves_by_level: Moved) -> Nodes:
        """The nodes that change."""
        find, tracks, _ = self
        moves_by_key: Moved = {}
        for level, of_level in moves_by_level.items():
            for track, of_track in groupby(sorted(of_level, key=_TRACK_AND_CUT), _TRACK):
                if track in tracks.of_grouping[level[0]]:
                    moves_by_key[level, track] = list(of_track)

        changed: Nodes = {}
        parents = {}  # of each node that is no root: the parent's key, and the parent as it was held
        while moves_by_key:
            held, below = find(moves_by_key), Moved()
            for key, moves in moves_by_key.items():
                node = held.get(key, _EMPTY)
                cuts, _, height, _ = node
                offsets = []
                while height and moves:  # each child takes its own moves, and those after it take an offset
                    following = bisect_right(cuts, moves[0][0])
                    child, count = (*key[:2], height - 1, cuts[following - 1]), len(moves)
                    if following < len(cuts):
                        count = bisect_left(moves, cuts[following], key=_CUT)
                        offsets += [(cuts[following], amount, track) for _, amount, track in moves[:count]]
                    below[child], parents[child], moves = moves[:count], (key, node), moves[count:]
                if offsets or moves:
                    changed[key] = node.with_moves(offsets or moves, tracks.kinds[key[1]])
            moves_by_key = below

        large_leaves = [key for key, node in changed.items() if len(node.cuts) > _LEAST_CAPACITY and not node.height]
        self.fit(large_leaves, changed, parents)
        return changed

    def fit(self, keys: Iterable[Key], nodes: Nodes, parents: Mapping[Key, Any]) -> None:
        """Splits those of these `nodes` that are too large, and then the parents that gain the pieces."""
        grown = set()
        for key in keys:
            (cuts, totals, height, until), track = nodes[key], key[1]
            kind = self.tracks.kinds[track]
            capacity = max(self.node_bytes // (8 + kind.width), _LEAST_CAPACITY)
            if len(cuts) <= capacity:
                continue
            if key in parents:
                parent_key, as_held = parents[key]
                parent = nodes.get(parent_key, as_held)
            else:  # a root moves down to be a first child, which has room for any earlier cut
                parent_key, parent = key, Node([FIRST_CUT], [kind.zero], height + 1)
                key = *key, height, FIRST_CUT
            size = len(cuts) // (len(cuts) // capacity + 1) + 1  # evenly, so that each piece has room
            firsts = cuts[size::size]
            for start, end in zip(range(0, len(cuts), size), [*firsts, until], strict=True):
                nodes[key] = Node(cuts[start : start + size], totals[start : start + size], height, end)
                key = *key[:3], end
            nodes[parent_key] = parent.with_moves([(first, kind.zero, track) for first in firsts], kind)
            grown.add(parent_key)
        if grown:
            self.fit(grown, nodes, parents)

    def swept(self, nodes: Nodes, horizon: int) -> dict[Key, Node | None]:
        """What changes as these nodes lose what no cut from the horizon on can read. None removes a node."""
        find, tracks, _ = self
        changed, quiet = dict[Key, Node | None](), set[Level]()
        for key, (cuts, totals, height, until) in nodes.items():
            level, track, *_ = key
            earliest = horizon - tracks.depths[track]
            passed = bisect_right(cuts, earliest)
            if until <= earliest:  # no path leads to it any more
                changed[key] = None
            elif passed > 1:
                changed[key] = Node(cuts[passed - 1 :], totals[passed - 1 :], height, until)
            if passed == len(cuts) and until > LAST_CUT:
                quiet.add(level)

        # Where every tally has a window, a level with no cut left to come has no row left either.
        keys = tracks.roots(level for level in quiet if all(tally.horizon.window for tally in tracks.tallies[level[0]]))
        last_nodes: Nodes = {}  # on the way to each series' last total
        while of_height := find(keys):
            last_nodes |= of_height
            keys = [(*key[:2], node.height - 1, node.cuts[-1]) for key, node in of_height.items() if node.height]
        busy = set()
        for key, node in last_nodes.items():
            level, track = key[:2]
            if node.cuts[-1] > horizon - tracks.depths[track]:
                busy.add(level)
        return changed | {key: None for key in last_nodes if key[0] not in busy}
