"""Giving the leak-free values to a copy of the training frame, which would otherwise see its own labels.

A filter, a sort, a cache or a union makes a new DataFrame of the same rows, so rows are recognised by their values.
That takes two steps. One Spark job decides whether the frame is a copy at all, because new rows may number their ids
from 0 again. Then a join gives each training row its value. The join never reads the label: if it did, the value
that a row gets would depend on its label.
"""

from collections.abc import Sequence
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.core.errors import OutfoldError, listed
from outfold.spark.engine.columns import col, own
from outfold.spark.engine.differences import has_rows
from outfold.spark.inputs import key_columns
from outfold.spec import Spec
from outfold.spec.plan import Plan

_ROW, _VALUES = own("row"), own("leak_free")


class Training(NamedTuple):
    spec: Spec
    given: DataFrame  # as the fit got it
    leak_free: DataFrame  # the same rows, with the encoded columns

    @property
    def encoded_columns(self) -> list[str]:
        return self.leak_free.columns[len(self.given.columns) :]

    def find_identity(self, df: DataFrame) -> list[str] | None:
        """The columns that tell which training row a row is, or None if the frame holds no training rows."""
        spec, plan = self.spec, Plan.of(self.spec)
        shared = [field.name for field in df.schema if field.name in self.given.columns and self._is_plain(field)]
        unlabelled = [name for name in shared if name not in plan.label_columns]
        label = [name for name in shared if any(name == source.target for source in plan.targets)]
        if spec.id and all(name in shared for name in spec.id):
            identity = [name for name in unlabelled if name in (*spec.id, *plan.level_columns, spec.scheme.sequence)]
            return identity if _is_copy_by_id(self._compare(df, spec.id, [*identity, *label])) else None
        # Features alone say nothing: they are all that new rows need, and new rows repeat them.
        is_telling = label or {*unlabelled} - {*plan.level_columns, *spec.id, spec.scheme.fold_rule.column}
        if is_telling and _is_copy_by_values(self._compare(df, unlabelled, [*unlabelled, *label])):
            return unlabelled
        return None

    def _is_plain(self, field: T.StructField) -> bool:
        return key_columns.has_text(field) and key_columns.has_text(self.given.schema[field.name])

    def _compare(self, df: DataFrame, anchor: Sequence[str], whole: Sequence[str]) -> Row:
        """Counts of the rows that the two frames share, by their `whole` values or by their `anchor` alone."""

        def hashed(frame: DataFrame, here: int, trained: int) -> DataFrame:
            hashes = self._hash(frame, anchor).alias("anchor"), self._hash(frame, whole).alias("whole")
            return frame.select(*hashes, F.lit(here).alias("here"), F.lit(trained).alias("trained"))

        here, trained = F.col("here"), F.col("trained")
        both = hashed(df, 1, 0).union(hashed(self.given, 0, 1)).repartition("anchor")
        rows = both.groupBy("anchor", "whole").agg(F.sum(here).alias("here"), F.sum(trained).alias("trained"))
        # A filter keeps all of a row's duplicates or none, whereas a split of the rows divides them.
        is_repeated_whole = F.coalesce(here % F.when(trained > 0, trained) == 0, F.lit(False))
        anchors = rows.groupBy("anchor").agg(
            F.sum(here).alias("here"),
            F.sum(trained).alias("trained"),
            F.sum(F.when(trained > 0, here)).alias("same"),
            F.sum(F.when(is_repeated_whole, here)).alias("copied"),
            F.count_if((trained == 1) & (here > 0)).alias("unique_found"),
            F.sum(F.when(here >= trained, trained)).alias("trained_found"),
        )
        known = F.when(trained > 0, here).alias("known")
        counts = anchors.drop("anchor").select("*", known)
        return counts.agg(*(F.coalesce(F.sum(name), F.lit(0)).alias(name) for name in counts.columns)).collect()[0]

    def _hash(self, df: DataFrame, names: Sequence[str]) -> Column:
        """A value hashes alike after a cast between numbers and booleans, as Spark ML makes of a label."""
        plan, values = Plan.of(self.spec), []
        for name in names:
            field = df.schema[name]
            is_key = name in (*self.spec.id, *plan.level_columns) and name not in plan.bins
            if is_key or key_columns.kind(field) in ("text", "date", "time"):
                value = key_columns.text(field)
            else:
                value = col(name).cast("double")
            values += [value, value.isNull()]  # xxhash64 skips a null
        return F.xxhash64(*values)

    def restore(self, df: DataFrame, served: DataFrame, identity: Sequence[str]) -> DataFrame:
        """The `served` frame, in which each training row has its leak-free values."""
        values = F.struct(*map(col, self.encoded_columns))
        rows = self.leak_free.select(self._hash(self.leak_free, identity).alias(_ROW), values.alias(_VALUES))
        by_row = rows.groupBy(_ROW).agg(F.min(_VALUES).alias(_VALUES), F.max(_VALUES).alias(own("other")))
        self._refuse_twins(df, by_row, identity)
        joined = served.withColumn(_ROW, self._hash(served, identity)).join(by_row, _ROW, how="left")
        is_new = F.col(_VALUES).isNull()
        chosen = [
            F.when(is_new, col(name)).otherwise(F.col(_VALUES).getField(name)).alias(name)
            for name in self.encoded_columns
        ]
        return joined.select(*map(col, df.columns), *chosen)

    def _refuse_twins(self, df: DataFrame, by_row: DataFrame, identity: Sequence[str]) -> None:
        """Of two rows that look the same and lie in different folds, each one's value holds the other's label."""
        twins = by_row.where(~F.col(_VALUES).eqNullSafe(F.col(own("other"))))
        if has_rows(df.select(self._hash(df, identity).alias(_ROW)).join(twins, _ROW, how="left_semi")):
            raise OutfoldError(
                f"these are training rows, and {listed(identity)} cannot tell which, so they would see their own "
                "labels. Keep a unique `id` and the scheme's columns, or transform the whole training frame and "
                "then filter it."
            )


def _is_copy_by_id(counts: Row) -> bool:
    """Most rows that have a training row's id have its features and its label too, so the ids are not just reused."""
    return counts.same > 0 and 2 * counts.same >= counts.known


def _is_copy_by_values(counts: Row) -> bool:
    """Every row is a training row. Or else the frame holds all the training rows, and most of those are unique."""
    is_subset = counts.copied == counts.here > 0
    is_superset = counts.trained_found == counts.trained and 2 * counts.unique_found > counts.trained
    return is_subset or is_superset
