"""Adding events to a store, and taking out of it what has expired or is to be forgotten. All within one turn."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from outfold.core import instants
from outfold.core.changing_rows import precedence
from outfold.core.errors import OutfoldError
from outfold.core.instants import DAY
from outfold.live import merging
from outfold.live.encoding import Encoder
from outfold.live.events import DELETED, FORGOTTEN, REPLACED, Event, Reader, Row
from outfold.live.moves import Moves
from outfold.live.series import Forest, Move, Moved
from outfold.live.setups import FIRST_CUT, LAST_CUT, SWEPT, Progress, Setup
from outfold.live.stores import EVENTS, IN_A_SCAN, NODES, TABLES, Items, Store, batched
from outfold.live.tracks import Tracks, parts_of

OnRefusal = Callable[[OutfoldError], object]
RowMoves = list[tuple[Event, list[Move]]]  # each with the row whose levels they are for
Unwanted = Mapping[str, Collection[str | None]]  # the texts of each level column, in their order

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
    moves: RowMoves
    is_new: bool = False  # a row that the sums did not hold


class Model:
    """All that is worked out once for a setup."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.header, self.reader = setup, setup.header, Reader(setup)
        self.tracks = tracks = Tracks(setup)
        self.moves, self.encoder = Moves(setup, tracks), Encoder(setup.header, tracks)


class Writer:
    def __init__(self, store: Store, model: Model, progress: Progress) -> None:
        self.store, self.model, self.progress = store, model, progress
        self.setup, self.tracks, self.moves = model.setup, model.tracks, model.moves
        self.forest = Forest(partial(store.find, model.tracks, NODES), model.tracks, store.node_bytes)

    def scan(self, table: int) -> Iterator[Any]:
        """Each key with its item."""
        cursor = None
        while cursor != 0:
            cursor, items = self.store.scan(self.tracks, table, cursor or 0)
            yield from items.items()

    def put(self, nodes: Items, events: Items) -> None:
        self.store.write(self.tracks, nodes, events, self.progress)

    def observe(self, rows: Iterable[Row], on_refusal: OnRefusal) -> Observed:
        """In the order given. Every row is checked before any is written."""
        now, messages = instants.now(), []
        for row in rows:
            try:
                messages.append(self.model.reader.event(row, now))
            except OutfoldError as refusal:
                on_refusal(refusal)
        horizon, newest, *_ = self.progress
        for time in sorted(event.time for _, event in messages if event.counting):
            if newest < time <= newest + _YEAR:  # so this is as far as the rows reach with no pause of over a year
                newest = time

        standing, changes = self.store.find(self.tracks, EVENTS, dict(messages)), []
        added = relabelled = waiting = ignored = 0
        for event_id, sent in messages:
            held = standing.get(event_id)
            try:
                _refuse_far_ahead(sent, self.setup.header.cut, now, newest)
                change = self.change(event_id, held, sent)
            except OutfoldError as refusal:
                on_refusal(refusal)
                continue
            if held and sent.origin == DELETED != held.origin and held.changed_at == sent.changed_at != 0:
                # A stream has split a commit, and sent the row that it added before the one that it removed.
                change = self.followed_by(change, held._replace(origin=REPLACED))
            _, event, moves, is_new = change
            is_released = held and held.counted and not event.counted  # even if it has expired, its correction follows
            is_kept = moves or is_released or not (event is held or self.moves.has_expired(event, horizon))
            if is_kept:
                changes.append(change)
                standing[event_id] = event
            if is_kept and is_new:
                added += 1
            elif moves:
                relabelled += 1
            elif is_kept and event.is_waiting:
                waiting += 1
            else:
                ignored += 1
        self.write(changes)
        self._sweep(len(changes) * _SWEPT_FOR_AN_EVENT // IN_A_SCAN + 1)
        return Observed(added, relabelled, waiting, ignored)

    def change(self, event_id: bytes, held: Event | None, sent: Event) -> Change:
        may_still_count = held is None and sent.origin == DELETED and self.moves.reach is None
        if may_still_count and sent.time < self.moves.kept_from(self.progress.horizon):  # though it was swept away
            raise OutfoldError(f"a row that has left every window cannot leave `since_first` too. {merging.REFIT}")
        event, lost, gained = merging.merge(held, sent, self.setup)
        try:
            return Change(event_id, event, self.moves_between(lost, gained), bool(gained and not lost))
        except OutfoldError:
            if not (held and held.is_waiting and any(held.labels)):
                raise
            # A bad label that came first must not keep its row out.
            return self.change(event_id, held._replace(labels=[None] * len(held.labels)), sent)

    def followed_by(self, first: Change, sent: Event) -> Change:
        event_id, held, moves, _ = first
        _, event, more_moves, _ = self.change(event_id, held, sent)
        return Change(event_id, event, moves + more_moves)

    def moves_between(self, lost: Event | None, gained: Event | None) -> RowMoves:
        """What turns the sums that hold one row into those that hold another."""
        levels = self.tracks.levels
        if lost and gained and {*levels(lost.parts)} != {*levels(gained.parts)}:
            return self.moves_between(lost, None) + self.moves_between(None, gained)
        row, moves = gained or lost, self.moves.between(lost, gained, self.progress.horizon)
        return [(row, moves)] if row and moves else []

    def write(self, changes: Iterable[Change]) -> None:
        """Some thousands at a time, each of which a reader sees at once."""
        for some in batched(changes, _EVENTS_AT_A_TIME):
            by_level: Moved = defaultdict(list)
            events, times = {}, []
            for event_id, event, row_moves, is_new in some:
                events[event_id] = event
                if is_new:
                    times.append(event.time)
                for row, moves in row_moves:
                    levels = self.tracks.levels(row.parts)
                    if row.counted:  # its values are the sender's, and one that was forgotten must not come back
                        levels = list({level for level, _ in self.forest.find(self.tracks.roots(levels))})
                    for level in levels:
                        by_level[level] += moves
            self.progress = self.progress.after(sorted(times), self.setup)
            self.put(self.forest.add(by_level), events)

    def _sweep(self, scans: int) -> None:
        """Drops a little of what no cut from the horizon on can need, so that no one write has to look at it all."""
        horizon, newest, (*cursors,), recent = self.progress
        if max(cursors) == SWEPT:
            return
        nodes, events = scanned = Items(), Items()
        for table in TABLES * scans:
            if cursors[table] != SWEPT:
                cursor, items = self.store.scan(self.tracks, table, cursors[table])
                cursors[table] = cursor or SWEPT
                scanned[table].update(items)
        self.progress, kept_from = Progress(horizon, newest, cursors, recent), self.moves.kept_from(horizon)
        expired = {event_id: None for event_id, event in events.items() if event.time < kept_from}
        self.put(self.forest.swept(nodes, horizon), expired)

    def forget(self, unwanted: Unwanted) -> int:
        """An event keeps its id, so that it still counts once in the levels that remain."""
        events, nodes = {}, Items()
        for event_id, event in self.scan(EVENTS):
            if (without := self._without(event, unwanted)) != event:
                events[event_id] = without
        for key, _ in self.scan(NODES):
            grouping, level = key[0]
            parts = parts_of(self.tracks.groupings[grouping], level)
            if any(text in unwanted[column] for column, text in parts.items()):
                nodes[key] = None
        self.put(nodes, events)
        return len({key[0] for key in nodes})

    def _without(self, event: Event, unwanted: Unwanted) -> Event:
        removals = tuple(self._without(removal, unwanted) for removal in event.removals)
        event = event._replace(removals=removals, as_sent=event.as_sent and self._without(event.as_sent, unwanted))
        if event.parts is None:
            return event
        parts = list[Any]()
        for part, text, texts in zip(event.parts, self.tracks.texts(event.parts), unwanted.values(), strict=True):
            if isinstance(text, list):
                parts.append([FORGOTTEN if item in texts else item for item in text])
            else:
                parts.append(FORGOTTEN if text in texts else part)
        return event._replace(parts=parts)


def _refuse_far_ahead(event: Event, cut: int | None, now: int, newest: int) -> None:
    """A long pause is no fault if it ends now, since old rates may be put in front of today's events."""
    if cut is None:
        return
    time, present = event.time, max(now, cut)
    if not FIRST_CUT < time < LAST_CUT:
        raise OutfoldError("an event is dated outside the years 1828 to 2111. Correct it.")
    if event.origin == DELETED:
        return
    if max(map(precedence, event.labels), default=0) > present + _YEAR:
        raise OutfoldError("a label time is more than a year ahead of the clock. Correct it.")
    if event.parts is not None and (time > present + DAY or (newest < time and abs(time - now) > DAY)):
        how_far = "a day ahead of the clock" if time > present + DAY else "a year after all others"
        raise OutfoldError(f"an event is dated {instants.iso(time)}, more than {how_far}. Correct it.")
