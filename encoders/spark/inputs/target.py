"""Labels as numbers: one for a binary or regression target, and a 0 or 1 for each class otherwise."""

from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.core import limits
from outfold.core.errors import OutfoldError
from outfold.guards import refusals
from outfold.spark.engine.columns import col
from outfold.spark.engine.differences import ratio, text_to_double
from outfold.spark.inputs import key_columns
from outfold.spark.inputs.validation import Fault, distinct
from outfold.spec.sources import Source


@dataclass(frozen=True)
class Target:
    source: Source
    labels: tuple[str, ...]  # the classes, or the labels seen beside `positive`

    @classmethod
    def find(cls, df: DataFrame, source: Source, known: tuple[str, ...] = ()) -> "Target":
        """Find the labels where the spec leaves them open. `known` are those of an earlier fit."""
        if source.target is None:
            return cls(source, ())
        if source.task == "multiclass":
            return cls(source, source.classes or known or _classes(df, source))
        if source.positive is None:
            return cls(source, ())
        labels = sorted({*known, *distinct(df, key_columns.text(df.schema[source.target]), most=8)})
        refusals.check_positive(source, labels)
        return cls(source, tuple(labels))

    @property
    def classes(self) -> tuple[str, ...] | None:
        return self.labels if self.source.task == "multiclass" else None

    def values(self, schema: T.StructType) -> list[Column]:
        """Doubles, null where the row has no label. With `trials`, it is the share of them that succeeded."""
        if self.source.column is None:
            return [F.lit(1.0)]
        field = schema[self.source.column]
        if self.source.trials:
            return [ratio(number(field), number(schema[self.source.trials]))]
        if self.source.task == "regression" or (self.source.task == "binary" and self.source.positive is None):
            return [number(field)]
        return [
            (key_columns.text(field) == F.lit(label)).cast("double") for label in self.classes or [self.source.positive]
        ]

    def values_of(self, label: str) -> list[float]:
        """The same for one label written in the spec."""
        return refusals.provisional_values(self.source, self.labels, label)

    def faults(self, schema: T.StructType) -> list[Fault]:
        name = self.source.column
        if name is None:
            return []
        field = schema[name]
        if self.source.trials:
            return _count_faults(field, schema[self.source.trials])
        if self.classes:
            stranger = ~key_columns.text(field).isin(*self.classes)
            rule = refusals.not_among(self.classes)
            return [*key_columns.inexact("target", schema, [name]), Fault("target", name, stranger, rule)]
        if self.source.positive is not None:
            return key_columns.inexact("target", schema, [name])
        if self.source.task == "regression":
            return [Fault("value" if self.source.value else "target", name, not_finite(field), refusals.NOT_FINITE)]
        is_other = (number(field) != 0) & (number(field) != 1)
        return [Fault("target", name, not_finite(field) | is_other, refusals.NOT_BINARY)]


def number(field: T.StructField) -> Column:
    """A double, in which NaN is null and `true` is 1."""
    column, family = col(field.name), key_columns.kind(field)
    if family in ("date", "time"):
        raise OutfoldError(refusals.times_for_numbers(field.name))
    if family == "text":
        column = column.cast("string")
        truth = F.when(F.lower(column) == "true", 1.0).when(F.lower(column) == "false", 0.0)
        return F.nanvl(F.coalesce(text_to_double(column), truth), F.lit(None))
    return F.nanvl(column.cast("double"), F.lit(None)) if family == "float" else column.cast("double")


def not_finite(field: T.StructField) -> Column:
    """Text that is no number, or a number whose square would overflow. Null and NaN are not faults."""
    huge = F.abs(number(field)) > refusals.LARGEST_NUMBER
    if key_columns.kind(field) != "text":
        return huge
    return huge | (number(field).isNull() & (F.lower(col(field.name).cast("string")) != "nan"))


def _count_faults(successes: T.StructField, trials: T.StructField) -> list[Fault]:
    def is_no_count(field: T.StructField) -> Column:
        value = number(field)
        return not_finite(field) | (value < 0) | (value != F.rint(value)) | (value > refusals.MOST_TRIALS)

    rule, too_many = refusals.NOT_A_COUNT, refusals.more_than(trials.name)
    return [
        Fault("trials", trials.name, number(trials).isNull() | is_no_count(trials), rule),
        Fault("target", successes.name, is_no_count(successes), rule),
        Fault("target", successes.name, number(successes) > number(trials), too_many),
    ]


def _classes(df: DataFrame, source: Source) -> tuple[str, ...]:
    field = df.schema[str(source.target)]
    found = distinct(df, key_columns.text(field), most=limits.CLASSES)
    return refusals.checked_classes(source, found, are_numbers=key_columns.kind(field) in ("whole", "float"))
