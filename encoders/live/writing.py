"""Adding events to a store, and taking out of it what has expired or is to be forgotten. All within one turn."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.core.instants import DAY
from outfold.live import merging
from outfold.live.encoding import Encoder
from outfold.live.events import DELETED, FORGOTTEN, REPLACED, Event, Reader
from outfold.live.moves import Moves
from outfold.live.series import Forest, Move
from outfold.live.setups import FIRST_CUT, LAST_CUT, SWEPT, Progress, Setup
from outfold.live.stores import EVENTS, IN_A_SCAN, NODES, TABLES, Items, Store
from outfold.live.tracks import Level, Tracks, parts_of

OnRefusal = Callable[[OutfoldError], object]

_EVENTS_AT_A_TIME = 20_000
_SWEPT_FOR_AN_EVENT = 20  # items of each table, which is far more than an event adds
_YEAR = 366 * DAY


class Observed(NamedTuple):
    """What one `observe` did, in events."""

    added: int
    relabelled: int  # or otherwise changed, or deleted
    waiting: int  # labels whose rows have not come yet
    ignored: int  # they had come before, or have left every window


class Change(NamedTuple):
    event_id: bytes
    event: Event  # as it now stands
    moves: Sequence[tuple[Event, list[Move]]] = ()  # with the row whose levels they are for
    is_new: bool = False  # a row that the sums did not hold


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

    @property
    def forest(self) -> Forest:
        return Forest(partial(self.find, NODES), self.model.tracks, self.store.node_bytes)

    def find(self, table: int, keys: Collection[object]) -> Items:
        return self.store.find(self.model.tracks, table, keys)

    def scan(self, table: int) -> Iterator[Items]:
        cursor = None
        while cursor != 0:
            cursor, items = self.store.scan(self.model.tracks, table, cursor or 0)
            yield items

    def put(self, nodes: Items, events: Items) -> None:
        self.store.write(self.model.tracks, nodes, events, self.progress)

    def observe(self, messages: Sequence[tuple[bytes, Event]], on_refusal: OnRefusal = raising) -> Observed:
        """In the order given. Every message is checked before any is written."""
        standing = self.find(EVENTS, [event_id for event_id, _ in messages])
        latest, changes, refused = self._find_latest_allowed(messages), [], 0
        for event_id, sent in messages:
            held = standing.get(event_id)
            try:
                self._refuse_far_ahead(sent, *latest)
                change = self.change(event_id, held, sent)
            except OutfoldError as refusal:
                on_refusal(refusal)
                refused += 1
                continue
            if held and sent.origin == DELETED != held.origin and held.changed_at == sent.changed_at != 0:
                # A stream has split a commit, and sent the row that it added before the one that it removed.
                change = self.followed_by(change, held._replace(origin=REPLACED))
            has_expired = self.model.moves.has_expired(change.event, self.progress.horizon)
            if change.moves or not (has_expired or change.event is held):
                changes.append(change)
                standing[event_id] = change.event
        self.write(changes)
        self._sweep(len(changes) * _SWEPT_FOR_AN_EVENT // IN_A_SCAN + 1)

        added = sum(change.is_new for change in changes)
        relabelled = sum(bool(change.moves) and not change.is_new for change in changes)
        waiting = sum(change.event.is_waiting for change in changes)
        return Observed(added, relabelled, waiting, len(messages) - refused - added - relabelled - waiting)

    def change(self, event_id: bytes, held: Event | None, sent: Event) -> Change:
        setup, _, _, moves, _ = self.model
        if held is None and sent.origin == DELETED and moves.is_untraceable(sent, self.progress.horizon):
            raise OutfoldError(f"a row that has left every window cannot leave `since_first` too. {merging.REFIT}")
        event, lost, gained = merging.merge(held, sent, setup)
        try:
            return Change(event_id, event, self.moves_between(lost, gained), bool(gained and not lost))
        except OutfoldError:
            if not (held and held.is_waiting and any(held.labels)):
                raise
            # A bad label that came first must not keep its row out.
            return self.change(event_id, held._replace(labels=[None] * len(held.labels)), sent)

    def followed_by(self, first: Change, sent: Event) -> Change:
        second = self.change(first.event_id, first.event, sent)
        return Change(first.event_id, second.event, [*first.moves, *second.moves])

    def moves_between(self, lost: Event | None, gained: Event | None) -> list[tuple[Event, list[Move]]]:
        """What turns the sums that hold one row into those that hold another."""
        levels = self.model.tracks.levels
        if lost and gained and lost.parts != gained.parts and {*levels(lost.parts)} != {*levels(gained.parts)}:
            return self.moves_between(lost, None) + self.moves_between(None, gained)
        row, moves = gained or lost, self.model.moves.between(lost, gained, self.progress.horizon)
        return [(row, moves)] if row and moves else []

    def _find_latest_allowed(self, messages: Sequence[tuple[bytes, Event]]) -> tuple[int, int]:
        """The clock, and the newest time that the rows reach with no pause of over a year."""
        newest, now = self.progress.newest, instants.now()
        for time in sorted(event.time for _, event in messages if event.counting):
            if newest < time <= newest + _YEAR:
                newest = time
        return now, newest

    def _refuse_far_ahead(self, event: Event, now: int, newest: int) -> None:
        """A long pause is no fault if it ends now, since old rates may be put in front of today's events."""
        cut = self.model.setup.header.cut
        if cut is None:
            return
        present, why = max(now, cut), None
        label_times = [label[1] for label in event.labels if label and label[1] is not None]
        if not FIRST_CUT < event.time < LAST_CUT:
            why = "an event is dated outside the years 1828 to 2111"
        elif event.origin == DELETED:
            return
        elif label_times and max(label_times) > present + _YEAR:
            why = "a label time is more than a year ahead of the clock"
        elif event.parts is not None and event.time > present + DAY:
            why = f"an event is dated {instants.iso(event.time)}, more than a day ahead of the clock"
        elif event.parts is not None and newest < event.time and abs(event.time - now) > DAY:
            why = f"an event is dated {instants.iso(event.time)}, more than a year after all others"
        if why:
            raise OutfoldError(f"{why}. Correct it.")

    def write(self, changes: Sequence[Change]) -> None:
        """Some thousands at a time, each of which a reader sees at once."""
        for start in range(0, len(changes), _EVENTS_AT_A_TIME):
            some = changes[start : start + _EVENTS_AT_A_TIME]
            by_level: dict[Level, list[Move]] = defaultdict(list)
            for change in some:
                for row, moves in change.moves:
                    levels = self.model.tracks.levels(row.parts)
                    if row.counted:  # its values are the sender's, and one that was forgotten must not come back
                        levels = list({level for level, _ in self.find(NODES, self.model.tracks.roots(levels))})
                    for level in levels:
                        by_level[level] += moves
            times = sorted(change.event.time for change in some if change.is_new)
            self.progress = self.progress.after(times, self.model.setup)
            self.put(self.forest.add(by_level), {change.event_id: change.event for change in some})

    def _sweep(self, scans: int) -> None:
        """Drops a little of what no cut from the horizon on can need, so that no one write has to look at it all."""
        cursors, horizon = list(self.progress.cursors), self.progress.horizon
        if max(cursors) == SWEPT:
            return
        nodes, events = scanned = Items(), Items()
        for table in TABLES * scans:
            if cursors[table] != SWEPT:
                cursor, items = self.store.scan(self.model.tracks, table, cursors[table])
                cursors[table] = cursor or SWEPT
                scanned[table].update(items)
        self.progress, kept_from = self.progress._replace(cursors=cursors), self.model.moves.kept_from(horizon)
        expired = [event_id for event_id, event in events.items() if event.time < kept_from]
        self.put(self.forest.swept(nodes, horizon), dict.fromkeys(expired))

    def forget(self, texts: Mapping[str, Collection[str | None]]) -> int:
        """An event keeps its id, so that it still counts once in the levels that remain."""
        changed_events, keys = {}, []
        for events in self.scan(EVENTS):
            for event_id, event in events.items():
                if (without := self._without(event, texts)) != event:
                    changed_events[event_id] = without
        for nodes in self.scan(NODES):
            for key in nodes:
                grouping, level = key[0]
                parts = parts_of(self.model.tracks.groupings[grouping], level)
                if any(text in texts.get(column, ()) for column, text in parts.items()):
                    keys.append(key)
        self.put(dict.fromkeys(keys), changed_events)
        return len({key[0] for key in keys})

    def _without(self, event: Event, texts: Mapping[str, Collection[str | None]]) -> Event:
        removals = tuple(self._without(removal, texts) for removal in event.removals)
        event = event._replace(removals=removals, as_sent=event.as_sent and self._without(event.as_sent, texts))
        if event.parts is None:
            return event
        parts, columns = list(event.parts), self.model.setup.header.plan.level_columns
        for index, text in enumerate(self.model.tracks.texts(event.parts)):
            unwanted = texts.get(columns[index], ())
            if isinstance(text, list):
                parts[index] = [FORGOTTEN if item in unwanted else item for item in text]
            elif text in unwanted:
                parts[index] = FORGOTTEN
        return event._replace(parts=parts)
