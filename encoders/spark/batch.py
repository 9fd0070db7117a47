"""A batch for `update` on Spark: its checked rows, and all that has to be measured on them."""

from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from outfold.core.changing_rows import COMMIT
from outfold.guards import batches
from outfold.serving.entries import LABEL, OPEN_ROW, RELABELLED, REPLACED, SPAN
from outfold.serving.header import Header, SourceFacts
from outfold.spark.engine.columns import col, named, own, require, stacked
from outfold.spark.engine.differences import has_rows
from outfold.spark.engine.workspace import Workspace
from outfold.spark.events import Events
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
from outfold.spark.state.detaching import Detacher, collect_if_few, in_place_of
from outfold.spark.state.ledger import Ledger, as_entries, entries_of
from outfold.spark.state.state import State, counted_ids
from outfold.spec.plan import Plan, Tally
from outfold.spec.sources import Source

_ID, _TIME, _WEIGHT, _TRIALS = map(own, ["id", "time", "weight", "trials"])


@dataclass(frozen=True)
class Batch:
    rows: Rows
    header: Header
    held: State
    detacher: Detacher
    is_feed: bool = False  # of late labels
    is_steady: bool = False  # whether neither it nor the earlier rates read anything that could change

    @classmethod
    def of_rows(cls, df: DataFrame, rates: Rates, held: State, workspace: Workspace) -> "Batch":
        """One pass checks the rows for all the sources. A small batch is read from its source only once."""
        header = rates.header
        plan = check_columns(df, header.spec, is_batch=True)
        read = df.select(*map(col, [*plan.input_columns, *batches.change_columns(df.columns)]))
        is_plain = all(key_columns.has_text(field) or field.name in plan.lists for field in read.schema)
        # With no id, it takes all of its columns to know a batch again.
        collected = collect_if_few(read) if plan.spec.id and is_plain else None
        if collected is not None and len(collected):
            df = in_place_of(read, collected)
        rows = scan_as_batch(conform(df, header, rates.levels, collected), plan, header)
        detacher = Detacher(workspace, rates.is_unsaved_update, rows.count)
        return cls(rows, header, held, detacher, is_steady=bool(collected) and rates.refuse_changed is None)

    @classmethod
    def of_feed(cls, feed: DataFrame, rates: Rates, held: State, source: Source, workspace: Workspace) -> "Batch":
        """One target's labels that have an open row, each with that row's time and weight, and with null features."""
        header, plan, spec = rates.header, rates.header.plan, rates.header.spec
        ledger, time = held.ledgers[plan.farthest(source).index], spec.scheme.columns["time"]
        needed = {name: plan.input_columns[name] for name in (*spec.id, *source.label_columns)}
        require(feed, needed)
        row_id = stored_ids(key_columns.key(feed.schema, spec.id), header)
        given = [*needed, *batches.change_columns(feed.columns)]
        labels = feed.select(*map(col, given)).withColumn(_ID, row_id)
        # Only an open row has a time, and only a span has been counted.
        of_row = (
            entries_of(ledger.frame, SPAN, OPEN_ROW).where(ledger.is_whole_table).groupBy(F.col("row_id").alias(_ID))
        )
        values = [F.max(name).alias(own(name)) for name in ("time", "weight", "trials", "n")]
        held_rows = of_row.agg(*values, F.count("time").alias(own("rows")))
        detacher = Detacher(workspace, rates.is_unsaved_update, feed.count())
        joined = detacher.detach(labels.join(held_rows, _ID, how="left"))

        is_unmatched = F.col(_TIME).isNull()
        counts = {
            "labels": F.count("*"),
            "ambiguous": F.count_if(F.col(own("rows")) > 1),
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
        return cls(scan_as_batch(completed, plan.reading(source), header), header, held, detacher, is_feed=True)

    @property
    def row_id(self) -> Column:
        """That under which the state holds a row."""
        return stored_ids(self.rows.key(self.rows.spec.id), self.header)

    @property
    def change_columns(self) -> list[str]:
        return batches.change_columns(self.rows.df.columns)

    @property
    def commit(self) -> Column:
        return F.coalesce(number(self.rows.df.schema[COMMIT]).cast("long"), F.lit(0))

    @property
    def calendar(self) -> Calendar:
        return Calendar(self.rows)

    def measure_commits(self) -> tuple[int, int]:
        return self.rows.df.agg(F.min(self.commit), F.max(self.commit)).collect()[0]

    def remember(self) -> dict[Source, SourceFacts]:
        return build.remember(self.rows)

    def compute_digest(self) -> str:
        """Any changed value in a column that the spec names changes it."""
        df, names = self.rows.df, sorted([*self.rows.plan.input_columns, *self.change_columns])
        return df.agg(fingerprint.of_columns(df.schema, names)).collect()[0][0]

    def is_among(self, fingerprints: Collection[str], source: Source) -> bool:
        """Whether the rows have one of these with their labels as numbers, or as a usual text of a number."""
        df, target = self.rows.unguarded, source.target
        if target is None:
            return False
        y = number(df.schema[target])
        with_point = y.cast("string")
        spellings = [y, with_point, F.regexp_replace(with_point, r"\.0$", "")]
        spellings += [F.when(y == 1, yes).when(y == 0, no).otherwise(with_point) for yes, no in batches.TRUTHS]
        is_word = y.isNull() & key_columns.text(df.schema[target]).isNotNull()
        if has_rows(df.where(is_word)):
            return False  # words have one spelling
        by_spelling = []
        for spelling in spellings:
            spelt = df.withColumn(target, spelling)
            by_spelling.append(spelt.agg(fingerprint.of_rows(spelt.schema, self.rows.spec, source).alias("written")))
        return has_rows(stacked(by_spelling).where(F.col("written").isin(*fingerprints)))

    def first(self, count: int, order: Sequence[str]) -> "Batch":
        place = F.row_number().over(Window.orderBy(*map(col, order)))
        numbered = self.rows.unguarded.withColumn(own("place"), place)
        first = numbered.where(F.col(own("place")) <= count).drop(own("place"))
        return replace(self, rows=scan_as_batch(first, self.rows.plan, self.header))

    def find_corrections(self, tally: Tally) -> bool:
        """Whether a row has another level, time, weight, value or entity than the one that is held."""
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

    def list_events(self, sources: Sequence[Source], cut: int | None) -> Events:
        return Events(self, sources, cut)

    def build_ledger(self, tally: Tally, cut: int | None, again: "Batch | None" = None) -> Ledger:
        """Of the rows. Those that come `again`, or are deleted, take the place of their earlier selves."""
        ledger = Ledger.of_rows(self.rows, tally, cut, self.row_id)
        if again is not None:
            ids = again.rows.df.select(again.row_id.alias("row_id"))
            ledger = replace(ledger, again=as_entries(ids, RELABELLED if self.is_feed else REPLACED))
        return self._at_held_levels(ledger) if self.is_feed else ledger

    def count_ids(self, sources: Sequence[Source]) -> DataFrame | None:
        return counted_ids(self.rows, sources)

    def read_rates(self, header: Header, state: State) -> Rates:
        # The levels are usually read once, by `save`, and a daily loop would pile their caches up.
        with closing(Workspace.of(self.rows.df.sparkSession, None)) as brief:
            brief.may_cache = bool(header.plan.automatic)  # only choosing m reads the sums a second time
            given = self.detacher.workspace
            rates = build.read_rates(header, state, given if given.scratch else brief)
        return replace(rates, refuse_changed=None) if self.is_steady else rates

    def _at_held_levels(self, ledger: Ledger) -> Ledger:
        """The spans of a feed, moved to the levels that the open rows have."""
        open_rows = self.held.ledgers[ledger.tally.index].open_rows.drop("time", "weight", "trials", "label")
        ids = self.rows.df.select(self.row_id.alias("row_id"))
        places = self.detacher.detach(open_rows.join(ids, "row_id", how="left_semi"))
        spans = ledger.spans.where(ledger.is_whole_table).drop("grouping", "level", "entity")
        return replace(
            ledger, frame=stacked([spans.join(places, "row_id", how="inner"), entries_of(ledger.frame, LABEL)])
        )


def scan_as_batch(df: DataFrame, plan: Plan, header: Header) -> Rows:
    """The checked rows, with the origins and the edges that the fit chose."""
    rows = scheme_of(plan).scan_and_check(df, known=header.known_labels)
    return replace(rows.with_origins(header.origins), edges=header.edges)
