"""The store that is this process's memory. `RedisStore` has the same methods."""

import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any, Union

from outfold.live.encoding import Totals
from outfold.live.setups import Progress, Setup
from outfold.live.tracks import Level, Tracks

if TYPE_CHECKING:
    from outfold.live.redis_store import RedisStore

NODES, EVENTS = TABLES = 0, 1  # the series' nodes by their keys, and the events by their ids
IN_A_SCAN = 100

Requests = Sequence[tuple[int, Level]]  # each a cut, and a level to read at it
Reading = tuple[int, int, list[Totals]]  # the horizon, the newest time, and the totals of every level asked for
Items = dict[Any, Any]  # of one table. In a write, None removes one
Turn = Iterator[tuple[str, Progress]]  # the generation and its progress
Store = Union["MemoryStore", "RedisStore"]


def batched(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    """As that of `itertools`, which came with Python 3.12."""
    left = iter(items)
    while batch := list(islice(left, size)):
        yield batch


class MemoryStore:
    """Writers take turns. Readers do not wait for a turn, and see each write whole or not at all."""

    node_bytes = 4_096  # a node is cheap to copy here, and a lower tree is faster to read
    _setup: Setup  # these two come with the first draft
    _progress: Progress

    def __init__(self) -> None:
        self._tables, self._scans, self._marks = [Items(), Items()], Items(), Items()
        self._turn, self._changing = threading.Lock(), threading.Lock()

    def read_setup(self) -> Setup:
        return self._setup

    def read(self, tracks: Tracks, requests: Requests) -> Reading | None:
        """None if the rates have been rebased since these tracks were made."""
        by_level, kinds = list[Totals](), tracks.kinds
        with self._changing:
            if tracks.generation != self._setup.generation:
                return None
            node_at = self._tables[NODES].get
            for cut, level in requests:
                totals = []
                for track, back in tracks.probes[level[0]]:
                    total, node = kinds[track].zero, node_at((level, track))
                    while node:
                        cuts, offsets, height, _ = node
                        if (last := bisect_right(cuts, cut - back) - 1) < 0:
                            break
                        total = kinds[track].add(total, offsets[last]) if total else offsets[last]
                        node = height and node_at((level, track, height - 1, cuts[last]))
                    totals.append(total)
                by_level.append(totals)
            return *self._progress[:2], by_level

    @contextmanager
    def turn(self) -> Turn:
        """All that follows here is for the writer whose turn it is."""
        with self._turn:
            yield self._setup.generation, self._progress

    def find(self, tracks: Tracks, table: int, keys: Iterable[Any]) -> Items:
        items = self._tables[table]
        return {key: items[key] for key in keys if key in items}

    def scan(self, tracks: Tracks, table: int, cursor: int) -> tuple[int, Items]:
        """Some items, and the cursor of the next. That is 0 at the start and at the end. An item may come twice."""
        if not cursor:
            self._scans[table] = batched(list(self._tables[table]), IN_A_SCAN)
        keys = next(self._scans[table], ())
        return len(keys), self.find(tracks, table, keys)

    def write(self, tracks: Tracks, nodes: Items, events: Items, progress: Progress) -> None:
        with self._changing:
            for items, changed in zip(self._tables, (nodes, events), strict=True):
                items.update(changed)
                for key, item in changed.items():
                    if item is None:
                        del items[key]
            self._progress = progress

    @contextmanager
    def draft(self, setup: Setup, progress: Progress) -> Iterator[Store]:
        """An empty store that nobody else sees, to be filled with no turn of its own."""
        draft = MemoryStore()
        draft._setup, draft._progress = setup, progress
        yield draft

    def adopt(self, draft: Any) -> None:
        """Puts all of the draft in place of this store's own contents, at once."""
        with self._changing:
            self._setup, self._progress, self._tables = draft._setup, draft._progress, draft._tables

    def read_mark(self, stream: str) -> int:
        """The last batch that a stream has written, or -1."""
        return self._marks.get(stream, -1)

    def write_mark(self, stream: str, batch: int) -> None:
        self._marks[stream] = batch
