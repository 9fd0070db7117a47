"""The events of `updating/settling.py` on Spark, as one frame that is shuffled once, by id."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import count
from operator import or_
from typing import TYPE_CHECKING, Any

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from outfold.core.changing_rows import CHANGE_TYPE, CHANGE_TYPES, COMMIT, UNDATED
from outfold.serving import entries
from outfold.serving.entries import COUNTED, FROM_LABEL, FROM_SPAN, LABEL, REPLACEABLE, name_of
from outfold.spark.engine.arithmetic import SPARK
from outfold.spark.engine.columns import col, index_in, own, stacked
from outfold.spark.inputs import fingerprint
from outfold.spark.inputs.labels import Labels
from outfold.spark.inputs.rows import Rows
from outfold.spark.state.timeline import Timeline, label_number, label_time_of, time_of
from outfold.spec.sources import Source

if TYPE_CHECKING:
    from outfold.spark.batch import Batch

_ID, _HASH = own("id"), own("hash")


@dataclass(frozen=True)
class _StandingLabels(Labels):
    """Labels that are not those of the row's own columns."""

    values: Sequence[Column] = ()

    @property
    def y(self) -> list[Column]:
        return [*self.values]


class Events:
    ops = SPARK

    def __init__(self, batch: "Batch", sources: Sequence[Source], cut: int | None) -> None:
        rows, schema = batch.rows, batch.rows.df.schema
        self._batch, self._numbers = batch, count()
        columns = {"id": batch.row_id, "commit": F.lit(0), "change": F.lit(0)}
        columns["digest"] = F.shiftrightunsigned(fingerprint.hash_of(schema, [*rows.plan.input_columns]), 1)
        columns["time"] = F.lit(0) if cut is None else time_of(rows)
        if CHANGE_TYPE in batch.change_columns:
            columns["change"] = F.coalesce(index_in(CHANGE_TYPES, col(CHANGE_TYPE).cast("string")), F.lit(-1))
        if COMMIT in batch.change_columns:
            columns["commit"] = batch.commit
        absent: dict[str, Any] = dict.fromkeys(["commit", "change", "digest", "time"], 0)
        for source in sources:
            absent |= {
                name_of("counting", source): False,
                name_of("held", source): 0,
                name_of("label_time", source): UNDATED,
            }
            columns[name_of("counting", source)] = _is_counting(rows, source, cut) & F.lit(bool(rows.spec.id))
            columns[name_of("held", source)] = F.lit(0 if rows.spec.id else COUNTED)
            columns[name_of("label", source)] = label_number(rows, source)
            columns[name_of("label_time", source)] = label_time_of(rows, source)

        parts = [rows.df.select(*map(col, rows.plan.input_columns), *_own(columns))]
        if rows.spec.id:
            # The state holds an id as its hash, or as its text, which `forget` may have masked.
            hashes = F.array_distinct(F.array(fingerprint.id_hash(schema, rows.spec), F.xxhash64(batch.row_id)))
            ids = rows.df.select(batch.row_id.alias(_ID), F.explode(hashes).alias(_HASH))
            # Unlike a semi join, an inner one lets Spark hold the batch in memory, and stream the history past it.
            ids = ids.hint("broadcast") if batch.detacher.is_small else ids
            parts.append(_held(batch, sources, cut).join(ids, _HASH, how="inner"))
        frame = stacked(parts).fillna({own(name): value for name, value in absent.items()})
        in_turn = Window.partitionBy(_ID).orderBy(*map(own, ["digest", "commit", "change"]))
        self._frame = frame.withColumn(own("position"), F.row_number().over(in_turn) if rows.spec.id else F.lit(0))

    def __getitem__(self, name: str) -> Column:
        return F.col(own(name))

    def find_winners(self, *contests: Sequence[Column]) -> Sequence[Sequence[Column]]:
        """For each list of keys, those of the id's greatest event. With no id, each row stands alone."""
        if not self._batch.rows.spec.id:
            return [*contests]
        columns, winners = {}, []
        for keys in contests:
            name = own(f"winner{next(self._numbers)}")
            in_order = F.struct(*(key.alias(f"key{index}") for index, key in enumerate(keys)))
            columns[name] = F.max(in_order).over(Window.partitionBy(_ID))
            winners.append([F.col(name)[f"key{index}"] for index in range(len(keys))])
        self._frame = self._frame.withColumns(columns)
        return winners

    def count(self, conditions: Mapping[Any, Column]) -> tuple[dict[Any, int], dict[Any, str | None]]:
        """For each condition, the batch's events for which it holds, and the least of their ids."""
        counts = F.array(*map(F.count_if, conditions.values()))
        examples = F.array(*(F.min(F.when(condition, self["id"])) for condition in conditions.values()))
        # A large batch of new rows is read only here, so it is not kept.
        events = self._kept if self._batch.detacher.is_small else self._frame
        by_kind = events.agg(counts, examples).collect()[0]
        return dict(zip(conditions, by_kind[0], strict=True)), dict(zip(conditions, by_kind[1], strict=True))

    @cached_property
    def _kept(self) -> DataFrame:
        """The batch's own events, with what the rule has found."""
        return self._batch.detacher.detach(self._frame.where(self["commit"] >= 0))

    def rows(self, condition: Column, labels: Mapping[Source, tuple[Column, Column]]) -> "Batch":
        """Some of the batch's rows, with these labels and label times in place of their own."""
        rows, columns = self._batch.rows, dict[str, Column]()
        by_source = dict(rows.by_source)
        for source, (label, label_time) in labels.items():
            label_name, time_name = name_of("label", source), name_of("label_time", source)
            columns |= {label_name: label, time_name: F.timestamp_micros(F.when(label_time > UNDATED, label_time))}
            sent = rows.labels(source)
            target = replace(sent.target, source=source._replace(label_time=source.label_time and own(time_name)))
            y = entries.label_values(SPARK, self[label_name], sent.classes, sent.trials)
            by_source[source.name] = _StandingLabels(target, sent.schema, sent.origin, values=y)
        chosen = self._kept.where(condition).select(*map(col, rows.plan.input_columns), *_own(columns))
        return replace(self._batch, rows=replace(rows, df=chosen, by_source=by_source))


def _held(batch: "Batch", sources: Sequence[Source], cut: int | None) -> DataFrame:
    """The events of all that the state holds by id, with the id's hash."""
    plan, held, parts = batch.header.plan, batch.held, []
    if held.ids is not None:
        columns = {"hash": F.col("id_hash"), "commit": F.lit(FROM_LABEL)}
        for source in sources:
            is_counted = F.col("sources").bitwiseAND(entries.bit_of(source, plan)) > 0
            columns[name_of("held", source)] = F.when(is_counted, COUNTED)
        parts.append(held.ids.select(*_own(columns)))
    for source in sources if cut is not None else ():
        ledger = held.ledgers[plan.farthest(source).index]
        is_label = F.col("entry") == LABEL
        columns = {
            "hash": F.xxhash64("row_id"),
            "commit": F.when(is_label, FROM_LABEL).otherwise(FROM_SPAN),
            name_of("held", source): F.lit(REPLACEABLE),
            name_of("label", source): F.when(is_label, F.col("label")).otherwise(ledger.label_of_span),
            name_of("label_time", source): F.when(is_label, F.col("moment")).otherwise(F.col("visible_after")),
        }
        parts.append(ledger.frame.where(ledger.is_whole_table & F.col("row_id").isNotNull()).select(*_own(columns)))
    return stacked(parts)


def _is_counting(rows: Rows, source: Source, cut: int | None) -> Column:
    """Whether a row counts for the source at this cut, or will at a later one."""
    has_weight = rows.labels(source).weight > 0
    if cut is None:
        return has_weight
    spans = Timeline(rows, rows.plan.farthest(source)).spans
    lasts = [span.after.isNotNull() & (F.coalesce(span.until, F.lit(cut)) >= cut) for span in spans]
    return has_weight & reduce(or_, lasts)


def _own(columns: Mapping[str, Column]) -> list[Column]:
    return [column.alias(own(name)) for name, column in columns.items()]
