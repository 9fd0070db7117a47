"""Adding events to a store, and taking out of it what has expired or is to be forgotten. All within one turn."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.core.instants import DAY
from outfold.live.encoding import Encoder
from outfold.live.events import FORGOTTEN, Event, Reader
from outfold.live.moves import Moves
from outfold.live.series import FIRST_CUT, LAST_CUT, Level, Move
from outfold.live.setups import Progress, Setup
from outfold.live.stores import ByTrack, Store
from outfold.live.tracks import Tracks, parts_of

OnRefusal = Callable[[OutfoldError], object]
Change = tuple[bytes, Event | None, Event]  # an id, its earlier self if it has one, and the event as it now stands

_EVENTS_AT_A_TIME = 10_000
_YEAR = 366 * DAY


class Observed(NamedTuple):
    """What one `observe` did, in events."""

    added: int
    relabelled: int
    waiting: int  # labels whose rows have not come yet
    ignored: int  # they had come before, or have left every window


class Model(NamedTuple):
    """All that is worked out once for a setup."""

    setup: Setup
    reader: Reader
    tracks: Tracks
    moves: Moves
    encoder: Encoder

    @classmethod
    def of(cls, setup: Setup) -> "Model":
        tracks = Tracks(setup)
        return cls(setup, Reader(setup), tracks, Moves(setup, tracks), Encoder(setup, tracks))


def raising(refusal: OutfoldError) -> None:
    raise refusal


@dataclass
class Writer:
    store: Store
    model: Model
    progress: Progress

    def observe(self, events: Sequence[tuple[bytes, Event]], on_refusal: OnRefusal = raising) -> Observed:
        """Every event is checked before any is written."""
        held = self.store.find_events([event_id for event_id, _ in events])
        standing: dict[bytes, Event] = {}
        newest, now, refused = self.progress.newest, instants.now(), 0
        for event_id, event in sorted(events, key=lambda each: each[1].time):
            try:
                self._refuse_far_ahead(event, newest, now)
                standing[event_id] = self._merged(standing.get(event_id) or held.get(event_id), event)
            except OutfoldError as refusal:
                on_refusal(refusal)
                refused += 1
                continue
            if event.parts is not None and event.time > newest:
                newest = event.time

        changes, added, waiting = [], 0, 0
        for event_id, event in standing.items():
            earlier = held.get(event_id)
            if event is not earlier and not self.model.moves.has_expired(event, self.progress.horizon):
                changes.append((event_id, earlier, event))
                waiting += event.parts is None
                added += event.parts is not None and (earlier is None or earlier.parts is None)
        horizon = self.progress.horizon
        self.write(changes)
        if self.progress.horizon > horizon:
            self.sweep()
        return Observed(added, len(changes) - added - waiting, waiting, len(events) - len(changes) - refused)

    def _refuse_far_ahead(self, event: Event, newest: int, now: int) -> None:
        """A long pause is no fault if it ends now, since old rates may be put in front of today's events."""
        cut = self.model.setup.header.cut
        if cut is None:
            return
        present, why = max(now, cut), None
        label_times = [label[1] for label in event.labels if label and label[1] is not None]
        if not FIRST_CUT < event.time < LAST_CUT:
            why = "an event is dated outside the years 1828 to 2111"
        elif label_times and max(label_times) > present + _YEAR:
            why = "a label time is more than a year ahead of the clock"
        elif event.parts is not None and event.time > present + DAY:
            why = f"an event is dated {instants.iso(event.time)}, more than a day ahead of the clock"
        elif event.parts is not None and newest + _YEAR < event.time and abs(event.time - now) > DAY:
            why = f"an event is dated {instants.iso(event.time)}, more than a year after all others"
        if why:
            raise OutfoldError(f"{why}. Correct it.")

    def _merged(self, earlier: Event | None, event: Event) -> Event:
        moves = self.model.moves
        if earlier is not None and earlier.parts is None and event.parts is not None:
            with suppress(OutfoldError):
                merged = earlier.merged(event)
                moves.check(merged)
                return merged
            earlier = earlier._replace(labels=[None] * len(event.labels))  # a bad label must not keep its row out
        merged = event if earlier is None else earlier.merged(event)
        if merged is not earlier:
            moves.check(merged)
        return merged

    def write(self, changes: Sequence[Change], are_new: bool = True) -> None:
        """Some thousands at a time, so that no reader waits for long. Events that `are_new` move the horizon."""
        setup, _, tracks, moves, _ = self.model
        horizon, in_order = self.progress.horizon, sorted(changes, key=lambda change: change[2].time)
        for start in range(0, len(in_order), _EVENTS_AT_A_TIME):
            by_level: dict[Level, list[Move]] = defaultdict(list)
            events, times = {}, []
            for event_id, earlier, event in in_order[start : start + _EVENTS_AT_A_TIME]:
                events[event_id] = event
                if event.parts is None:
                    continue
                if are_new and (earlier is None or earlier.parts is None):
                    times.append(event.time)
                if its_moves := moves.between(earlier, event, horizon):
                    for level in tracks.levels(event.parts):
                        by_level[level] += its_moves
            if times:
                self.progress = self.progress.after(times, setup)
            self.store.add(tracks, by_level, events, self.progress)

    def sweep(self) -> None:
        """Drops what no cut from the horizon on can need."""
        tracks, moves, horizon = self.model.tracks, self.model.moves, self.progress.horizon
        for levels in self.store.scan_levels(tracks):
            changed: dict[Level, ByTrack] = {}
            for level, held in levels.items():
                kept = {track: series.trimmed_to(horizon - tracks.depths[track]) for track, series in held.items()}
                if tracks.is_spent(level, held, horizon):
                    changed[level] = {}
                elif kept != held:
                    changed[level] = kept
            self.store.replace_levels(tracks, changed)
        for events in self.store.scan_events() if moves.reach is not None else ():
            expired = [event_id for event_id, event in events.items() if moves.has_expired(event, horizon)]
            self.store.add(tracks, {}, dict.fromkeys(expired), self.progress)

    def forget(self, texts: Mapping[str, Collection[str | None]]) -> int:
        """An event keeps its id, so that it still counts once in the levels that remain."""
        tracks, columns = self.model.tracks, self.model.setup.header.plan.level_columns
        for events in self.store.scan_events():
            changed = {}
            for event_id, event in events.items():
                parts = list(event.parts or ())
                for at, text in enumerate(tracks.texts(parts) if parts else ()):
                    unwanted = texts.get(columns[at], ())
                    is_list = isinstance(text, list)
                    if any(item in unwanted for item in (text if is_list else [text])):
                        parts[at] = [item for item in text if item not in unwanted] if is_list else FORGOTTEN
                        changed[event_id] = event._replace(parts=parts)
            self.store.add(tracks, {}, changed, self.progress)

        removed = 0
        for levels in self.store.scan_levels(tracks):
            holding = []
            for level in levels:
                parts = parts_of(tracks.groupings[level[0]], level[1])
                if any(text in texts.get(column, ()) for column, text in parts.items()):
                    holding.append(level)
            self.store.replace_levels(tracks, {level: {} for level in holding})
            removed += len(holding)
        return removed
