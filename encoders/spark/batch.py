"""A batch for `update` on Spark: its checked rows, and all that has to be measured on them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from outfold.guards import batches
from outfold.serving import entries
from outfold.serving.entries import RELABELLED, REPLACED
from outfold.serving.header import Header, SourceFacts
from outfold.spark.engine.columns import col, named, own, require, stacked, total
from outfold.spark.engine.differences import has_rows
from outfold.spark.inputs import fingerprint, key_columns
from outfold.spark.inputs.checking import check_columns
from outfold.spark.inputs.rows import Rows
from outfold.spark.inputs.target import number
from outfold.spark.inputs.validation import survey
from outfold.spark.rates import build
from outfold.spark.rates.rates import Rates
from outfold.spark.schemes import scheme_of
from outfold.spark.serving.conforming import conform
from outfold.spark.serving.stored_rows import stored_ids
from outfold.spark.state.calendar import Calendar
from outfold.spark.state.ledger import Ledger, as_entries
from outfold.spark.state.state import State, counted_ids
from outfold.spark.state.timeline import Timeline
from outfold.spec.plan import Plan, Tally
from outfold.spec.sources import Source

_ID, _TIME, _WEIGHT, _TRIALS = map(own, ["id", "time", "weight", "trials"])


@dataclass(frozen=True)
class Batch:
    rows: Rows
    header: Header
    held: State
    is_feed: bool = False  # of late labels

    @classmethod
    def of_rows(cls, df: DataFrame, rates: Rates, held: State) -> "Batch":
        """One pass checks the rows for all the sources."""
        header = rates.header
        plan = check_columns(df, header.spec, is_batch=True)
        return cls(_scan(conform(df, header, rates.levels), plan, header), header, held)

    @classmethod
    def of_feed(cls, feed: DataFrame, rates: Rates, held: State, source: Source) -> "Batch":
        """One target's labels that have an open row, each with that row's time and weight, and with null features."""
        header, plan, spec = rates.header, rates.header.plan, rates.header.spec
        ledger, time = held.ledgers[plan.farthest(source).index], spec.scheme.columns["time"]
        given = {name: plan.input_columns[name] for name in (*spec.id, *source.label_columns)}
        require(feed, given)
        row_id = stored_ids(key_columns.key(feed.schema, spec.id), header)
        labels = feed.select(*map(col, given)).distinct().withColumn(_ID, row_id)
        # Only an open row has a time, and only a span has been counted.
        of_row = ledger.frame.where(ledger.is_whole_table).groupBy(F.col("row_id").alias(_ID))
        values = [F.max(name).alias(own(name)) for name in ("time", "weight", "trials", "n")]
        held_rows = of_row.agg(*values, F.count("time").alias(own("rows")))
        joined = labels.join(held_rows, _ID, how="left")

        is_unmatched = F.col(_TIME).isNull()
        counts = {
            "labels": F.coalesce(F.sum(F.greatest(own("rows"), F.lit(1))), F.lit(0)),
            "ids": F.count_distinct(_ID),
            "unmatched": F.count_if(is_unmatched),
            "example": F.min(F.when(is_unmatched, F.col(_ID))),
            "not_kept": F.count_if(is_unmatched & F.col(own("n")).isNotNull()),
        }
        faults = [fault for name in spec.id for fault in key_columns.unusable("id", joined.schema, name)]
        may_have_expired = bool(ledger.tally.horizon.window) and time not in feed.columns
        batches.check_feed(**survey(joined, faults, counts), may_have_expired=may_have_expired)

        filled = dict.fromkeys(plan.level_columns, F.lit(None).cast("string"))
        filled |= dict.fromkeys(plan.lists, F.lit(None).cast("array<string>"))
        filled[time] = F.timestamp_micros(_TIME)
        for name, value in (
            (source.weight, F.col(_WEIGHT)),
            (source.trials, F.col(_TRIALS)),
            (source.entity, F.lit("")),
        ):
            if name:
                filled[name] = value
        completed = joined.where(~is_unmatched).select(*named(filled | {name: col(name) for name in given}))
        return cls(_scan(completed, plan.reading(source), header), header, held, is_feed=True)

    @property
    def row_id(self) -> Column:
        """That under which the state holds a row."""
        return stored_ids(self.rows.key(self.rows.spec.id), self.header)

    @property
    def calendar(self) -> Calendar:
        return Calendar(self.rows)

    def remember(self) -> dict[Source, SourceFacts]:
        return build.remember(self.rows)

    def compute_digest(self) -> str:
        """Any changed value in a column that the spec names changes it."""
        df = self.rows.df
        return df.agg(fingerprint.of_columns(df.schema, sorted(self.rows.plan.input_columns))).collect()[0][0]

    def is_among(self, fingerprints: Collection[str], source: Source) -> bool:
        """Whether the rows have one of these with their labels as numbers, or as a usual text of a number."""
        df, target = self.rows.unguarded, source.target
        if target is None:
            return False
        y = number(df.schema[target])
        with_point = y.cast("string")
        spellings = [y, with_point, F.regexp_replace(with_point, r"\.0$", "")]
        spellings += [F.when(y == 1, yes).when(y == 0, no).otherwise(with_point) for yes, no in batches.TRUTHS]
        # A label that is a word has one spelling.
        words = F.count_if(y.isNull() & key_columns.text(df.schema[target]).isNotNull())
        spelt = [df.withColumn(target, spelling) for spelling in spellings]
        others = stacked(
            each.agg(fingerprint.of_rows(each.schema, self.rows.spec, source).alias("of")) for each in spelt
        )
        return not df.agg(words).collect()[0][0] and has_rows(others.where(F.col("of").isin(*fingerprints)))

    def first(self, count: int, order: Sequence[str]) -> "Batch":
        place = F.row_number().over(Window.orderBy(*map(col, order)))
        numbered = self.rows.unguarded.withColumn(own("place"), place)
        first = numbered.where(F.col(own("place")) <= count).drop(own("place"))
        return replace(self, rows=_scan(first, self.rows.plan, self.header))

    def find_corrections(self, tally: Tally) -> bool:
        """Whether a row has another level, time, weight or entity than the one that is held."""
        held = self.held.ledgers[tally.index]
        # A null and an empty level differ, and `xxhash64` would skip a null.
        texts = [F.col(name).cast("string") for name in held.open_rows.columns]
        digest = F.xxhash64(*texts, *(text.isNull() for text in texts)).alias("digest")
        sent = Ledger.of_rows(self.rows, tally, self.header.cut, self.row_id).unexpired(self.header.cut)
        ids = self.rows.df.select(self.row_id.alias("row_id"))
        earlier = held.open_rows.join(ids, "row_id", how="left_semi").select("row_id", "grouping", digest)
        later = sent.open_rows.select("row_id", "grouping", digest)
        lost = earlier.join(later, "digest", how="left_anti")

        # Only a level that is still held is compared, so that a repeated batch cannot bring a forgotten one back.
        gained = later.join(earlier, "digest", how="left_anti").join(earlier, ["row_id", "grouping"], how="left_semi")
        back_in_window = later.join(held.frame.where(held.is_whole_table), "row_id", how="left_anti")
        return has_rows(stacked([lost, gained, back_in_window]))

    def build_state(self, sources: Sequence[Source], cut: int | None, force: bool) -> tuple[State, int]:
        """What the batch brings to these sources, and how many rows take an earlier one's place in the first."""
        rows, plan = self.rows, self.rows.plan
        replaced = [0 for _ in sources]
        if sources and rows.spec.id:
            by_id = self._match_ids(sources, cut)
            is_replaced = [F.col("replaceable").bitwiseAND(entries.bit_of(source, plan)) > 0 for source in sources]
            counts_twice = F.col("counting").bitwiseAND(F.col("counted")).bitwiseAND(F.bitwise_not("replaceable")) > 0
            counts = [F.sum(F.when(is_its, F.col("copies")).otherwise(0)) for is_its in is_replaced]
            example, *replaced = by_id.agg(F.min(F.when(counts_twice, F.col("row_id"))), *counts).collect()[0]
            if example is not None and not force:
                raise batches.overlap(example)

        ledgers = {}
        for index, source in enumerate(sources):
            again = None
            if replaced[index]:
                ids = by_id.where(is_replaced[index]).select("row_id")
                again = as_entries(ids, RELABELLED if self.is_feed else REPLACED)
            for tally in plan.only(source).tallies:
                ledger = Ledger.of_rows(rows, tally, cut, self.row_id)
                ledgers[tally.index] = replace(self._at_held_levels(ledger) if self.is_feed else ledger, again=again)
        return State(ledgers, counted_ids(rows, sources)), replaced[0] if sources else 0

    def _match_ids(self, sources: Sequence[Source], cut: int | None) -> DataFrame:
        """For each `row_id`, the sources that it is `counting` for, is `counted` by and is `replaceable` in."""
        rows, plan = self.rows, self.header.plan
        by_bit = {entries.bit_of(source, plan): source for source in sources}
        counting = total([F.when(self._can_count(source, cut), bit).otherwise(0) for bit, source in by_bit.items()])
        sent = rows.df.select(self.row_id.alias("row_id"), counting.alias("counting"), F.lit(1).alias("copies"))

        known = [] if self.held.ids is None else [self.held.ids.select("id_hash", F.col("sources").alias("counted"))]
        for source in sources if cut is not None else ():
            ledger = self.held.ledgers[plan.farthest(source).index]
            its_rows = ledger.frame.where(ledger.is_whole_table & F.col("row_id").isNotNull())
            bit = F.lit(entries.bit_of(source, plan))
            known.append(its_rows.select(F.xxhash64("row_id").alias("id_hash"), bit.alias("replaceable")))
        # Unlike a semi join, an inner one lets Spark hold the batch in memory, and stream the history past it.
        hashes = F.array(
            F.xxhash64(self.row_id), fingerprint.id_hash(rows.df.schema, rows.spec)
        )  # as masked, and plain
        ids = rows.df.select(self.row_id.alias("row_id"), F.explode(F.array_distinct(hashes)).alias("id_hash"))
        earlier = stacked(known).join(ids, "id_hash", how="inner")
        both = stacked([sent.withColumns(dict.fromkeys(["counted", "replaceable"], F.lit(0))), earlier])
        bits = [F.bit_or(name).alias(name) for name in ("counting", "counted", "replaceable")]
        return both.groupBy("row_id").agg(F.sum("copies").alias("copies"), *bits)

    def _can_count(self, source: Source, cut: int | None) -> Column:
        """Whether a row counts for the source at this cut, or will at a later one."""
        if cut is None:
            return self.rows.labels(source).weight > 0
        spans = Timeline(self.rows, self.rows.plan.farthest(source)).spans
        lasts = [span.after.isNotNull() & (F.coalesce(span.until, F.lit(cut)) >= cut) for span in spans]
        return reduce(or_, lasts) & (self.rows.labels(source).weight > 0)

    def _at_held_levels(self, ledger: Ledger) -> Ledger:
        """The spans of a feed, moved to the levels that the open rows have."""
        places = self.held.ledgers[ledger.tally.index].open_rows.drop("time", "weight", "trials")
        spans = ledger.spans.where(ledger.is_whole_table).drop("grouping", "level", "entity")
        return replace(ledger, frame=spans.join(places, "row_id", how="inner"))


def _scan(df: DataFrame, plan: Plan, header: Header) -> Rows:
    """The checked rows, with the origins and the edges that the fit chose."""
    rows = scheme_of(plan).scan_and_check(df, known=header.known_labels)
    by_source = {}
    for name, labels in rows.by_source.items():
        by_source[name] = replace(labels, origin=header.sources[name].origin)
    return replace(rows, by_source=by_source, edges=header.edges)
