"""The outer folds of a model's own cross-validation, which every scheme nests inside."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.core import instants, keys, limits
from outfold.core.errors import OutfoldError, listed
from outfold.engine.columns import require
from outfold.inputs import key_columns
from outfold.inputs.folds import Folds
from outfold.inputs.rows import Rows, id_of
from outfold.inputs.validation import Fault
from outfold.spec import Spec
from outfold.spec.plan import Plan

Outer = int | str | Sequence[instants.Instant]
CheckRows = Callable[[Sequence[Fault]], Rows]


@dataclass(frozen=True)
class Nesting:
    """The outer folds of some checked rows, each of which can be encoded alone."""

    rows: Rows
    labels: Sequence[int | str]  # the values of `outer_fold`
    encode: Callable[[int, float], DataFrame]  # from a fold's index and its share of the broadcast budget
    inner_folds: int = 0  # how many there are, if a training row sees all but its own

    def indices(self, only: Any = None) -> list[int]:
        """Of every outer fold, or of the one with this label."""
        if only is None:
            return list(range(len(self.labels)))
        texts = [keys.text(each) for each in self.labels]
        if keys.text(only) not in texts:
            raise OutfoldError(f"`only` is {only!r}. Choose from {listed(self.labels)}.")
        return [texts.index(keys.text(only))]

    def fold(self, index: int, share: float = 1) -> DataFrame:
        """One outer fold, whose broadcasts may take a `share` of the budget."""
        return self.encode(index, share).withColumn("outer_fold", F.lit(self.labels[index]))


def role(valid: Column) -> Column:
    return F.when(valid, "valid").otherwise("train")


def outer_folds(df: DataFrame, spec: Spec, outer: Outer, check: CheckRows) -> tuple[Rows, Folds, Sequence[int | str]]:
    """The checked rows, the folds that a count or a column gives them, and each fold's label."""
    if isinstance(outer, str):
        return _given(df, spec, outer, check)
    if not isinstance(outer, int) or not 2 <= outer <= limits.FOLDS:
        raise OutfoldError(
            f"`outer` is {outer!r}. Give a count from 2 to {limits.FOLDS} or a column; cut times need `as_of`."
        )
    if not (Plan.of(spec).unit or id_of(df, spec)):
        raise OutfoldError("a count in `outer` hashes each row's `id`. Set `id`, or name a column of folds.")
    rows = check([])
    return rows, Folds.draw(rows, outer, "outer"), range(outer)


def _given(df: DataFrame, spec: Spec, column: str, check: CheckRows) -> tuple[Rows, Folds, Sequence[int | str]]:
    require(df, {column: "outer"})
    if column in [source.target for source in Plan.of(spec).targets]:
        raise OutfoldError(f"`outer` is the target {column!r}, which leaks it. Name a fold column.")
    rows = check(key_columns.unusable("outer fold", df.schema, column))
    folds = Folds.read(rows, column)
    if column == spec.scheme.fold_rule.column and len(folds) < 3:
        raise OutfoldError(f"{column!r} leaves a single inner fold. Give three or more.")
    if key_columns.kind(df.schema[column]) in ("whole", "float"):
        return rows, folds, [int(label) for label in folds.labels]
    return rows, folds, folds.labels
