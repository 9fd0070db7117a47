"""Giving the leak-free values to a copy of the training frame, which would otherwise see its own labels.

A filter, a sort, a cache or a union makes a new DataFrame of the same rows, so rows are recognised by their values.
That takes two steps. One Spark job decides whether the frame is a copy at all, because new rows may number their ids
from 0 again. Then a join gives each training row its value. The join never reads the label: if it did, the value
that a row gets would depend on its label.
"""

from collections.abc import Sequence
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.core.errors import OutfoldError, listed
from outfold.spark.engine.columns import col, own
from outfold.spark.engine.differences import has_rows
from outfold.spark.inputs import fingerprint, key_columns
from outfold.spec import Spec
from outfold.spec.plan import Plan

_ROW, _VALUES, _TWINS = own("row"), own("leak_free"), own("twins")


class Training(NamedTuple):
    spec: Spec
    given: DataFrame  # as the fit got it
    leak_free: DataFrame  # the same rows, with the encoded columns

    def find_identity(self, df: DataFrame) -> list[str] | None:
        """The columns that tell which training row a row is, or None if the frame holds no training rows."""
        spec, plan = self.spec, Plan.of(self.spec)
        shared = sorted(_plain_columns(df) & _plain_columns(self.given))
        unlabelled = [name for name in shared if name not in plan.label_columns]
        label = [source.target for source in plan.targets if source.target in shared]
        if spec.id and {*spec.id} <= {*shared}:
            identity = [name for name in unlabelled if name in (*spec.id, *plan.level_columns, spec.scheme.sequence)]
            return identity if self._is_copy_by_id(df, [*identity, *label]) else None
        # Features alone say nothing: they are all that new rows need, and new rows repeat them.
        is_telling = label or {*unlabelled} - {*plan.level_columns, *spec.id, spec.scheme.fold_rule.column}
        return unlabelled if is_telling and self._is_copy_by_values(df, [*unlabelled, *label]) else None

    def _is_copy_by_id(self, df: DataFrame, names: list[str]) -> bool:
        """Most rows that have a training row's id have its features and its label too, so ids are not just reused."""
        here = df.select(self._hash(df, self.spec.id), self._hash(df, names).alias("here"))
        trained = F.collect_set(self._hash(self.given, names)).alias("trained")
        by_id = self.given.groupBy(self._hash(self.given, self.spec.id)).agg(trained)
        is_same = F.array_contains("trained", F.col("here"))
        return _holds(here.join(by_id, _ROW, how="inner"), F.avg(is_same.cast("int")) >= 0.5)

    def _is_copy_by_values(self, df: DataFrame, names: list[str]) -> bool:
        """Every row is a training row. Or else the frame holds all the training rows, and most of those are unique."""
        by_row = [frame.groupBy(self._hash(frame, names)).count() for frame in (df, self.given)]
        counts = by_row[0].join(by_row[1], _ROW, how="full").toDF(_ROW, "here", "trained").fillna(0)
        here, trained = F.col("here"), F.col("trained")
        # A filter keeps all of a row's duplicates or none, whereas a split of the rows divides them.
        is_subset = (F.sum(here) > 0) & F.every(F.when(trained > 0, here % trained == 0).otherwise(False))
        is_superset = F.every(here >= trained) & (2 * F.count_if(trained == 1) > F.sum(trained))
        return _holds(counts, is_subset | is_superset)

    def _hash(self, df: DataFrame, names: Sequence[str]) -> Column:
        """A value hashes alike after a cast between numbers and booleans, as Spark ML makes of a label."""
        plan = Plan.of(self.spec)
        keys = {*self.spec.id, *plan.level_columns} - {*plan.bins}
        texts = [key_columns.text(df.schema[name]) for name in names if name in keys]
        others = [fingerprint.hash_of(df.schema, [name]) for name in names if name not in keys]
        return F.xxhash64(key_columns.joined(texts), *others).alias(_ROW)

    def restore(self, df: DataFrame, served: DataFrame, identity: Sequence[str]) -> DataFrame:
        """The `served` frame, in which each training row has its leak-free values."""
        encoded = self.leak_free.columns[len(self.given.columns) :]
        values = F.struct(*map(col, encoded))
        # Of two rows that look the same and lie in different folds, each one's value holds the other's label.
        are_twins = F.min(values) != F.max(values)
        by_row = self.leak_free.groupBy(self._hash(self.leak_free, identity))
        trained = by_row.agg(F.min(values).alias(_VALUES), are_twins.alias(_TWINS))
        joined = served.select("*", self._hash(served, identity)).join(trained, _ROW, how="left")
        if has_rows(joined.where(col(_TWINS))):
            raise OutfoldError(
                f"these are training rows, and {listed(identity)} cannot tell which, so they would see their own "
                "labels. Keep a unique `id` and the scheme's columns, or transform the whole training frame and "
                "then filter it."
            )
        chosen = F.coalesce(col(_VALUES), values)
        return joined.select(*map(col, df.columns), *(chosen[name].alias(name) for name in encoded))


def _plain_columns(df: DataFrame) -> set[str]:
    return {field.name for field in df.schema if key_columns.has_text(field)}


def _holds(df: DataFrame, aggregate: Column) -> bool:
    return bool(df.agg(aggregate).collect()[0][0])
