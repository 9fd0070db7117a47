"""Loading a version's state into an empty store.

A row that the state knows by its id becomes an event, so that it counts once and a late label finds it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from outfold.aggregates.measures import measure_names
from outfold.core.instants import duration
from outfold.guards import refusals
from outfold.live.events import FORGOTTEN, OF_VERSION, Event, Label, Part, id_of
from outfold.live.series import Move
from outfold.live.setups import FIRST_CUT, Setup
from outfold.live.tracks import Level, parts_of
from outfold.live.writing import Change, Writer
from outfold.local.ledger import IS_SPAN, IS_WHOLE_TABLE, is_value
from outfold.local.state import State
from outfold.serving import entries
from outfold.serving.header import Header
from outfold.spec.plan import Grouping, Tally
from outfold.spec.sources import Source, pending_of

Entry = Mapping[str, Any]  # in the rate table's columns, with its times in microseconds

_LEVELS_AT_A_TIME = 10_000


def load(state: State, writer: Writer) -> None:
    model = writer.model
    header = model.setup.header
    moves: dict[Level, list[Move]] = defaultdict(list)
    open_rows: dict[str, _OpenRow] = defaultdict(_OpenRow)
    for tally in header.plan.tallies:
        ledger = state.ledgers[tally.index]
        table = ledger.table if header.cut is None else ledger.entries(header.cut)
        is_open = pc.field("row_id").isin(table.filter(is_value("entry", entries.OPEN_ROW))["row_id"].unique())
        for grouping, home in zip([*tally.groupings, ()], entries.homes(tally), strict=True):
            index = model.tracks.groupings.index(grouping)
            of_grouping = table.filter(is_value("feature", home[0]) & is_value("depth", home[1]))
            no_level = None if grouping else ""
            for span, its_moves in _moves_of(of_grouping.filter(IS_SPAN & ~is_open), tally, grouping, writer):
                moves[index, span.get("level", no_level)] += its_moves
            # An open row's moves are made from its event, so that a correction takes out exactly what went in.
            for entry in _entries_in(of_grouping.filter(is_open & (IS_WHOLE_TABLE | ~IS_SPAN))):
                open_rows[entry["row_id"]].add(entry, tally, parts_of(grouping, entry.get("level")))

    ids: dict[bytes, Event] = {}
    no_labels = [None] * len(model.setup.measured)
    for entry in state.ids.to_pylist():
        event_id = entry["id_hash"].to_bytes(8, "big", signed=True)
        counted = entry["sources"] | (ids[event_id].counted if event_id in ids else 0)
        latest = entry["visible_until"] - reach if (reach := model.moves.reach) else header.latest or 0
        ids[event_id] = Event(latest, None, no_labels, origin=OF_VERSION, counted=counted)

    for piece in _in_pieces(moves):
        writer.put(writer.forest.add(piece), {})
    for piece in _in_pieces(ids):
        writer.put({}, piece)
    for piece in _in_pieces(open_rows):
        events = {id_of(row_id): row.event(model.setup) for row_id, row in piece.items()}
        writer.write([Change(key, event, writer.moves_between(None, event)) for key, event in events.items()])


def _entries_in(table: pa.Table) -> Iterator[Entry]:
    filled = [name for name in table.column_names if table[name].null_count < len(table)]  # nulls are slow to read
    for batch in table.select(filled).to_batches(_LEVELS_AT_A_TIME) if filled else ():
        yield from batch.to_pylist()


def _moves_of(spans: pa.Table, tally: Tally, grouping: Grouping, writer: Writer) -> Iterator[tuple[Entry, list[Move]]]:
    setup, _, tracks, moves, _ = writer.model
    classes, kind, horizon = setup.header.classes(tally.source), tracks.kinds[tally.index], writer.progress.horizon
    shared, window = tracks.shared.get(tally.source, -1), tracks.looks_back.get(tally.index)
    sharing = [other.index for other in tracks.tallies_in(grouping) if (shared, 0) in tracks.terms(other)]
    # Of the windows that look back, the longest has every row that the others have.
    if window and tally.index != max(sharing, key=lambda index: tracks.looks_back.get(index, 0), default=None):
        return

    names = measure_names(tally, classes)
    for span in _entries_in(spans):
        # The counts stand on the row of every class, so they are taken from the first alone.
        index = classes.index(span["class"]) if classes else 0
        stored = {f"sum{index}": span.get("sum"), f"squares{index}": span.get("squares")}
        if index == 0:
            stored |= {"n": span.get("n"), "rows": span.get("rows")}
        amount = kind.of([stored.get(name) or 0.0 for name in names], span.get("moment") or 0)
        until = span.get("visible_until")
        if window:  # a tally with a track of its own has the span there, and must not count it twice
            begins = moves.first_cut(span["visible_until"] - window, horizon - tracks.depths[shared])
            taken_back = [(max(begins, horizon), -amount, own) for own in sharing if own not in tracks.looks_back]
            yield span, [(begins, amount, shared), *taken_back]
        else:
            leaves = [] if until is None else [(moves.first_cut(until, horizon), kind.negated(amount), tally.index)]
            yield span, [(moves.first_cut(_after(span, FIRST_CUT), horizon), amount, tally.index), *leaves]


def _after(span: Entry, long_ago: int) -> int:
    after = span.get("visible_after")
    return long_ago if after is None else after


def _in_pieces(mapping: Mapping[Any, Any]) -> Iterator[dict[Any, Any]]:
    items = iter(mapping.items())
    while piece := dict(islice(items, _LEVELS_AT_A_TIME)):
        yield piece


@dataclass
class _OpenRow:
    """Its entries have its levels, its time, its weight and its labels."""

    time: int = 0
    weight: float = 1.0
    trials: dict[Source, float | None] = field(default_factory=dict)
    texts: dict[str, dict[str | None, None]] = field(default_factory=dict)  # of each column, once each
    labels: dict[Source, Entry] = field(default_factory=dict)
    spans: dict[Source, list[Entry]] = field(default_factory=dict)

    def add(self, entry: Entry, tally: Tally, parts: Mapping[str, str | None]) -> None:
        if entry["entry"] == entries.LABEL:
            self.labels[tally.source] = entry
            return
        if entry["entry"] == entries.SPAN:
            self.spans.setdefault(tally.source, []).append(entry)
            return
        self.time = entry["time"]
        if tally.source.target:
            self.weight, self.trials[tally.source] = entry["weight"], entry.get("trials")
        for column, text in parts.items():
            self.texts.setdefault(column, {})[text] = None

    def event(self, setup: Setup) -> Event:
        plan, parts = setup.header.plan, list[Part]()
        for column in plan.level_columns:
            texts = list(self.texts.get(column, ()))
            parts.append(texts if column in plan.lists else texts[0] if texts else FORGOTTEN)
        labels = [self._label(source, setup.header) for source in setup.measured]
        # A target whose windows the row has left has lost its trials, and any number will do for it.
        any_number = {source: refusals.MOST_TRIALS for source in plan.targets if source.trials}
        trials = tuple(map((any_number | self.trials).get, setup.measured)) if any_number else ()
        return Event(self.time, parts, labels, self.weight, trials, OF_VERSION)

    def _label(self, source: Source, header: Header) -> Label | None:
        classes = header.classes(source)
        if entry := self.labels.get(source):
            return classes[round(entry["sum"])] if classes else entry["sum"], entry.get("moment")
        # A value is read back from its spans, and so is a label of release 0.2.
        if source in self.spans:
            # The label's own span follows a provisional one, and its class has the highest sum.
            span = max(self.spans[source], key=lambda span: (_after(span, self.time), span["sum"]))
            value, known = span["sum"] / (self.weight if source.weight else 1), _after(span, self.time)
            if source.task != "regression":
                value = span["class"] if classes else float(round(value))
        elif self.weight or pending_of(source) not in header.plan.sources:
            return None
        else:  # With no weight its value counts for nothing, but the row was pending until it came.
            ends: list[Any] = [span.get("visible_until") for span in self.spans.get(pending_of(source), ())]
            window = duration(header.plan.farthest(pending_of(source)).horizon.window)
            if None in ends or (window and self.time + window in ends):
                return None
            value, known = (classes or [0.0])[0], max(ends, default=self.time)
        arrived = known if known > self.time + duration(source.delay) else self.time
        return value, arrived if source.label_time else None
