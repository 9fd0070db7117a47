"""What live rates need of a store, and the store that is this process's memory."""

import threading
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

from outfold.live.encoding import Totals
from outfold.live.events import Event
from outfold.live.series import Level, Move, Series, by_track
from outfold.live.setups import Progress, Setup
from outfold.live.tracks import Tracks

Request = tuple[int, Sequence[Level]]  # a cut, and the levels to read at it
Reading = tuple[int, int, list[Totals]]  # the horizon, the newest time, and the totals of every level asked for
Events = Mapping[bytes, Event | None]  # by id. None removes one
ByTrack = dict[int, Series]


class Store(Protocol):
    """Writers take turns. Readers do not wait for a turn, and see each write whole or not at all."""

    def is_whole(self) -> bool: ...

    def read_setup(self) -> Setup: ...

    def read(self, tracks: Tracks, requests: Sequence[Request]) -> Reading | None:
        """None if the rates have been rebased since these tracks were made."""

    def turn(self) -> AbstractContextManager[tuple[str, Progress]]:
        """Gives the generation and its progress. All that follows here is for the writer whose turn it is."""

    def find_events(self, ids: Sequence[bytes]) -> dict[bytes, Event]: ...

    def scan_events(self) -> Iterator[dict[bytes, Event]]: ...

    def scan_levels(self, tracks: Tracks) -> Iterator[dict[Level, ByTrack]]: ...

    def add(self, tracks: Tracks, moves: Mapping[Level, list[Move]], events: Events, progress: Progress) -> None: ...

    def replace_levels(self, tracks: Tracks, levels: Mapping[Level, ByTrack]) -> None:
        """A level with no series is removed."""

    def draft(self, setup: Setup, progress: Progress) -> AbstractContextManager["Store"]:
        """An empty store that nobody else sees, to be filled with no turn of its own."""

    def adopt(self, draft: "Store") -> None:
        """Puts all of the draft in place of this store's own contents, at once."""

    def read_mark(self, stream: str) -> int | None:
        """The last batch that a stream has written."""

    def write_mark(self, stream: str, batch: int) -> None: ...


class MemoryStore:
    _setup: Setup  # these two come with the first draft
    _progress: Progress

    def __init__(self) -> None:
        self._levels: dict[Level, ByTrack] = {}
        self._events: dict[bytes, Event] = {}
        self._marks: dict[str, int] = {}
        self._turn, self._changing = threading.Lock(), threading.Lock()

    def is_whole(self) -> bool:
        return hasattr(self, "_setup")

    def read_setup(self) -> Setup:
        return self._setup

    def read(self, tracks: Tracks, requests: Sequence[Request]) -> Reading | None:
        found: list[Totals] = []
        kinds, probes = tracks.kinds, tracks.probes
        with self._changing:
            if tracks.generation != self._setup.generation:
                return None
            for cut, levels in requests:
                for level in levels:
                    held, totals = self._levels.get(level, _NO_SERIES), []
                    for track, back in probes[level[0]]:
                        cuts, by_cut = held.get(track, _EMPTY)
                        passed = bisect_right(cuts, cut - back)
                        totals.append(by_cut[passed - 1] if passed else kinds[track].zero)
                    found.append(totals)
            return self._progress.horizon, self._progress.newest, found

    @contextmanager
    def turn(self) -> Iterator[tuple[str, Progress]]:
        with self._turn:
            yield self._setup.generation, self._progress

    def find_events(self, ids: Sequence[bytes]) -> dict[bytes, Event]:
        return {each: self._events[each] for each in ids if each in self._events}

    def scan_events(self) -> Iterator[dict[bytes, Event]]:
        yield dict(self._events)

    def scan_levels(self, tracks: Tracks) -> Iterator[dict[Level, ByTrack]]:
        yield dict(self._levels)

    def add(self, tracks: Tracks, moves: Mapping[Level, list[Move]], events: Events, progress: Progress) -> None:
        with self._changing:
            for level, of_level in moves.items():
                for track, of_track in by_track(of_level, tracks.of_grouping[level[0]]):
                    held = self._levels.setdefault(level, {})
                    if track not in held:
                        held[track] = Series([], [])
                    held[track].add(of_track, tracks.kinds[track])
            for event_id, event in events.items():
                if event is None:
                    del self._events[event_id]
                else:
                    self._events[event_id] = event
            self._progress = progress

    def replace_levels(self, tracks: Tracks, levels: Mapping[Level, ByTrack]) -> None:
        with self._changing:
            for level, series in levels.items():
                if series:
                    self._levels[level] = series
                else:
                    del self._levels[level]

    @contextmanager
    def draft(self, setup: Setup, progress: Progress) -> Iterator["MemoryStore"]:
        draft = MemoryStore()
        draft._setup, draft._progress = setup, progress
        yield draft

    def adopt(self, draft: Store) -> None:
        assert isinstance(draft, MemoryStore)
        with self._changing:
            self._setup, self._progress = draft._setup, draft._progress
            self._levels, self._events = draft._levels, draft._events

    def read_mark(self, stream: str) -> int | None:
        return self._marks.get(stream)

    def write_mark(self, stream: str, batch: int) -> None:
        self._marks[stream] = batch


_NO_SERIES: ByTrack = {}
_EMPTY = Series([], [])
