"""Spans: sums with the cuts at which they count. They let a version move to a later cut without its rows.

In memory a span has a `grouping`, a `level`, `after`, `until`, `row_id` and the measures. With an `entity` it has a
digest of that, with a half life the `moment` at which its sums stand, and with `times` the `moment` of its rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.aggregates.measures import measure_names
from outfold.aggregates.sums import Sums
from outfold.spark.engine.columns import named, one_row_each, stacked
from outfold.spark.inputs.rows import Rows
from outfold.spark.state import groupings, open_rows
from outfold.spark.state.timeline import Span, Timeline, time_of
from outfold.spark.stats import ages, decay, entity_sums, latest_times
from outfold.spark.stats.classes import class_index_of, class_of, each_class, of_class, stored_sums
from outfold.spark.stats.decay import Decay
from outfold.spec.plan import Tally

_LONG_AGO = -(2**62)


@dataclass(frozen=True)
class Spans:
    """Of one tally."""

    frame: DataFrame
    tally: Tally
    classes: Sequence[str] | None
    origin: float

    @classmethod
    def of_rows(cls, rows: Rows, tally: Tally, cut: int | None) -> "Spans":
        """Each row's spans, once for each grouping. Without a cut, every labelled row counts for good."""
        of_row = {"row_id": _id_if_revisable(rows, cut)}
        of_row |= open_rows.entity_of(rows, tally)
        if tally.horizon.half_life or tally.horizon.times:
            of_row["moment"] = time_of(rows)

        if cut is None:
            spans = [Span(F.lit(_LONG_AGO), F.lit(None).cast("long"), rows.measures(tally))]
        else:
            spans = Timeline(rows, tally).spans
        records = [{"after": span.after, "until": span.until, **span.measures} for span in spans]

        def counting(df: DataFrame, keys: Column) -> DataFrame:
            by_span = one_row_each(df, records, keys, *named(of_row))
            return by_span.where(F.col("after").isNotNull() & (F.col("n") > 0))

        labels = rows.labels(tally.source)
        return cls(groupings.in_each(rows, tally, counting), tally, labels.classes, labels.origin)

    @classmethod
    def restored(cls, stored: DataFrame, tally: Tally, classes: Sequence[str] | None, origin: float) -> "Spans":
        """From rows in the table's columns: stored spans, or else levels, and priors without their feature."""

        def from_class(column: str, index: int) -> Column:
            return F.when(class_index_of(classes) == index, F.col(column)).otherwise(0.0)

        # The counts stand on the row of every class, so they are taken from the first alone.
        measures = {"rows": from_class("rows", 0), "n": from_class("n", 0)}
        for index in range(len(classes or [None])):
            measures[f"sum{index}"] = from_class("sum", index)
            measures[f"squares{index}"] = from_class("squares", index)

        columns = groupings.restored(tally)
        columns["after"] = F.coalesce(F.unix_micros("visible_after"), F.lit(_LONG_AGO))
        columns["until"] = F.unix_micros("visible_until")
        columns["row_id"] = F.col("row_id")
        columns |= {name: measures[name] for name in measure_names(tally, classes)}
        if tally.source.entity:
            columns["entity"] = F.col("entity")
        if tally.horizon.half_life or tally.horizon.times:
            columns["moment"] = F.unix_micros("moment")
        frame = stored.select(*named(columns)).where(F.col("grouping").isNotNull())
        return cls(frame, tally, classes, origin)

    @property
    def measures(self) -> list[str]:
        return measure_names(self.tally, self.classes)

    @property
    def measures_read(self) -> list[str]:
        """Those that `read_at` gives."""
        return [*self.measures, "age"] if self.tally.horizon.times else self.measures

    @property
    def once_each(self) -> DataFrame:
        """The spans of the whole table, in which each row's stand once."""
        return self.frame.where(groupings.is_whole_table(self.tally))

    def unexpired(self, cut: int | None) -> "Spans":
        """Those that count at this cut or will at a later one."""
        if cut is None:
            return self
        return replace(self, frame=self.frame.where(F.col("until").isNull() | (F.col("until") >= cut)))

    def read_at(self, cut: int | None) -> DataFrame:
        """Sums by `grouping` and `level` that add up to what the spans give at the cut."""
        if cut is None:
            return self.frame
        counting, level = self.unexpired(cut).frame.where(F.col("after") < cut), ["grouping", "level"]
        if self.tally.horizon.times:
            age = ages.age(F.max("moment"), F.lit(cut)).alias("age")
            sums = [F.sum(name).alias(name) for name in self.measures]
            return latest_times.within_times(counting, self.tally, level).groupBy(*level).agg(*sums, age)
        if self.tally.source.entity:
            once = entity_sums.once(self.tally, self._sums, self._class_indices, self.origin)
            return self._summed(counting, [*level, "entity"]).select(*level, *named(once))
        if self.tally.horizon.half_life:
            newest = F.lit(counting.agg(F.max("moment")).collect()[0][0]).cast("long")
            faded = Decay.of(self.tally).at_cut(self._sums.measures, F.col("moment"), newest, F.lit(cut))
            return self._summed(counting, level).select(*level, *named(faded))
        return counting

    def count_expired(self, cut: int | None) -> int:
        """The labelled rows that are out of the window at this cut."""
        if cut is None or not self.tally.horizon.window:
            return 0
        # A row that has its id may have two spans, its provisional label's and its own. It leaves with the later.
        has_ended = F.col("until") < cut
        ended = F.sum(F.when(has_ended, self._sums.rows)).alias("ended")
        by_id = self.once_each.groupBy("row_id").agg(ended, F.max("until").alias("until"))
        expired = F.when(F.col("row_id").isNull(), F.col("ended")).when(has_ended, 1)
        return round(by_id.agg(F.sum(expired)).collect()[0][0] or 0)

    def stored(self, cut: int) -> DataFrame:
        """A row for each span and class that a later cut can need, in the table's columns."""
        # No later cut cares when a span began, if it began before this one.
        after = F.when(F.col("after") < cut, _LONG_AGO).otherwise(F.col("after"))
        begun = self.unexpired(cut).frame.withColumn("after", after)
        identity = ["row_id", "entity"] if self.tally.source.entity else ["row_id"]
        keys = ["grouping", "level", "after", "until", *identity]
        if self.tally.horizon.times:
            begun, keys = self._less_pushed_out(begun), [*keys, "moment"]
        merged = self._summed(begun, keys)

        columns = groupings.stored(self.tally) | {"class": class_of(self.classes)}
        columns |= stored_sums(of_class(self._sums, self._class_indices))
        columns["visible_after"] = F.timestamp_micros(F.when(F.col("after") != _LONG_AGO, F.col("after")))
        columns["visible_until"] = F.timestamp_micros("until")
        if self.tally.horizon.half_life or self.tally.horizon.times:
            columns["moment"] = F.timestamp_micros("moment")
        return each_class(merged, self._class_indices).select(*identity, *named(columns))

    def _less_pushed_out(self, begun: DataFrame) -> DataFrame:
        """Only a span that counts for good, and cannot be replaced, pushes an older one out for good."""
        is_settled = (F.col("after") == _LONG_AGO) & F.col("until").isNull() & F.col("row_id").isNull()
        kept = latest_times.within_times(begun.where(is_settled), self.tally, ["grouping", "level"])
        return stacked([kept, begun.where(~is_settled)])

    @property
    def _class_indices(self) -> range:
        return range(len(self.classes or [None]))

    @property
    def _sums(self) -> Sums:
        return Sums({name: F.col(name) for name in self.measures})

    def _summed(self, spans: DataFrame, keys: Sequence[str]) -> DataFrame:
        if self.tally.horizon.half_life:
            decays = {name: (name, Decay.of(self.tally)) for name in self.measures}
            return decay.merged(spans, keys, "moment", decays)
        return spans.groupBy(*keys).agg(*(F.sum(name).alias(name) for name in self.measures))


def _id_if_revisable(rows: Rows, cut: int | None) -> Column:
    """A later batch may bring a row again: with its late label, or because the row lay past this cut."""
    if cut is None or not rows.spec.id:
        return F.lit(None).cast("string")
    row_id = rows.key(rows.spec.id)
    return row_id if open_rows.are_kept(rows.plan) else F.when(time_of(rows) >= cut, row_id)
