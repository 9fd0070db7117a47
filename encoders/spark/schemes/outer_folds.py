"""The outer folds of a model's own cross-validation, which every scheme nests inside."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.core.errors import OutfoldError
from outfold.guards import refusals
from outfold.guards.refusals import Outer
from outfold.spark.engine.columns import require
from outfold.spark.inputs import key_columns
from outfold.spark.inputs.folds import STRATUM, Folds
from outfold.spark.inputs.rows import Rows
from outfold.spark.inputs.validation import Fault
from outfold.spec import Spec
from outfold.spec.plan import Plan

CheckRows = Callable[[Sequence[Fault]], Rows]  # which gives the rows to encode


@dataclass(frozen=True)
class Nesting:
    """The outer folds of some checked rows, each of which can be encoded alone."""

    rows: Rows
    labels: Sequence[int | str]  # the values of `outer_fold`
    encode: Callable[[int, float], DataFrame]  # from a fold's index and its share of the broadcast budget
    inner_folds: int = 0  # how many there are, if a training row sees all but its own

    def indices(self, only: Any = None) -> list[int]:
        """Of every outer fold, or of the one with this label."""
        return refusals.chosen_outer_folds(self.labels, only)

    def fold(self, index: int, share: float = 1) -> DataFrame:
        """One outer fold, whose broadcasts may take a `share` of the budget."""
        return self.encode(index, share).withColumn("outer_fold", F.lit(self.labels[index]))


def role(valid: Column) -> Column:
    return F.when(valid, "valid").otherwise("train")


def outer_folds(df: DataFrame, spec: Spec, outer: Outer, check: CheckRows) -> tuple[Rows, Folds, Sequence[int | str]]:
    """The checked rows, the folds that a count or a column gives them, and each fold's label."""
    if isinstance(outer, str):
        return _given(df, spec, outer, check)
    outer = refusals.checked_outer_count(outer)
    if not Plan.of(spec).unit:
        raise OutfoldError("a count in `outer` hashes each row's `id`. Set `id`, or name a column of folds.")
    rows = check([])
    return rows, Folds.draw(rows, outer, "outer"), range(outer)


def _given(df: DataFrame, spec: Spec, column: str, check: CheckRows) -> tuple[Rows, Folds, Sequence[int | str]]:
    require(df, {column: "outer"})
    refusals.check_outer_column(Plan.of(spec), column)
    rows = check(key_columns.unusable("outer fold", df.schema, column))
    require(rows.df.drop(STRATUM), {column: "outer"})
    folds = Folds.read(rows, column)
    are_numbers = key_columns.kind(df.schema[column]) in ("whole", "float")
    return rows, folds, refusals.outer_labels(rows.plan, column, folds.labels, are_numbers)
