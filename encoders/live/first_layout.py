"""Migrating live rates from the layout that release 0.2 wrote to Redis.

There `sums` was a sorted set of pages. A page had a level and a track, and then cuts of seven bytes, each with its
total. Real numbers had fewer bits, those under a half life were doubles, and every window had a track of its own.
"""

import struct
from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO
from itertools import groupby
from operator import itemgetter, lshift, sub
from uuid import uuid4

from outfold.live import scripts
from outfold.live.amounts import Amount, Exact, Faded, Kind, Outermost
from outfold.live.events import OBSERVED
from outfold.live.redis_store import RedisStore, parsed_level
from outfold.live.series import Key, Node
from outfold.live.setups import FIRST_CUT, LAYOUT, Progress
from outfold.live.stores import EVENTS, batched
from outfold.live.writing import Model, Writer

_REAL = 320, 128  # the bits of a real number, and those of its fraction
_AT_A_TIME = 1_000


def migrate(store: RedisStore) -> None:
    """It is built under other keys, as a rebase is, so one that is cut short loses nothing."""
    with store.turn() as (_, held_progress):
        held = store.read_setup()
        if held.layout == LAYOUT:  # another process was first
            return
        setup = replace(held, generation=uuid4().hex, layout=LAYOUT, is_migrated=True, kept_from=held.start)
        model, progress = Model(setup), Progress(*held_progress[:2])
        with store.draft(setup, progress) as draft:
            writer = Writer(draft, model, progress)
            for series in batched(_read_series(store, model), _AT_A_TIME):
                nodes = dict(series)
                writer.forest.fit(list(nodes), nodes, {})
                writer.put(nodes, {})
            for some in batched(Writer(store, model, progress).scan(EVENTS), _AT_A_TIME):
                events = {}
                for event_id, event in some:
                    # A relabelled event had an origin of its own, and an id that never left a window had no time.
                    time = event.time or held.header.latest or 0
                    events[event_id] = event._replace(time=time, origin=min(event.origin, OBSERVED))
                writer.put({}, events)
            store.adopt(draft)


def _read_series(store: RedisStore, model: Model) -> Iterator[tuple[Key, Node]]:
    # A label that could be put off had spare times.
    sources = [tally.source for tally in model.header.plan.tallies]
    spared = [track for track, source in enumerate(sources) if source.label_time and source.provisional is None]
    for (level, track), pages in groupby(_read_pages(store), itemgetter(0)):
        entries, root = BytesIO(b"".join(entries for _, entries in pages)), Node([], [])
        while cut := entries.read(7):
            root.cuts.append(int.from_bytes(cut, "big") + FIRST_CUT)
            root.totals.append(_read_amount(entries, model.tracks.kinds[track], track in spared))
        yield (level, track), root


def _read_pages(store: RedisStore) -> Iterator[tuple[Key, bytes]]:
    pages = [b""]
    while pages := store.run_in_turn(scripts.SCAN_FIRST_LAYOUT, pages[-1]):
        for level, rest in map(parsed_level, pages):
            yield (level, int.from_bytes(rest[:2], "big")), rest[2:]


def _read_amount(entries: BytesIO, kind: Kind, has_spares: bool = False) -> Amount:
    if isinstance(kind, Faded):
        layout = struct.Struct(f"<q{len(kind.exact.names)}d")
        moment, *measures = layout.unpack(entries.read(layout.size))
        return kind.of(measures, moment)
    if isinstance(kind, Outermost):
        count, slots = ord(entries.read(1)), range(kind.read + kind.spare * has_spares)
        pairs = [(*struct.unpack("<q", entries.read(8)), _read_amount(entries, kind.exact)) for _ in slots]
        return kind.add(pairs[:count], kind.zero)  # which drops the spare times that it no longer keeps
    earlier = Exact(kind.names, kind.counts, *_REAL)
    fields = earlier.fields(earlier.from_bytes(entries.read(earlier.width)))
    return kind.packed(map(lshift, fields, map(sub, kind.fractions, earlier.fractions)))
