"""The rows that a table has gained and lost, and the earliest moment at which that makes a difference."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.serving.header import Header
from outfold.spark.batch import scan_as_batch
from outfold.spark.engine import broadcasts
from outfold.spark.engine.columns import col, one_row_each, own
from outfold.spark.following.changes import SIGN
from outfold.spark.following.periods import TimeColumn
from outfold.spark.inputs import key_columns
from outfold.spark.inputs.rows import Rows
from outfold.spark.state.timeline import Timeline, time_of

KEY = own("key")
_NUMBERS_IN_A_TEXT = 4
_PRESENCE = -1  # in place of a tally's index, for the row's being there at all


class ChangedRows(NamedTuple):
    """An updated row is among both kinds. The expressions of either's `Rows` fit any frame with the input's columns."""

    signed: DataFrame  # both kinds, each row with its `SIGN`
    added: Rows
    removed: Rows
    are_few: bool  # enough to be broadcast with their encodings

    @classmethod
    def scan(cls, signed: DataFrame, names: Sequence[str], header: Header, budget: float) -> "ChangedRows":
        """The job may spell the input's columns otherwise than the table does, and gives their `names`."""
        signed = signed.toDF(*names, SIGN)
        by_sign = [signed.where(F.col(SIGN) == sign).drop(SIGN) for sign in (1, -1)]
        added, removed = (scan_as_batch(rows, header.plan, header) for rows in by_sign)
        numbers = len(header.plan.input_columns) * _NUMBERS_IN_A_TEXT + len(header.columns)
        return cls(signed, added, removed, broadcasts.size(added.count + removed.count, 0, numbers) < budget)

    def hinted(self, df: DataFrame) -> DataFrame:
        """For a join, a frame that has no more rows than these."""
        return df.hint("broadcast") if self.are_few else df

    @property
    def growth(self) -> int:
        return self.added.count - self.removed.count

    @property
    def time(self) -> TimeColumn:
        return self.times_in(self.added.spec.scheme.columns["time"])

    def times_in(self, name: str) -> TimeColumn:
        return TimeColumn(self.signed.schema[name], self.added.spec.scheme.micros_per_unit)

    @property
    def key(self) -> Column:
        """Rows that are alike in this have the same encodings. Only their labels and other columns may differ."""
        plan, parts = self.added.plan, []
        unlabelled = {*plan.input_columns} - {*plan.label_columns}
        for name in sorted(unlabelled.union(plan.level_columns, [plan.spec.scheme.columns["time"]])):
            field = self.signed.schema[name]
            is_text = name not in plan.lists and key_columns.kind(field) == "text"
            parts.append((key_columns.text(field) if is_text else col(name)).alias(name))  # text drops a collation
        return F.struct(*parts)

    @property
    def has_key(self) -> Column:
        """Joins a row to a `KEY`. As in `engine/joins.py`, a hash finds it, and the values confirm it."""
        return (F.xxhash64(self.key) == F.xxhash64(KEY)) & F.coalesce(self.key == F.col(KEY), F.lit(False))

    def find_first_effect(self, at_latest: int) -> int:
        """The earliest moment at which a row has come or gone, or counts otherwise than it did.

        A late label mostly takes effect at its label time: until then its provisional label counts as the old one did.
        """
        rows = replace(self.added, df=self.signed)
        steps: list[Any] = [(_PRESENCE, time_of(rows), [F.lit(1)], 1)]
        for tally in rows.plan.tallies:
            for span in Timeline(rows, tally).spans:
                steps.append((tally.index, span.after, span.measures.values(), 1))
                steps.append((tally.index, F.when(span.after.isNotNull(), span.until), span.measures.values(), -1))
        records = []
        for tally_index, moment, amounts, direction in steps:
            what = F.array(F.lit(tally_index), *amounts).cast("array<double>")
            records.append({"what": what, "moment": moment.cast("long"), "step": F.col(SIGN) * direction})
        events = one_row_each(self.signed, records, self.key.alias(KEY))
        net = events.groupBy(KEY, "what", "moment").agg(F.sum("step").alias("net"))
        effects = net.where(F.col("net") != 0)
        earliest = effects.agg(F.min("moment")).collect()[0][0]
        return at_latest if earliest is None else min(earliest, at_latest)
