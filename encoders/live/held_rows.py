"""The rows that a version's state knows by id, as events: so that none counts twice, and a late label finds its row."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from outfold.core.instants import duration
from outfold.guards import refusals
from outfold.live.events import FORGOTTEN, OF_VERSION, Event, Label, Part, id_of
from outfold.live.series import Level
from outfold.live.writing import Model
from outfold.spec.sources import Source, pending_of

Entry = Mapping[str, Any]
Homes = Mapping[tuple[int, str | None, int | None], int]  # a grouping, by the tally, feature and depth that store it


def homes(model: Model) -> Homes:
    found: dict[tuple[int, str | None, int | None], int] = {}
    for tally in model.setup.header.plan.tallies:
        found[tally.index, None, None] = 0
        for grouping in tally.groupings:
            first = next(tier for tier in tally.tiers if tier.columns == grouping)
            found[tally.index, first.feature, first.depth] = model.tracks.groupings.index(grouping)
    return found


def level_of(entry: Entry, homes: Homes) -> Level | None:
    """None on a tier that repeats an earlier one."""
    grouping = homes.get((entry["tally"], entry.get("feature"), entry.get("depth")))
    return None if grouping is None else (grouping, entry.get("level") if grouping else "")


def closed(event: Event) -> Event:
    """A row of a version without a cut, of which it is enough to know that it has been counted."""
    counted = sum(1 << at for at, label in enumerate(event.labels) if label and event.weight)
    return Event(0, None, [None] * len(event.labels), origin=OF_VERSION, counted=counted)


def of_entries(entries: Iterable[Entry], model: Model) -> dict[bytes, Event]:
    plan, events = model.setup.header.plan, dict[bytes, Event]()
    open_rows: dict[str, list[Entry]] = defaultdict(list)
    spans: dict[tuple[str, Source], list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry["entry"] == "id":
            event_id = entry["id_hash"].to_bytes(8, "big", signed=True)
            counted = entry["sources"] | (events[event_id].counted if event_id in events else 0)
            time = entry.get("visible_until", 0) or 0
            latest = time - (model.moves.reach or 0)
            events[event_id] = Event(latest, None, [None] * len(plan.targets), origin=OF_VERSION, counted=counted)
        elif entry["entry"] == "row":
            open_rows[entry["row_id"]].append(entry)
        elif entry.get("row_id") is not None and entry.get("feature") is None:
            spans[entry["row_id"], plan.tallies[entry["tally"]].source].append(entry)

    restoring = _Restoring(model, spans)
    for row_id, of_row in open_rows.items():
        events[id_of(row_id)] = restoring.event(row_id, of_row)
    return events


class _Restoring:
    """An open row has its levels, its time and its weight. Its labels are read back from its spans."""

    def __init__(self, model: Model, spans: Mapping[tuple[str, Source], Sequence[Entry]]) -> None:
        self._header, self._plan, self._tracks = model.setup.header, model.setup.header.plan, model.tracks
        self._spans, self._homes = spans, homes(model)
        self._farthest = {source: self._plan.farthest(source) for source in self._plan.sources}

    def event(self, row_id: str, entries: Sequence[Entry]) -> Event:
        plan, time = self._plan, entries[0]["time"]
        parts: dict[str, Part] = dict.fromkeys(plan.level_columns, FORGOTTEN)
        weight, trials = 1.0, dict[Source, float | None]()
        for entry in entries:
            source = plan.tallies[entry["tally"]].source
            if source.target:
                weight, trials[source] = entry["weight"], entry.get("trials")
            level = level_of(entry, self._homes)
            for column, text in self._tracks.parts_of(level).items() if level else ():
                parts[column] = [*{*(parts[column] or ()), text}] if column in plan.lists else text

        labels = [self._label(row_id, source, time, weight) for source in plan.targets]
        # A target whose windows the row has left has lost its trials, and any number will do for it.
        any_number = {source: refusals.MOST_TRIALS for source in plan.targets if source.trials}
        by_target = [(any_number | trials).get(source) for source in plan.targets] if any_number else ()
        return Event(time, [*parts.values()], labels, weight, by_target, OF_VERSION)

    def _label(self, row_id: str, source: Source, time: int, weight: float) -> Label | None:
        spans = self._spans.get((row_id, source))
        classes = self._header.classes(source)
        if not spans:
            return None if weight else self._weightless_label(row_id, source, time)

        def begins(span: Entry) -> int:
            return time if span.get("visible_after") is None else span["visible_after"]

        span = max(spans, key=lambda each: (begins(each), each["sum"]))  # the label's own follows a provisional one
        if classes:
            value = span["class"]
        else:
            value = span["sum"] / weight if source.task == "regression" else float(round(span["sum"] / weight))
        arrived = begins(span) if begins(span) > time + duration(source.delay) else time
        return value, arrived if source.label_time else None

    def _weightless_label(self, row_id: str, source: Source, time: int) -> Label | None:
        """Its value counts for nothing, but whether it has come decides whether the row is pending."""
        tally = self._farthest.get(pending_of(source))
        if tally is None:
            return None
        spans = [span for span in self._spans.get((row_id, tally.source), ()) if span["tally"] == tally.index]
        ends = spans[0].get("visible_until") if spans else time
        if ends is None or (tally.horizon.window and ends == time + duration(tally.horizon.window)):
            return None
        return (self._header.classes(source) or [0.0])[0], ends if source.label_time else None
