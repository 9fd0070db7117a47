"""Migrating live rates from the layout that release 0.2 wrote to Redis.

There `sums` was a sorted set of pages. A page had a level and a track, and then cuts of seven bytes, each with its
total. Real numbers had fewer bits, those under a half life were doubles, and every window had a track of its own.
"""

import struct
from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO
from itertools import groupby, islice
from operator import itemgetter
from uuid import uuid4

from outfold.live import scripts
from outfold.live.amounts import Amount, Exact, Faded, Kind, Outermost
from outfold.live.events import OBSERVED, Event
from outfold.live.redis_store import RedisStore, parsed_level
from outfold.live.series import Key, Node
from outfold.live.setups import FIRST_CUT, LAYOUT, Progress
from outfold.live.stores import EVENTS
from outfold.live.writing import Model, Writer

_REAL = 320, 128  # the bits of a real number, and those of its fraction
_SERIES_AT_A_TIME = 1_000


def migrate(store: RedisStore) -> None:
    """It is built under other keys, as a rebase is, so one that is cut short loses nothing."""
    with store.turn() as (_, held_progress):
        held = store.read_setup()
        if held.layout == LAYOUT:  # another process was first
            return
        setup = replace(held, generation=uuid4().hex, layout=LAYOUT, is_migrated=True, kept_from=held.start)
        model, progress = Model.of(setup), Progress(held_progress.horizon, held_progress.newest)
        with store.draft(setup, progress) as draft:
            writer, series = Writer(draft, model, progress), _read_series(store, model)
            while some := list(islice(series, _SERIES_AT_A_TIME)):
                nodes: dict[Key, Node] = {}
                for key, root in some:
                    nodes |= writer.forest.planted(key, root)
                writer.put(nodes, {})
            for events in Writer(store, model, progress).scan(EVENTS):
                writer.put({}, {event_id: _migrated(event, model) for event_id, event in events.items()})
            store.adopt(draft)


def _migrated(event: Event, model: Model) -> Event:
    """A relabelled event had an origin of its own, and an id that never left a window had no time."""
    time = event.time or model.setup.header.latest or 0
    return event._replace(time=time, origin=min(event.origin, OBSERVED))


def _read_series(store: RedisStore, model: Model) -> Iterator[tuple[Key, Node]]:
    for key, pages in groupby(_read_pages(store), itemgetter(0)):
        entries, root = BytesIO(b"".join(entries for _, entries in pages)), Node([], [])
        while cut := entries.read(7):
            root.cuts.append(int.from_bytes(cut, "big") + FIRST_CUT)
            root.totals.append(_read_amount(entries, model.tracks.kinds[key[1]]))
        yield key, root


def _read_pages(store: RedisStore) -> Iterator[tuple[Key, bytes]]:
    pages = [b""]
    while pages := store.run_in_turn(scripts.SCAN_FIRST_LAYOUT, pages[-1]):
        for level, rest in map(parsed_level, pages):
            yield (level, int.from_bytes(rest[:2], "big")), rest[2:]


def _read_amount(entries: BytesIO, kind: Kind) -> Amount:
    if isinstance(kind, Faded):
        moment, *measures = struct.unpack(f"<q{len(kind.names)}d", entries.read(8 + 8 * len(kind.names)))
        return kind.of(measures, moment)
    if isinstance(kind, Outermost):
        (count,) = entries.read(1)
        slots = range(kind.read + kind.spare * kind.may_be_put_off)
        pairs = [(*struct.unpack("<q", entries.read(8)), _read_amount(entries, kind.exact)) for _ in slots]
        return kind.add(pairs[:count], kind.zero)  # which drops the spare times that it no longer keeps
    assert isinstance(kind, Exact)
    earlier = Exact(kind.names, kind.counts, *_REAL)
    fields = earlier.fields(earlier.from_bytes(entries.read(earlier.width)))
    return kind.packed(
        field << (new - old) for field, new, old in zip(fields, kind.fractions, earlier.fractions, strict=True)
    )
