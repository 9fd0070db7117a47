"""Loading a version's state into an empty store.

A row that the state knows by its id becomes an event, so that it counts once and a late label finds it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from outfold.aggregates.measures import measure_names
from outfold.core.instants import duration
from outfold.guards import refusals
from outfold.live.amounts import Exact
from outfold.live.events import FORGOTTEN, OF_VERSION, Event, Label, id_of
from outfold.live.series import Move, Moved
from outfold.live.setups import FIRST_CUT, Setup
from outfold.live.stores import Items, batched
from outfold.live.tracks import parts_of
from outfold.live.writing import Change, Writer
from outfold.local.ledger import IS_SPAN, IS_WHOLE_TABLE, is_value
from outfold.local.state import State
from outfold.serving import entries
from outfold.serving.entries import LABEL, OPEN_ROW, SPAN
from outfold.serving.header import Header
from outfold.spec.plan import Tally
from outfold.spec.sources import Source, pending_of

Entry = Mapping[str, Any]  # in the rate table's columns, with its times in microseconds

_AT_A_TIME = 10_000


def load(state: State, writer: Writer) -> None:
    header = writer.setup.header
    moves: Moved = defaultdict(list)
    open_rows: dict[str, _OpenRow] = defaultdict(_OpenRow)
    for tally in header.plan.tallies:
        ledger = state.ledgers[tally.index]
        table = ledger.table if header.cut is None else ledger.entries(header.cut)
        is_open = pc.field("row_id").isin(table.filter(is_value("entry", OPEN_ROW))["row_id"].unique())
        for grouping, (feature, depth) in zip([*tally.groupings, ()], entries.homes(tally), strict=True):
            index = writer.tracks.groupings.index(grouping)
            of_grouping = table.filter(is_value("feature", feature) & is_value("depth", depth))
            for span, its_moves in _moves_of(of_grouping.filter(IS_SPAN & ~is_open), tally, index, writer):
                moves[index, span.get("level") if grouping else ""] += its_moves
            # An open row's moves are made from its event, so that a correction takes out exactly what went in.
            for entry in _entries_in(of_grouping.filter(is_open & (IS_WHOLE_TABLE | ~IS_SPAN))):
                row = open_rows[entry["row_id"]]
                if not grouping:
                    row.entries[entry["entry"], tally.source].append(entry)
                for column, text in parts_of(grouping, entry.get("level")).items():
                    row.texts[column][text] = None

    ids = Items()
    no_labels: Any = [None] * len(writer.setup.measured)
    for entry in _entries_in(state.ids):
        event_id, reach = entry["id_hash"].to_bytes(8, "big", signed=True), writer.moves.reach
        counted = entry["sources"] | (ids[event_id].counted if event_id in ids else 0)
        latest = entry["visible_until"] - reach if reach else header.latest or 0
        ids[event_id] = Event(latest, None, no_labels, origin=OF_VERSION, counted=counted)

    for piece in batched(moves.items(), _AT_A_TIME):
        writer.put(writer.forest.add(dict(piece)), {})
    for piece in batched(ids.items(), _AT_A_TIME):
        writer.put({}, dict(piece))
    events = ((id_of(row_id), row.event(writer.setup)) for row_id, row in open_rows.items())
    writer.write(Change(event_id, event, writer.moves_between(None, event)) for event_id, event in events)


def _entries_in(table: pa.Table) -> Iterator[Entry]:
    filled = [name for name in table.column_names if table[name].null_count < len(table)]  # nulls are slow to read
    for batch in table.select(filled).to_batches(_AT_A_TIME) if filled else ():
        yield from batch.to_pylist()


def _moves_of(spans: pa.Table, tally: Tally, grouping: int, writer: Writer) -> Iterator[tuple[Entry, list[Move]]]:
    tracks, first_cut, horizon, own = writer.tracks, writer.moves.first_cut, writer.progress.horizon, tally.index
    classes, kind, window = writer.setup.header.classes(tally.source), tracks.kinds[own], tracks.looks_back[own]
    alike = [other.index for other in tracks.tallies[grouping] if other.source == tally.source]
    # Of the windows that look back, the longest has every row that the others have.
    if window and own != max(alike, key=tracks.looks_back.__getitem__):
        return

    names = measure_names(tally, classes)
    for span in _entries_in(spans):
        # The counts stand on the row of every class, so they are taken from the first alone.
        index = classes.index(span["class"]) if classes else 0
        stored = {f"sum{index}": span.get("sum"), f"squares{index}": span.get("squares")}
        if index == 0:
            stored |= span
        amount = kind.of([stored.get(name) or 0.0 for name in names], span.get("moment") or 0)
        until = span.get("visible_until")
        if window:
            shared = tracks.shared[tally.source]
            begins = first_cut(span["visible_until"] - window, horizon - tracks.depths[shared])
            moves = [(begins, amount, shared)]
            for other in alike:  # one with a track of its own has the span there, and must not count it twice
                if isinstance(tracks.kinds[other], Exact) and not tracks.looks_back[other]:
                    moves.append((max(begins, horizon), -amount, other))
        else:
            moves = [(first_cut(_after(span, FIRST_CUT), horizon), amount, own)]
            if until is not None:
                moves.append((first_cut(until, horizon), kind.negated(amount), own))
        yield span, moves


def _after(span: Entry, long_ago: int) -> int:
    after = span.get("visible_after")
    return long_ago if after is None else after


class _OpenRow:
    """Its entries have its levels, its time, its weight and its labels."""

    def __init__(self) -> None:
        self.entries: Items = defaultdict(list)  # those of the whole table, by their kind and their source
        self.texts: Items = defaultdict(dict)  # of each column, once each

    def event(self, setup: Setup) -> Event:
        plan, parts, labels, trials = setup.header.plan, [], list[Any](), []
        for column in plan.level_columns:
            texts = list(self.texts[column])
            parts.append(texts if column in plan.lists else texts[0] if texts else FORGOTTEN)
        rows = {source: entry for (kind, source), (entry, *_) in self.entries.items() if kind == OPEN_ROW}
        time = next(iter(rows.values()))["time"]
        weight = next((rows[source]["weight"] for source in plan.targets if source in rows), 1.0)
        for source in setup.measured:
            row = rows.get(source, {})
            labels.append((row.get("sum"), None) if source.value else self._label(source, setup.header, time, weight))
            # A target whose windows the row has left has lost its trials, and any number will do for it.
            trials.append(row.get("trials", refusals.MOST_TRIALS) if source.trials else None)
        has_trials = any(source.trials for source in plan.targets)
        return Event(time, parts, labels, weight, tuple(trials) if has_trials else (), OF_VERSION)

    def _label(self, source: Source, header: Header, time: int, weight: float) -> Label | None:
        classes, pending = header.classes(source), pending_of(source)
        if labels := self.entries[LABEL, source]:
            entry = labels[0]
            return classes[round(entry["sum"])] if classes else entry["sum"], entry.get("moment")
        # Release 0.2 kept a label only in its spans.
        if spans := self.entries[SPAN, source]:
            # The label's own span follows a provisional one, and its class has the highest sum.
            span = max(spans, key=lambda span: (_after(span, time), span["sum"]))
            value, known = span["sum"] / (weight if source.weight else 1), _after(span, time)
            if source.task != "regression":
                value = span["class"] if classes else float(round(value))
        elif weight or pending not in header.plan.sources:
            return None
        else:  # With no weight its value counts for nothing, but the row was pending until it came.
            ends = [span.get("visible_until") for span in self.entries[SPAN, pending]]
            window = duration(header.plan.farthest(pending).horizon.window)
            if None in ends or (window and time + window in ends):
                return None
            value, known = classes[0] if classes else 0.0, max(ends, default=time)
        arrived = known if known > time + duration(source.delay) else time
        return value, arrived if source.label_time else None
