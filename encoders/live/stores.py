"""The store that is this process's memory. `RedisStore` has the same methods."""

import threading
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Union

from outfold.live.encoding import Totals
from outfold.live.setups import Progress, Setup
from outfold.live.tracks import Level, Tracks

if TYPE_CHECKING:
    from outfold.live.redis_store import RedisStore

NODES, EVENTS = TABLES = 0, 1  # the series' nodes by their keys, and the events by their ids
IN_A_SCAN = 100

Request = tuple[int, Sequence[Level]]  # a cut, and the levels to read at it
Reading = tuple[int, int, list[Totals]]  # the horizon, the newest time, and the totals of every level asked for
Items = dict[Any, Any]  # of one table. In a write, None removes one
Store = Union["MemoryStore", "RedisStore"]


class MemoryStore:
    """Writers take turns. Readers do not wait for a turn, and see each write whole or not at all."""

    node_bytes = 8_192  # a node is cheap to copy here, and a lower tree is faster to read
    _setup: Setup  # these two come with the first draft
    _progress: Progress

    def __init__(self) -> None:
        self._tables: list[Items] = [{}, {}]
        self._scanned: dict[int, list[Any]] = {}  # each table's keys, as its last scan began
        self._marks: dict[str, int] = {}
        self._turn, self._changing = threading.Lock(), threading.Lock()

    def is_whole(self) -> bool:
        return hasattr(self, "_setup")

    def read_setup(self) -> Setup:
        return self._setup

    def read(self, tracks: Tracks, requests: Sequence[Request]) -> Reading | None:
        """None if the rates have been rebased since these tracks were made."""
        by_level: list[Totals] = []
        with self._changing:
            if tracks.generation != self._setup.generation:
                return None
            node_at = self._tables[NODES].get
            for cut, levels in requests:
                for level in levels:
                    totals = []
                    for track, back in tracks.probes[level[0]]:
                        kind = tracks.kinds[track]
                        total, node = kind.zero, node_at((level, track))
                        while node and (passed := bisect_right(node.cuts, cut - back)):
                            cuts, offsets, height, _ = node
                            total = kind.add(total, offsets[passed - 1]) if total else offsets[passed - 1]
                            node = height and node_at((level, track, height - 1, cuts[passed - 1]))
                        totals.append(total)
                    by_level.append(totals)
            return self._progress.horizon, self._progress.newest, by_level

    @contextmanager
    def turn(self) -> Iterator[tuple[str, Progress]]:
        """Gives the generation and its progress. All that follows here is for the writer whose turn it is."""
        with self._turn:
            yield self._setup.generation, self._progress

    def find(self, tracks: Tracks, table: int, keys: Collection[Any]) -> Items:
        items = self._tables[table]
        return {key: items[key] for key in keys if key in items}

    def scan(self, tracks: Tracks, table: int, cursor: int) -> tuple[int, Items]:
        """Some items, and the cursor of the next. That is 0 at the start and at the end. An item may come twice."""
        keys = self._scanned.pop(table, None)
        if not (cursor and keys):
            keys = list(self._tables[table])
        end = cursor + IN_A_SCAN
        if end < len(keys):
            self._scanned[table] = keys
        return end if table in self._scanned else 0, self.find(tracks, table, keys[cursor:end])

    def write(self, tracks: Tracks, nodes: Items, events: Items, progress: Progress) -> None:
        with self._changing:
            for items, changed in zip(self._tables, (nodes, events), strict=True):
                items.update(changed)
                for key, item in changed.items():
                    if item is None:
                        del items[key]
            self._progress = progress

    @contextmanager
    def draft(self, setup: Setup, progress: Progress) -> Iterator["MemoryStore"]:
        """An empty store that nobody else sees, to be filled with no turn of its own."""
        draft = MemoryStore()
        draft._setup, draft._progress = setup, progress
        yield draft

    def adopt(self, draft: Any) -> None:
        """Puts all of the draft in place of this store's own contents, at once."""
        with self._changing:
            self._setup, self._progress, self._tables = draft._setup, draft._progress, draft._tables

    def read_mark(self, stream: str) -> int | None:
        """The last batch that a stream has written."""
        return self._marks.get(stream)

    def write_mark(self, stream: str, batch: int) -> None:
        self._marks[stream] = batch
