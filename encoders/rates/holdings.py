"""All that a version holds about its rows, in the form in which a batch is added to it."""

from collections.abc import Sequence
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.engine.columns import own, stacked
from outfold.inputs.rows import Rows
from outfold.rates import groupings, open_rows, spans, version_rows
from outfold.serving.header import Header
from outfold.spec import Spec


class Holdings(NamedTuple):
    spec: Spec
    spans: DataFrame
    open_rows: DataFrame | None

    @classmethod
    def restore(
        cls, header: Header, levels: DataFrame, history: DataFrame | None, measures: Sequence[str]
    ) -> "Holdings":
        """From the version's `history`. Without a cut it has none: the levels and the priors are all there is."""
        spec = header.spec
        if history is None or header.cut is None:
            priors = version_rows.small(levels.sparkSession, version_rows.priors(header))
            whole_table = priors.where(F.col("feature") == spec.features[0].name).drop("feature")
            stored = stacked([version_rows.conformed(levels), whole_table])
            return cls(spec, spans.restored(header, stored, measures), None)
        still_open = open_rows.restored(spec, history, header.cut) if open_rows.are_kept(spec) else None
        return cls(spec, spans.restored(header, history.where(F.col("kind") == "span"), measures), still_open)

    @property
    def replaceable_ids(self) -> DataFrame:
        """The ids that a batch may bring again, in a column that no input has."""
        held = [self.spans] if self.open_rows is None else [self.spans, self.open_rows]
        ids = stacked(each.where(groupings.is_whole_table(self.spec)).select("row_id") for each in held)
        return ids.where(F.col("row_id").isNotNull()).toDF(own("held_id"))

    def replaced_by(self, rows: Rows) -> DataFrame:
        """The `row_id` of each of these rows that has an earlier self."""
        ids = rows.df.select(rows.key(self.spec.id).alias("row_id"))
        return ids.join(self.replaceable_ids, F.col("row_id") == F.col(own("held_id")), how="left_semi")

    def find_corrections(self, rows: Rows, cut: int) -> bool:
        """Whether any of these rows has another level, time, weight or entity than its earlier self."""
        if self.open_rows is None:
            return False
        values = open_rows.values(self.spec)
        # A null and an empty level differ, and `xxhash64` would skip a null.
        texts = [F.col(name).cast("string") for name in values]
        digest = F.xxhash64(*(part for text in texts for part in (text, text.isNull())))
        sent = open_rows.of_rows(rows).withColumn("digest", digest)
        held = self.open_rows.select("row_id", "grouping", digest.alias("digest"))
        unknown = sent.join(held.select("digest"), "digest", how="left_anti")
        # Only a level that is still held is compared, so that a repeated batch cannot bring a forgotten one back.
        changed = unknown.join(held.drop("digest"), ["row_id", "grouping"], how="left_semi")
        back_in_window = open_rows.in_window(self.spec, unknown.where(groupings.is_whole_table(self.spec)), cut)
        back_in_window = back_in_window.join(
            self.replaceable_ids, F.col("row_id") == F.col(own("held_id")), how="left_anti"
        )
        return not stacked([changed.select("row_id"), back_in_window.select("row_id")]).isEmpty()

    def without(self, rows: Rows) -> "Holdings":
        """Less the earlier selves of these rows."""
        ids = rows.df.select(rows.key(self.spec.id).alias("row_id"))
        still_open = None if self.open_rows is None else self.open_rows.join(ids, "row_id", how="left_anti")
        return Holdings(self.spec, self.spans.join(ids, "row_id", how="left_anti"), still_open)

    def plus(self, other: "Holdings") -> "Holdings":
        both = [each.open_rows for each in (self, other) if each.open_rows is not None]
        return Holdings(self.spec, stacked([self.spans, other.spans]), stacked(both) if both else None)

    def count_expired(self, cut: int | None) -> int:
        """The labelled rows that are out of the window at this cut."""
        if cut is None or not self.spec.horizon.window:
            return 0
        once_each = self.spans.where(groupings.is_whole_table(self.spec))
        rows = F.col("rows" if self.spec.weight else "n")
        # A row that has its id may have two spans, its provisional label's and its own. It leaves with the later.
        by_id = once_each.groupBy("row_id").agg(
            F.sum(F.when(F.col("until") < cut, rows)).alias("ended"), F.max("until").alias("until")
        )
        expired = F.when(F.col("row_id").isNull(), F.col("ended")).when(F.col("until") < cut, 1)
        return round(by_id.agg(F.sum(expired)).collect()[0][0] or 0)
