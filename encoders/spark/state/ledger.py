"""A ledger: one tally's part of the state, as a frame of its entries.

The frame has the stored columns, with each time as microseconds since 1970. But a span has the measures of all classes
side by side, and `grouping` stands for a feature and a depth: it is an index into the tally's `homes`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.aggregates.measures import measure_names
from outfold.aggregates.sums import Sums
from outfold.serving import entries
from outfold.serving.entries import LABEL, OPEN_ROW, REPLACED, SPAN, TIMES
from outfold.serving.header import Header
from outfold.serving.levels import stored_sums
from outfold.spark.engine.arithmetic import SPARK
from outfold.spark.engine.columns import index_in, named, one_row_each, pick, stacked
from outfold.spark.inputs.rows import Rows
from outfold.spark.state.timeline import Timeline, label_number, label_time_of, time_of
from outfold.spark.stats import ages, decay, entity_sums, latest_times
from outfold.spark.stats.classes import class_index_of, class_of, each_class, of_class
from outfold.spark.stats.decay import Decay
from outfold.spark.stats.groupings import in_each_level
from outfold.spec.plan import Tally

_LEVEL = ["grouping", "level"]


@dataclass(frozen=True)
class Ledger:
    tally: Tally
    frame: DataFrame
    classes: Sequence[str] | None
    origin: float
    again: DataFrame | None = None  # each `row_id` that stands in for an earlier self, and in `entry` how
    is_by_row: bool = False  # whether each span is a row's, with its id and all its classes, so that none can be summed

    @classmethod
    def of_rows(cls, rows: Rows, tally: Tally, cut: int | None, row_id: Column) -> "Ledger":
        """Each row's entries, once for each level that it is in. Without a cut, every labelled row counts for good."""
        source, labels, is_open = tally.source, rows.labels(tally.source), entries.keeps_open_rows(rows.plan)
        of_row = {"row_id": F.lit(None).cast("string")}
        # A later batch may bring a row again: with its late label, or because the row lay past this cut.
        if cut is not None and rows.spec.id:
            of_row["row_id"] = F.when(F.lit(is_open) | (time_of(rows) >= cut), row_id)
        if source.entity:  # a digest, so that the rate table holds no card numbers
            of_row["entity"] = F.substring(F.sha2(rows.key([source.entity]), 256), 1, 32)
        has_moment = tally.horizon.half_life or tally.horizon.times

        def spans(df: DataFrame, keys: Column) -> DataFrame:
            carried = named(of_row | ({"moment": time_of(rows)} if has_moment else {}))
            if cut is None:
                return df.select(keys, *carried, *named(rows.measures(tally)))
            records = [
                {"visible_after": span.after, "visible_until": span.until, **span.measures}
                for span in Timeline(rows, tally).spans
            ]
            return one_row_each(df, records, keys, *carried).where(F.col("visible_after").isNotNull())

        def open_rows(df: DataFrame, keys: Column) -> DataFrame:
            null = F.lit(None).cast("double")
            columns = {
                "time": time_of(rows),
                "weight": labels.given_weight,
                "label": labels.y[0] if source.value else null,
            }
            columns["trials"] = null if labels.trials is None else labels.trials
            return df.select(keys, *named(of_row | columns))

        groupings = [*tally.groupings, ()]
        parts = [as_entries(in_each_level(rows, groupings, spans).where(F.col("n") > 0), SPAN)]
        if is_open:
            parts.append(as_entries(in_each_level(rows, groupings, open_rows), OPEN_ROW))
        if entries.keeps_labels(tally, rows.plan):
            label = {"grouping": F.lit(len(tally.groupings)), "row_id": row_id, "time": time_of(rows)}
            label |= {"label": label_number(rows, source), "moment": label_time_of(rows, source)}
            parts.append(as_entries(rows.df.select(*named(label)).where(F.col("label").isNotNull()), LABEL))
        return cls(tally, stacked(parts), labels.classes, labels.origin, is_by_row=is_open)

    @classmethod
    def restored(cls, header: Header, tally: Tally, stored: DataFrame) -> "Ledger":
        """From rows in the table's columns: entries, or else levels, and priors without their feature."""
        classes = header.classes(tally.source)

        def from_class(column: str, index: int) -> Column:
            return F.when(class_index_of(classes) == index, F.col(column)).otherwise(0.0)

        # The counts stand on the row of every class, so they are taken from the first alone.
        columns = {"rows": from_class("rows", 0), "n": from_class("n", 0)}
        for index in header.class_indices(tally.source):
            columns |= {f"{name}{index}": from_class(name, index) for name in ("sum", "squares")}
        columns = {name: columns[name] for name in measure_names(tally, classes)}

        groupings = []
        for index, (feature, depth) in enumerate(entries.homes(tally)):
            is_at_home = F.col("feature").eqNullSafe(F.lit(feature)) & F.col("depth").eqNullSafe(F.lit(depth))
            groupings.append(F.when(is_at_home, index))
        columns["grouping"] = F.coalesce(*groupings)  # null on a tier that repeats an earlier one
        columns["level"] = F.when(F.col("feature").isNull(), "").otherwise(F.col("level"))
        columns |= {name: F.unix_micros(name) for name in TIMES} | {"label": F.col("sum")}
        frame = stored.select("entry", "row_id", "entity", "weight", "trials", *named(columns))
        return cls(tally, frame.where(F.col("grouping").isNotNull()), classes, header.of(tally.source).origin)

    @property
    def is_whole_table(self) -> Column:
        """In which each row stands once."""
        return F.col("grouping") == len(self.tally.groupings)

    @property
    def spans(self) -> DataFrame:
        return entries_of(self.frame, SPAN)

    @property
    def open_rows(self) -> DataFrame:
        """Rows whose label may still arrive or change, at each of their levels."""
        entity = ["entity"] if self.tally.source.entity else []
        return entries_of(self.frame, OPEN_ROW).select("row_id", *_LEVEL, *entity, "time", "weight", "trials", "label")

    @property
    def label_of_span(self) -> Column:
        """In a span of one row. Each of a restored span's classes has a row of its own, and only one tells."""
        sums, weight = [*map(self._sums.sum, self._class_indices)], SPARK.ratio(self._sums.n, self._sums.rows)
        return entries.label_number(SPARK, self.tally.source, sums, weight)

    @property
    def measures_read(self) -> list[str]:
        """Those that `read_at` gives."""
        return [*self._sums.measures, "age"] if self.tally.horizon.times else [*self._sums.measures]

    def merged(self, later: "Ledger") -> "Ledger":
        """The rows that come `again` take the place of their earlier selves."""
        frame = self.frame if later.again is None else less_replaced(self.frame, later.again)
        both = [ids for ids in (self.again, later.again) if ids is not None]
        again, is_by_row = stacked(both) if both else None, self.is_by_row and later.is_by_row
        return replace(self, frame=stacked([frame, later.frame]), again=again, is_by_row=is_by_row)

    def less(self, retracted: "Ledger") -> "Ledger":
        """With spans that cancel those of some rows that were counted."""
        negated = retracted.spans.withColumns({name: -measure for name, measure in self._sums.measures.items()})
        return replace(self, frame=stacked([self.frame, negated]))

    def measure_retractions(self, cut: int | None) -> tuple[float, ...]:
        """The least count of rows that alike spans add up to, and the least `n` and `squares` of any one span."""
        spans, keys = self._alike(cut)
        sums = self._sums
        by_keys = spans.groupBy(*keys).agg(F.sum(sums.rows), F.min(sums.n), F.min(sums.squares(0)))
        least = by_keys.toDF(*keys, "rows", "n", "squares").agg(*map(F.min, ["rows", "n", "squares"]))
        return tuple(value or 0.0 for value in least.collect()[0])

    def unexpired(self, cut: int | None) -> "Ledger":
        """The spans that count at this cut or a later one, and the open rows that are still in the window."""
        if cut is None:
            return self
        reach, last_cut = entries.reach(self.tally), F.col("visible_until")
        if reach and "time" in self.frame.columns:
            last_cut = F.coalesce(last_cut, F.col("time") + reach)
        return replace(self, frame=self.frame.where(last_cut.isNull() | (last_cut >= cut)))

    def read_at(self, cut: int | None) -> DataFrame:
        """Sums by `grouping` and `level` that add up to what the spans give at the cut."""
        if cut is None:
            return self.spans
        counting = self.unexpired(cut).spans.where(_has_begun(cut))
        if self.tally.horizon.times:
            age = ages.age(F.max("moment"), F.lit(cut)).alias("age")
            return latest_times.within_times(counting, self.tally, _LEVEL).groupBy(*_LEVEL).agg(*self._totals, age)
        if self.tally.source.entity:
            once = entity_sums.once(self.tally, self._sums, self._class_indices, self.origin)
            return self._summed(counting, [*_LEVEL, "entity"]).select(*_LEVEL, *named(once))
        if self.tally.horizon.half_life:
            newest = F.lit(counting.agg(F.max("moment")).collect()[0][0]).cast("long")
            faded = Decay.of(self.tally).at_cut(self._sums.measures, F.col("moment"), newest, F.lit(cut))
            return self._summed(counting, _LEVEL).select(*_LEVEL, *named(faded))
        return counting

    def count_expired(self, cut: int | None) -> int:
        """The labelled rows that are out of the window at this cut."""
        if cut is None or not self.tally.horizon.window:
            return 0
        has_ended = F.col("visible_until") < cut
        spans = self.spans.where(self.is_whole_table).withColumn("ended", F.when(has_ended, self._sums.rows))
        if self.tally.source.provisional is not None:
            # A row that has its id may have two spans, its provisional label's and its own. It leaves with the later.
            of_row = {"ended": F.sum("ended"), "visible_until": F.max("visible_until")}
            spans = spans.groupBy("row_id").agg(*named(of_row))
        expired = F.when(F.col("row_id").isNull(), F.col("ended")).when(has_ended, F.signum("ended"))
        return round(spans.agg(F.sum(expired)).collect()[0][0] or 0)

    def entries(self, cut: int) -> DataFrame:
        """What a later cut can need, in the table's columns, with the spans summed that it cannot tell apart."""
        tally, unexpired = self.tally, self.unexpired(cut)
        spans, keys = self._alike(cut)
        if tally.horizon.times and not self.is_by_row:
            # Only a span that counts for good, and cannot be replaced, pushes an older one out for good.
            is_settled = F.coalesce("visible_after", "visible_until").isNull() & F.col("row_id").isNull()
            spans = stacked(
                [latest_times.within_times(spans.where(is_settled), tally, _LEVEL), spans.where(~is_settled)]
            )
            keys.append("moment")
        of_each_class = stored_sums(of_class(self._sums, self._class_indices)) | {"class": class_of(self.classes)}
        summed = spans if self.is_by_row else self._summed(spans, keys)
        spans = each_class(summed, self._class_indices).withColumns(of_each_class)
        parts = [as_entries(spans, SPAN)]
        if "time" in self.frame.columns:  # as open rows and labels have
            others = entries_of(unexpired.frame, OPEN_ROW, LABEL).drop(*self._sums.measures)
            parts.append(others.withColumnRenamed("label", "sum"))
        frame = stacked(parts)

        features, depths = zip(*entries.homes(tally), strict=True)
        columns = {name: F.timestamp_micros(name) for name in TIMES if name in frame.columns}
        columns |= {"feature": pick([*features], F.col("grouping")), "depth": pick([*depths], F.col("grouping"))}
        columns["level"] = F.when(~self.is_whole_table, F.col("level"))
        stored = frame.withColumns(columns)
        return (stored if self.again is None else stacked([stored, self.again])).withColumn("tally", F.lit(tally.index))

    @property
    def _class_indices(self) -> range:
        return range(len(self.classes or [None]))

    @property
    def _sums(self) -> Sums:
        return Sums({name: F.col(name) for name in measure_names(self.tally, self.classes)})

    @property
    def _totals(self) -> list[Column]:
        return [F.sum(name).alias(name) for name in self._sums.measures]

    def _alike(self, cut: int | None) -> tuple[DataFrame, list[str]]:
        """The unexpired spans, and the columns by which a later cut or batch can tell them apart."""
        if cut is None:
            return self.spans, _LEVEL
        # No later cut cares when a span began, if it began before this one.
        spans = self.unexpired(cut).spans.withColumn("visible_after", F.when(~_has_begun(cut), F.col("visible_after")))
        entity = ["entity"] if self.tally.source.entity else []
        return spans, [*_LEVEL, "visible_after", "visible_until", "row_id", *entity]

    def _summed(self, spans: DataFrame, keys: Sequence[str]) -> DataFrame:
        """Spans that cancel each other leave nothing, not even what their rounding would."""
        if self.tally.horizon.half_life:
            decays = {name: (name, Decay.of(self.tally)) for name in self._sums.measures}
            return decay.merged(spans, keys, "moment", decays).where(self._sums.rows > 0)
        return spans.groupBy(*keys).agg(*self._totals).where(self._sums.rows > 0)


def as_entries(rows: DataFrame, entry: str) -> DataFrame:
    return rows.withColumn("entry", F.lit(entry))


def entries_of(stored: DataFrame, *wanted: str) -> DataFrame:
    return stored.where(F.col("entry").isin(*wanted))


def less_replaced(held: DataFrame, again: DataFrame, segments: Sequence[str] = ()) -> DataFrame:
    """A row that came `again` takes the place of its spans, and unless it is only a label, of its open row.

    Among the entries of some `segments`, it does so in the earlier ones.
    """
    place = index_in(segments, F.col("segment")) if segments else F.lit(None)
    comings = again.select("row_id", "entry", place).toDF("again_id", "again_as", "again_in")
    is_replaced = [F.col("row_id") == F.col("again_id"), (F.col("entry") != OPEN_ROW) | (F.col("again_as") == REPLACED)]
    if segments:
        is_replaced.append(place < F.col("again_in"))
    return held.join(comings, is_replaced, how="left_anti")


def _has_begun(cut: int) -> Column:
    return F.col("visible_after").isNull() | (F.col("visible_after") < cut)
