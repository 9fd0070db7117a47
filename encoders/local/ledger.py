"""A ledger: one tally's part of the state, as a table of its entries.

The table has the stored columns, with each time as microseconds since 1970.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from outfold.aggregates.measures import measures_of
from outfold.aggregates.sums import Sums
from outfold.core.instants import duration
from outfold.local import decay, recency
from outfold.local.arithmetic import NUMPY
from outfold.local.columns import NO_TIME, Coded
from outfold.local.labels import Labels
from outfold.local.levels import Levels
from outfold.local.rows import Rows
from outfold.local.timeline import Timeline
from outfold.serving import arrow_keys, entries
from outfold.serving.entries import LABEL, OPEN_ROW, RELABELLED, REPLACED, SPAN, TIMES
from outfold.serving.levels import KEY, SUMS, stored_sums
from outfold.spec.plan import Tally

COLUMNS = pa.schema(
    KEY
    | dict.fromkeys(["entry", "row_id", "entity"], pa.string())
    | dict.fromkeys([*SUMS, "weight", "trials"], pa.float64())
    | dict.fromkeys(TIMES, pa.int64())
)
_ALIKE = (*KEY, "visible_after", "visible_until", "entity")  # all that tells spans with no id apart
IS_SPAN = pc.field("entry") == SPAN
IS_WHOLE_TABLE = pc.field("feature").is_null()  # in which each row stands once, or once for each class


@dataclass(frozen=True, eq=False)
class Ledger:
    tally: Tally
    table: pa.Table

    @classmethod
    def of_rows(cls, rows: Rows, tally: Tally, cut: int | None, ids: pa.Array | None) -> "Ledger":
        """Each row's entries, once for each level that it is in."""
        of_rows = _whole_table_entries(rows, tally, cut, ids)
        parts = [of_rows]
        # Labels stand in the whole table alone, as does what has expired, which is counted there.
        of_rows = of_rows.filter(_is_unexpired(tally, cut) & (pc.field("entry") != LABEL))
        row = of_rows["row"].to_numpy()
        for grouping, (feature, depth) in zip(tally.groupings, entries.homes(tally), strict=False):
            levels, part, item = rows.levels[grouping], of_rows, row
            if levels.items is not None:
                part = part.take(np.repeat(np.arange(len(row)), levels.items.sizes.take(row)))
                item = levels.items.of_rows(row)
            level = levels.text().take(levels.codes.take(item))
            parts.append(with_columns(part, {"feature": feature, "depth": depth, "level": level}))
        return cls(tally, stacked(parts))

    @classmethod
    def restored(cls, tally: Tally, table: pa.Table, place: np.ndarray) -> "Ledger":
        """From entries that each have the `place` of their segment.

        A later segment's row takes the place of its earlier spans, and unless it is only a label, of its open row.
        """
        is_void = np.zeros(len(table), bool)
        for again, voided in entries.VOIDED_BY.items():
            comings = np.flatnonzero(pc.equal(table["entry"], again))
            if len(comings):
                latest_first = comings[np.argsort(-place[comings])]
                coming = pc.index_in(table["row_id"], table["row_id"].take(latest_first))
                came_again_in = pa.array(place[latest_first]).take(coming).fill_null(0).to_numpy()
                is_void |= (place < came_again_in) & pc.is_in(table["entry"], pa.array(voided)).to_numpy()
        return cls(tally, table.filter(~is_void))

    @property
    def open_rows(self) -> pa.Table:
        """Rows whose label may still arrive or change, at each of their levels."""
        return self.table.filter(pc.field("entry") == OPEN_ROW)

    @property
    def replaceable_ids(self) -> pa.Array:
        """The ids that a batch may bring again."""
        return self.table.filter(IS_WHOLE_TABLE)["row_id"].drop_null().unique()

    def merged(self, later: "Ledger") -> "Ledger":
        place = np.repeat([0, 1], [len(self.table), len(later.table)])
        return Ledger.restored(self.tally, pa.concat_tables([self.table, later.table]), place)

    def labels_of_spans(self, classes: Sequence[str | None] | None) -> np.ndarray:
        """Where each span is of one row. Each of its classes has an entry of its own, and only one tells."""
        rows, n, added = (self.table[name].to_numpy() for name in ("rows", "n", "sum"))
        sums = [added * (self.table["class"].to_numpy() == label) for label in classes or [None]]
        return entries.label_number(NUMPY, self.tally.source, sums, n / rows)

    def less(self, retracted: "Ledger") -> "Ledger":
        """With spans that cancel those of some rows that were counted."""
        negated = with_columns(retracted.table, {name: pc.negate(retracted.table[name]) for name in SUMS})
        return replace(self, table=pa.concat_tables([self.table, negated]))

    def measure_retractions(self, cut: int | None) -> tuple[float, float, float]:
        """The least count of rows that alike spans add up to, and the least `n` and `squares` of any one span."""
        spans = self._alike(cut).filter(IS_SPAN)
        rows = np.bincount(grouped(spans, [*_ALIKE, "row_id"]).codes, spans["rows"].to_numpy())
        return rows.min(initial=0), spans["n"].to_numpy().min(initial=0), spans["squares"].to_numpy().min(initial=0)

    def trimmed_to(self, cut: int | None) -> "Ledger":
        is_kept = ~pc.field("entry").isin([REPLACED, RELABELLED]) & _is_unexpired(self.tally, cut)
        return replace(self, table=self.table.filter(is_kept))

    def read_at(self, cut: int | None, origin: float) -> pa.Table:
        """The sums of each level and class. With `times`, `moment` is the latest of them."""
        if cut is None:
            return self._summed(self.table, [*KEY])
        spans = self.table.filter(IS_SPAN & _has_begun(cut) & _is_unexpired(self.tally, cut))
        if self.tally.horizon.times:
            spans = self._within_times(spans)
        elif self.tally.source.entity:
            entities = self._summed(spans, [*KEY, "entity"])
            mean = entities["sum"].to_numpy() / entities["n"].to_numpy()
            once = measures_of(NUMPY, self.tally, [mean], np.ones(len(mean)), origin)
            spans = with_columns(entities, stored_sums(Sums(once), 0))
        sums = self._summed(spans, [*KEY])
        if not (self._half_life and len(sums)):
            return sums
        moment = sums["moment"].to_numpy()
        return _scaled(sums, decay.fading(moment, moment.max(), cut, self._half_life))

    def count_expired(self, cut: int | None) -> int:
        """The labelled rows that are out of the window at this cut."""
        if cut is None or not self.tally.horizon.window:
            return 0
        spans = self.table.filter(IS_SPAN & IS_WHOLE_TABLE)
        classes = len(spans["class"].unique()) or 1  # each of which has all the rows
        ended = spans.filter(pc.field("visible_until") < cut)
        without_id = pc.sum(ended.filter(pc.field("row_id").is_null())["rows"], min_count=0).as_py()
        # A row that has its id may have two spans, its provisional label's and its own. It leaves with the later.
        ids = ended["row_id"].drop_null().unique()
        staying = spans.filter(_is_unexpired(self.tally, cut))["row_id"]
        return round(without_id / classes) + len(ids) - pc.is_in(ids, staying).true_count

    def entries(self, cut: int) -> pa.Table:
        """What a later cut can need, with the spans summed that no later cut or batch can tell apart."""
        table, has_no_id = self._alike(cut), pc.field("row_id").is_null()
        spans, keys = table.filter(has_no_id), [*_ALIKE]
        if self.tally.horizon.times:
            # Only a span that counts for good, and cannot be replaced, pushes an older one out for good.
            is_settled = pc.field("visible_after").is_null() & pc.field("visible_until").is_null()
            spans = pa.concat_tables([self._within_times(spans.filter(is_settled)), spans.filter(~is_settled)])
            keys.append("moment")
        table = pa.concat_tables([self._summed(spans, keys), table.filter(~has_no_id)])
        return table.append_column("tally", pa.repeat(pa.scalar(self.tally.index, pa.int32()), len(table)))

    @property
    def _half_life(self) -> int:
        return duration(self.tally.horizon.half_life)

    def _alike(self, cut: int | None) -> pa.Table:
        """The unexpired entries. No later cut cares when a span began, if it began before this one."""
        table = self.table.filter(_is_unexpired(self.tally, cut))
        after = table["visible_after"]
        return with_columns(table, {"visible_after": pc.if_else(pc.less(after, cut or 0), None, after)})

    def _within_times(self, spans: pa.Table) -> pa.Table:
        """For each level, only the spans whose `moment` is among the tally's times."""
        levels, moment = grouped(spans, [*KEY]), spans["moment"].to_numpy()
        kept, _ = recency.latest_at_cut(levels.codes, moment, np.ones(len(spans), bool), self.tally.horizon.times)
        return spans.take(kept)

    def _summed(self, spans: pa.Table, keys: Sequence[str]) -> pa.Table:
        """One span for each of the `keys`, at the newest of their moments. Spans that cancel each other leave none."""
        groups = grouped(spans, keys)
        summed: dict[str, np.ndarray] = {}
        if not spans["moment"].null_count:
            moment = spans["moment"].to_numpy()
            summed["moment"] = moment.take(groups.example)
            np.maximum.at(summed["moment"], groups.codes, moment)
            if self._half_life:
                spans = _scaled(spans, pc.power(2.0, (moment - summed["moment"].take(groups.codes)) / self._half_life))
        for name in SUMS:
            summed[name] = np.bincount(groups.codes, spans[name].to_numpy())
        return with_columns(spans.take(groups.example), summed).filter(summed["rows"] > 0)


def counting_rows(rows: Rows, tally: Tally, cut: int | None) -> np.ndarray:
    """The positions of those that count at this cut, or will at a later one."""
    return _whole_table_entries(rows, tally, cut, None).filter(IS_SPAN & _is_unexpired(tally, cut))["row"].to_numpy()


def label_number(labels: Labels) -> np.ndarray:
    sums = labels.y if labels.trials is None else [labels.y[0] * labels.trials]
    return entries.label_number(NUMPY, labels.source, sums, 1.0).astype(np.float64)


def _whole_table_entries(rows: Rows, tally: Tally, cut: int | None, ids: pa.Array | None) -> pa.Table:
    """Each row's spans and its open row, with its position in `row`."""
    source, is_open = tally.source, entries.keeps_open_rows(rows.plan)
    of_row: dict[str, Any] = {"row": np.arange(rows.count)}
    # A later batch may bring a row again: with its late label, or because the row lay past this cut.
    if cut is not None and ids is not None:
        of_row["row_id"] = pc.if_else(is_open | (rows.sequence >= cut), ids, None)
    if source.entity and rows.entities is not None:
        of_row["entity"] = _digests(rows.entities)
    each_row = pa.table(of_row)

    parts = []
    for span in _spans(rows, tally, cut):
        spans = with_columns(each_row, {"entry": SPAN, **span})
        parts.append(spans.filter(pc.field("n") > 0))
    if is_open:
        weight = rows.columns[source.weight].numbers() if source.weight else 1.0
        open_row = {"entry": OPEN_ROW, "time": rows.sequence, "weight": weight, "trials": rows.labels[source].trials}
        if source.value:
            open_row["sum"] = pa.array(rows.labels[source].y[0], from_pandas=True)
        parts.append(with_columns(each_row, open_row))
    if entries.keeps_labels(tally, rows.plan):
        labels, arrived = rows.labels[source], Timeline.of(rows, source).arrived
        label_time = None if arrived is None else pa.array(arrived, mask=arrived == NO_TIME)
        label = {"entry": LABEL, "time": rows.sequence, "sum": label_number(labels), "moment": label_time}
        parts.append(with_columns(each_row, label).filter(labels.has_label))
    return stacked(parts, COLUMNS.append(each_row.field("row")))


def _spans(rows: Rows, tally: Tally, cut: int | None) -> Iterator[dict[str, Any]]:
    """The columns of a span of every row, for each class, and again for a provisional label.

    Without a cut, every labelled row counts for good.
    """
    labels = rows.labels[tally.source]
    counting: list[tuple[Labels, dict[str, Any]]] = [(labels, {})]
    if cut is not None:
        timeline, time = Timeline.of(rows, tally.source), rows.sequence
        moment = time if tally.horizon.half_life or tally.horizon.times else None

        def between(wait: np.ndarray | int, stay: np.ndarray | int) -> dict[str, Any]:
            until = pa.array(time + stay, mask=np.broadcast_to(stay == NO_TIME, rows.count))
            return {"visible_after": time + wait, "visible_until": until, "moment": moment}

        wait, stay = timeline.wait, timeline.stay(tally)
        stay = NO_TIME if stay is None else stay
        is_known_in_time = np.less(wait, entries.reach(tally) or NO_TIME)
        counting = [(labels.scaled(is_known_in_time), between(wait, stay))]
        if tally.source.provisional is not None:
            stand_ins = labels.provisional(where=labels.has_label).scaled(np.greater(wait, timeline.delay))
            counting.append((stand_ins, between(timeline.delay, np.minimum(wait, stay))))

    for its_labels, cuts in counting:
        sums = Sums(its_labels.measures(tally))
        for class_index, label in enumerate(labels.classes or [None]):
            yield {"class": label, **cuts, **stored_sums(sums, class_index)}


def _digests(entities: Coded) -> pa.Array:
    """So that the rate table holds no card numbers."""
    texts = arrow_keys.plain_text(entities.distinct).to_pylist()
    return pa.array([sha256(text.encode()).hexdigest()[:32] for text in texts], pa.string()).take(entities.codes)


def _has_begun(cut: int) -> pc.Expression:
    return pc.field("visible_after").is_null() | (pc.field("visible_after") < cut)


def _is_unexpired(tally: Tally, cut: int | None) -> pc.Expression:
    """A span that counts at this cut or a later one, or an open row that is still in the window."""
    reach, last_cut = entries.reach(tally), pc.field("visible_until")
    if reach:
        last_cut = pc.coalesce(last_cut, pc.field("time") + reach)
    return last_cut.is_null() | (last_cut >= pa.scalar(cut, pa.int64()))


def _scaled(spans: pa.Table, factor: np.ndarray) -> pa.Table:
    """The count of rows does not decay."""
    return with_columns(spans, {name: pc.multiply(spans[name], factor) for name in SUMS if name != "rows"})


def is_value(name: str, value: object) -> pc.Expression:
    """In which a null equals a null."""
    return pc.field(name).is_null() if value is None else pc.field(name) == value


def grouped(table: pa.Table, keys: Sequence[str]) -> Levels:
    """A code for each row, which those share that agree in the `keys`."""
    groups = replace(Levels.whole(len(table)), count=min(len(table), 1))
    for name in keys:
        if table[name].null_count < len(table):
            groups = groups.crossed(Levels.of(Coded.of(table[name])))
    return groups


def with_columns(table: pa.Table, columns: Mapping[str, Any]) -> pa.Table:
    """Each is an array, or one value for all rows. It takes its stored type, and the place of a column of its name."""
    changed = dict(zip(table.column_names, table.columns, strict=True))
    for name, values in columns.items():
        dtype = COLUMNS.field(name).type
        if isinstance(values, np.ndarray):
            changed[name] = pa.array(values).cast(dtype)
        elif isinstance(values, pa.Array | pa.ChunkedArray):
            changed[name] = values.cast(dtype)
        else:
            changed[name] = pa.repeat(pa.scalar(values, dtype), len(table))
    return pa.table(changed)


def stacked(tables: Sequence[pa.Table], schema: pa.Schema = COLUMNS) -> pa.Table:
    """In the schema's columns and types, with nulls for a column that a table lacks."""
    conformed = [schema.empty_table()]
    for table in tables:
        present = [name for name in schema.names if name in table.column_names]
        conformed.append(table.select(present).cast(pa.schema(map(schema.field, present))))
    return pa.concat_tables(conformed, promote_options="default")
