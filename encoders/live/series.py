"""A series: one track's running total for one level, from each cut at which it changes.

It is a B-tree. A leaf has a total for each of its cuts. Any other node has, for each child, the child's first cut and
an *offset* that is added to all below it. So an amount that counts from some cut on changes one node at each height,
however many later totals there are, and a total is the sum of what one path from the root passes.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from outfold.live.amounts import Amount, Kind
from outfold.live.setups import FIRST_CUT, LAST_CUT
from outfold.live.tracks import Level, Tracks

Key = tuple[Any, ...]  # a root's level and track. Any other node's goes on with its height and its first cut
Move = tuple[int, Amount, int]  # the first cut at which an amount counts, that amount, and its track

_LEAST_CAPACITY = 16


class Node(NamedTuple):
    """It is never changed in place, since a reader may hold it."""

    cuts: list[int]
    totals: list[Amount]
    height: int = 0
    until: int = LAST_CUT + 1  # where the next node of its height begins

    def with_moves(self, moves: Sequence[Move], kind: Kind) -> "Node":
        """The moves are in order of their cuts. Only the totals from the first of them on are worked out again."""
        if not moves:
            return self
        passed, add = bisect_right(self.cuts, moves[0][0]), kind.add
        cuts, totals, added = self.cuts[:passed], self.totals[:passed], kind.zero
        before = totals[-1] if totals else kind.zero
        for cut, amount, _ in moves:
            while passed < len(self.cuts) and self.cuts[passed] <= cut:
                before = self.totals[passed]
                cuts.append(self.cuts[passed])
                totals.append(add(before, added))
                passed += 1
            added = add(added, amount)
            if cuts and cuts[-1] == cut:
                del cuts[-1], totals[-1]
            cuts.append(cut)
            totals.append(add(before, added))
        totals += [add(total, added) for total in self.totals[passed:]]
        return Node(cuts + self.cuts[passed:], totals, self.height, self.until)


_EMPTY = Node([], [])


@dataclass(frozen=True)
class Forest:
    """All of a store's series. It asks for the nodes of one height at once, which in Redis is one round trip."""

    find: Callable[[Collection[Key]], dict[Key, Node]]
    tracks: Tracks
    node_bytes: int

    def add(self, moves_by_level: Mapping[Level, list[Move]]) -> dict[Key, Node]:
        """The nodes that change."""
        moves_by_key: dict[Key, list[Move]] = {}
        for level, of_level in moves_by_level.items():
            for track, of_track in groupby(sorted(of_level, key=itemgetter(2, 0)), itemgetter(2)):
                if track in self.tracks.of_grouping[level[0]]:
                    moves_by_key[level, track] = list(of_track)

        held: dict[Key, Node] = {}
        nodes: dict[Key, Node] = {}
        parents: dict[Key, Key] = {}
        while moves_by_key:
            held = self.find(moves_by_key) | held
            below = {}
            for key, moves in moves_by_key.items():
                level, track, *_ = key
                node, kind = held.get(key, _EMPTY), self.tracks.kinds[track]
                offsets: list[Move] = []
                while node.height and moves:
                    bounds = [*node.cuts, node.until]
                    following = bisect_right(bounds, moves[0][0])
                    child = level, track, node.height - 1, bounds[following - 1] if following else FIRST_CUT
                    if not following:  # a new first child, which has room for any earlier cut
                        held[child] = Node([], [], node.height - 1, bounds[0])
                        node = node.with_moves([(FIRST_CUT, kind.zero, track)], kind)
                    count = bisect_left(moves, (bounds[following],))
                    below[child], parents[child], moves = moves[:count], key, moves[count:]
                    if bounds[following] < node.until:
                        offsets += [(bounds[following], amount, track) for _, amount, _ in below[child]]
                nodes[key] = node.with_moves(offsets or moves, kind)
            moves_by_key = below

        for key in reversed(list(nodes)):  # children first, since one that splits adds to its parent
            if key not in parents:
                nodes |= self.planted(key, nodes[key])
                continue
            kind, parent = self.tracks.kinds[key[1]], parents[key]
            nodes[key], *siblings = self._split(nodes[key], kind)
            for sibling in siblings:
                nodes[key[0], key[1], sibling.height, sibling.cuts[0]] = sibling
                nodes[parent] = nodes[parent].with_moves([(sibling.cuts[0], kind.zero, key[1])], kind)
        return {key: node for key, node in nodes.items() if node is not held.get(key)}

    def planted(self, key: Key, root: Node) -> dict[Key, Node]:
        """A root of any size, as a tree of nodes that fit."""
        kind = self.tracks.kinds[key[1]]
        pieces = self._split(root, kind)
        if len(pieces) == 1:
            return {key: root}
        children = {(*key, piece.height, piece.cuts[0]): piece for piece in pieces}
        above = Node([piece.cuts[0] for piece in pieces], [kind.zero] * len(pieces), root.height + 1)
        return children | self.planted(key, above)

    def swept(self, nodes: Mapping[Key, Node], horizon: int) -> dict[Key, Node | None]:
        """What changes as these nodes lose what no cut from the horizon on can read. None removes a node."""
        tracks, changed, quiet = self.tracks, dict[Key, Node | None](), set()
        for key, node in nodes.items():
            earliest = horizon - tracks.depths[key[1]]
            passed = bisect_right(node.cuts, earliest)
            if node.until <= earliest:  # no path leads to it any more
                changed[key] = None
            elif passed > 1:
                changed[key] = node._replace(cuts=node.cuts[passed - 1 :], totals=node.totals[passed - 1 :])
            if len(key) == 2 and passed == len(node.cuts) and tracks.can_expire(key[0]):
                quiet.add(key[0])

        last_nodes: dict[Level, dict[Key, Node]] = defaultdict(dict)  # on the way to each series' last total
        keys: Sequence[Key] = tracks.roots(quiet)
        while of_height := self.find(keys):
            keys = [(*key[:2], node.height - 1, node.cuts[-1]) for key, node in of_height.items() if node.height]
            for key, node in of_height.items():
                last_nodes[key[0]][key] = node
        for level, its_nodes in last_nodes.items():
            if self._is_spent(level, its_nodes, horizon):
                changed |= dict.fromkeys(its_nodes)
        return changed

    def _is_spent(self, level: Level, last_nodes: Mapping[Key, Node], horizon: int) -> bool:
        """Whether a level that has only windows reads as an unseen one at every cut from the horizon on."""
        tracks, totals = self.tracks, Counter[int]()
        for (_, track, *_), node in last_nodes.items():
            if node.cuts[-1] > horizon - tracks.depths[track]:
                return False
            totals[track] += node.totals[-1]
        for tally in tracks.tallies_in(tracks.groupings[level[0]]):
            if sum(totals[track] * sign for (track, _), sign in tracks.terms(tally).items()):
                return False
        return True

    def _split(self, node: Node, kind: Kind) -> list[Node]:
        capacity = max(self.node_bytes // (8 + kind.width), _LEAST_CAPACITY)
        if len(node.cuts) <= capacity:
            return [node]
        size = len(node.cuts) // (len(node.cuts) // capacity + 1) + 1  # evenly, so that each piece has room
        bounds, pieces = [*node.cuts, node.until], []
        for start in range(0, len(node.cuts), size):
            end = min(start + size, len(node.cuts))
            pieces.append(Node(node.cuts[start:end], node.totals[start:end], node.height, bounds[end]))
        return pieces
