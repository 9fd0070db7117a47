"""A ledger: one tally's part of the state."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.serving.header import Header
from outfold.spark.engine.columns import index_in, own, stacked
from outfold.spark.inputs.rows import Rows
from outfold.spark.state import groupings, open_rows
from outfold.spark.state.entries import OPEN_ROW, RELABELLED, REPLACED, SPAN, as_entries, entries_of
from outfold.spark.state.spans import Spans
from outfold.spec.plan import Tally

HELD_ID = own("held_id")  # a column that no input has


@dataclass(frozen=True)
class Ledger:
    spans: Spans
    open_rows: DataFrame | None = None
    again: DataFrame | None = None  # each `row_id` that stands in for an earlier self, and in `entry` how

    @classmethod
    def of_rows(cls, rows: Rows, tally: Tally, cut: int | None) -> "Ledger":
        still_open = open_rows.of_rows(rows, tally) if open_rows.are_kept(rows.plan) else None
        return cls(Spans.of_rows(rows, tally, cut), still_open)

    @classmethod
    def restored(cls, header: Header, tally: Tally, entries: DataFrame, segments: Sequence[str]) -> "Ledger":
        """From the entries of a version that has a cut."""
        entries = _less_replaced(entries.where(F.col("tally") == tally.index), segments)
        source = tally.source
        spans = Spans.restored(entries_of(entries, SPAN), tally, header.classes(source), header.of(source).origin)
        are_open = open_rows.are_kept(header.plan)
        return cls(spans, open_rows.restored(tally, entries_of(entries, OPEN_ROW)) if are_open else None)

    @property
    def tally(self) -> Tally:
        return self.spans.tally

    @property
    def replaceable_ids(self) -> DataFrame:
        """The ids that a batch may bring again, as `HELD_ID`."""
        frames = [self.spans.frame] if self.open_rows is None else [self.spans.frame, self.open_rows]
        once_each = groupings.is_whole_table(self.tally)
        ids = stacked(frame.where(once_each).select("row_id") for frame in frames)
        return ids.where(F.col("row_id").isNotNull()).toDF(HELD_ID)

    def among_replaceable(self, ids: DataFrame) -> DataFrame:
        """The rows whose `row_id` has an earlier self here."""
        return ids.join(self.replaceable_ids, F.col("row_id") == F.col(HELD_ID), how="left_semi")

    def merged(self, later: "Ledger") -> "Ledger":
        """The rows that come `again` take the place of their earlier selves."""
        spans, still_open = self.spans.frame, self.open_rows
        if later.again is not None:
            spans = spans.join(later.again.select("row_id"), "row_id", how="left_anti")
        if later.again is not None and still_open is not None:
            whole_rows = entries_of(later.again, REPLACED).select("row_id")
            still_open = still_open.join(whole_rows, "row_id", how="left_anti")
        all_spans = replace(self.spans, frame=stacked([spans, later.spans.frame]))
        return Ledger(all_spans, _both(still_open, later.open_rows), _both(self.again, later.again))

    def trimmed_to(self, cut: int | None) -> "Ledger":
        if cut is None or self.open_rows is None:
            return Ledger(self.spans.unexpired(cut))
        return Ledger(self.spans.unexpired(cut), open_rows.in_window(self.tally, self.open_rows, cut))

    def entries(self, cut: int) -> DataFrame:
        """In the table's columns."""
        parts = [as_entries(self.spans.stored(cut), SPAN)]
        if self.open_rows is not None:
            parts.append(as_entries(open_rows.stored(self.tally, self.open_rows, cut), OPEN_ROW))
        if self.again is not None:
            parts.append(self.again)
        return stacked(parts).withColumn("tally", F.lit(self.tally.index))


def _both(one: DataFrame | None, other: DataFrame | None) -> DataFrame | None:
    frames = [frame for frame in (one, other) if frame is not None]
    return stacked(frames) if frames else None


def _less_replaced(entries: DataFrame, segments: Sequence[str]) -> DataFrame:
    """A later segment's row takes the place of its earlier spans, and unless it is only a label, of its open row."""
    if len(segments) == 1:
        return entries
    entries = entries.withColumn("place", index_in(segments, F.col("segment")))
    again = entries_of(entries, REPLACED, RELABELLED).select("row_id", "entry", "place")
    is_replaced = [
        F.col("row_id") == F.col("again_id"),
        F.col("place") < F.col("again_in"),
        (F.col("entry") == SPAN) | (F.col("again_as") == REPLACED),
    ]
    held = entries_of(entries, SPAN, OPEN_ROW)
    return held.join(again.toDF("again_id", "again_as", "again_in"), is_replaced, how="left_anti")
