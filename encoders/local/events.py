"""The events of `updating/settling.py` in process, as arrays in which the batch's rows come first."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from outfold.core.changing_rows import CHANGE_TYPE, CHANGE_TYPES, COMMIT, UNDATED
from outfold.local.arithmetic import NUMPY
from outfold.local.columns import NO_TIME, Coded, Column
from outfold.local.ledger import IS_WHOLE_TABLE, counting_rows, label_number
from outfold.local.rows import read_and_check
from outfold.local.state import id_hashes
from outfold.serving import entries
from outfold.serving.entries import COUNTED, FROM_LABEL, FROM_SPAN, LABEL, REPLACEABLE, name_of
from outfold.spec.sources import Source

if TYPE_CHECKING:
    from outfold.local.batch import Batch


class Events:
    ops = NUMPY

    def __init__(self, batch: "Batch", sources: Sequence[Source], cut: int | None) -> None:
        rows, self._batch = batch.rows, batch
        position, has_id = np.arange(rows.count), bool(rows.plan.spec.id)
        columns = {"id": Coded.of(batch.ids).codes if has_id else position, "position": position}
        columns["digest"] = (batch.hash_rows([*rows.plan.input_columns]) >> np.uint64(1)).view(np.int64)
        columns["time"] = position if cut is None else rows.sequence
        if CHANGE_TYPE in batch.change_columns:
            changes = Column.of(CHANGE_TYPE, batch.frame.column(CHANGE_TYPE)).text()
            columns["change"] = pc.index_in(changes, pa.array(CHANGE_TYPES)).fill_null(-1).to_numpy()
        if COMMIT in batch.change_columns:
            columns["commit"] = batch.commits
        self._absent: dict[str, Any] = {}
        for source in sources:
            self._absent |= {
                name_of("counting", source): False,
                name_of("label", source): np.nan,
                name_of("label_time", source): UNDATED,
            }
            counting = counting_rows(rows, rows.plan.farthest(source), cut)
            columns[name_of("counting", source)] = np.isin(position, counting) & has_id
            columns[name_of("held", source)] = np.full(rows.count, 0 if has_id else COUNTED)
            columns[name_of("label", source)] = label_number(rows.labels[source])
            if source.label_time:
                label_time = rows.positions[source.label_time]
                columns[name_of("label_time", source)] = np.where(label_time == NO_TIME, UNDATED, label_time)

        self._parts = [columns]
        for source in sources if has_id else ():
            self._parts += [self._counted(source), self._replaceable(source)]
        self._id = self["id"]

    def __getitem__(self, name: str) -> np.ndarray:
        absent = self._absent.get(name, 0)
        return np.concatenate([np.broadcast_to(part.get(name, absent), len(part["id"])) for part in self._parts])

    def find_winners(self, *contests: Sequence[np.ndarray]) -> Sequence[Sequence[np.ndarray]]:
        """For each list of keys, those of the id's greatest event. With no id, each row stands alone."""
        winners, winner_of_id = [], np.empty(self._batch.rows.count, np.intp)
        for keys in contests:
            rising = np.lexsort(keys[::-1])
            winner_of_id[self._id.take(rising)] = rising  # the last one that is assigned stays
            winners.append([key.take(winner_of_id.take(self._id)) for key in keys])
        return winners

    def count(self, conditions: Mapping[Any, np.ndarray]) -> tuple[dict[Any, int], dict[Any, str | None]]:
        """For each condition, the rows for which it holds, and the least of their ids."""
        counts, examples = {}, {}
        for key, holds in conditions.items():
            ids = self._batch.ids.take(np.flatnonzero(holds[: self._batch.rows.count]))
            counts[key], examples[key] = len(ids), pc.min(ids).as_py()
        return counts, examples

    def rows(self, condition: np.ndarray, labels: Mapping[Source, tuple[np.ndarray, np.ndarray]]) -> "Batch":
        """Some of the batch's rows, with these labels and label times in place of their own."""
        batch, chosen = self._batch, np.flatnonzero(condition)
        rows = read_and_check(
            batch.rows.table.take(chosen), batch.rows.plan, edges=batch.header.edges, fitted=batch.header
        )
        by_source, positions = dict(rows.labels), dict(rows.positions)
        for source, (label, label_time) in labels.items():
            sent, time_name = rows.labels[source], name_of("label_time", source)
            positions[time_name] = np.where(label_time > UNDATED, label_time, NO_TIME).take(chosen)
            y = entries.label_values(NUMPY, label.take(chosen), sent.classes, sent.trials)
            weight = ~np.isnan(y[0]) * (rows.columns[source.weight].numbers() if source.weight else 1.0)
            renamed = source._replace(label_time=source.label_time and time_name)
            by_source[source] = replace(sent, source=renamed, y=y, weight=weight)
        return replace(batch, rows=replace(rows, labels=by_source, positions=positions))

    def _counted(self, source: Source) -> dict[str, Any]:
        held, hashes = self._batch.held.ids, pa.array(id_hashes(self._batch.rows))
        row = pc.index_in(held["id_hash"], hashes).fill_null(-1).to_numpy()  # the batch is indexed, not the history
        is_counted = held["sources"].to_numpy() & entries.bit_of(source, self._batch.header.plan) > 0
        ids = self._parts[0]["id"].take(row[is_counted & (row >= 0)])
        return {"id": ids, "commit": FROM_LABEL, name_of("held", source): COUNTED}

    def _replaceable(self, source: Source) -> dict[str, Any]:
        batch = self._batch
        ledger = batch.held.ledgers[batch.header.plan.farthest(source).index]
        held = ledger.table.filter(IS_WHOLE_TABLE & pc.field("row_id").isin(batch.ids))
        is_label = pc.equal(held["entry"], LABEL).to_numpy()
        label_time = pc.if_else(is_label, held["moment"], held["visible_after"])
        of_span = replace(ledger, table=held).labels_of_spans(batch.header.classes(source))
        return {
            "id": self._parts[0]["id"].take(pc.index_in(held["row_id"], batch.ids).to_numpy()),
            "commit": np.where(is_label, FROM_LABEL, FROM_SPAN),
            name_of("held", source): REPLACEABLE,
            name_of("label", source): np.where(is_label, held["sum"].to_numpy(), of_span),
            name_of("label_time", source): label_time.fill_null(UNDATED).to_numpy(),
        }
