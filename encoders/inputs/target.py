"""Labels as numbers: one for a binary or regression target, and a 0 or 1 for each class otherwise."""

import re
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.core import limits
from outfold.core.errors import OutfoldError, listed
from outfold.engine.columns import col
from outfold.engine.differences import ratio, text_to_double
from outfold.inputs import key_columns
from outfold.inputs.validation import Fault, distinct
from outfold.spec.sources import Source

_BINARY = {"0": 0.0, "1": 1.0, "false": 0.0, "true": 1.0}
_MOST_TRIALS = 1e15  # up to which a count comes back whole from its share


@dataclass(frozen=True)
class Target:
    source: Source
    labels: tuple[str, ...]  # the classes, or the labels seen beside `positive`

    @classmethod
    def find(cls, df: DataFrame, source: Source, known: tuple[str, ...] = ()) -> "Target":
        """Find the labels where the spec leaves them open. `known` are those of an earlier fit."""
        assert source.target is not None
        if source.task == "multiclass":
            return cls(source, source.classes or known or _classes(df, source.target))
        if source.positive is None:
            return cls(source, ())
        labels = sorted({*known, *distinct(df, key_columns.text(df.schema[source.target]), most=8)})
        holds = f"target {source.target!r} holds {listed(labels)}"
        if len(labels) > 2:
            raise OutfoldError(f"{holds}, more than two labels. Merge them, or set `task: multiclass`.")
        if len(labels) == 2 and source.positive not in labels:
            raise OutfoldError(f"{holds}, and `positive` is {source.positive!r}. Set `positive` to one of them.")
        for label in labels:
            if source.positive not in labels and _meaning(label) == _meaning(source.positive):
                raise OutfoldError(
                    f"{holds}, and `positive` is {source.positive!r}, so no row would count as positive. "
                    "Spell `positive` as the target does."
                )
        return cls(source, tuple(labels))

    @property
    def classes(self) -> tuple[str, ...] | None:
        return self.labels if self.source.task == "multiclass" else None

    @property
    def has_classes(self) -> bool:
        """Whether each of a row's values is 0 or 1."""
        return self.source.task != "regression" and not self.source.trials

    def values(self, schema: T.StructType) -> list[Column]:
        """Doubles, null where the row has no label. With `trials`, it is the share of them that succeeded."""
        if self.source.target is None:
            return [F.lit(1.0)]
        field = schema[self.source.target]
        if self.source.trials:
            return [ratio(number(field), number(schema[self.source.trials]))]
        if self.source.task == "regression" or (self.source.task == "binary" and self.source.positive is None):
            return [number(field)]
        return [
            (key_columns.text(field) == F.lit(label)).cast("double") for label in self.classes or [self.source.positive]
        ]

    def values_of(self, label: str) -> list[float]:
        """The same for one label written in the spec."""
        if self.classes and label in self.classes:
            return [float(label == each) for each in self.classes]
        if self.source.positive is not None and len({label, self.source.positive, *self.labels}) <= 2:
            return [float(label == self.source.positive)]
        if self.source.task == "binary" and self.source.positive is None and label in _BINARY:
            return [_BINARY[label]]
        if self.source.task == "regression":
            try:
                return [float(label)]
            except ValueError:
                pass
        raise OutfoldError(f"`provisional` is {label!r}. Set it to a label of target {self.source.target!r}.")

    def faults(self, schema: T.StructType) -> list[Fault]:
        name = str(self.source.target)
        field = schema[name]
        if self.source.trials:
            return _count_faults(field, schema[self.source.trials])
        if self.classes:
            stranger = ~key_columns.text(field).isin(*self.classes)
            rule = f"which is not among the `classes`, {listed(self.classes)}. List it there, or drop those rows"
            return [*key_columns.inexact("target", schema, [name]), Fault("target", name, stranger, rule)]
        if self.source.positive is not None:
            return key_columns.inexact("target", schema, [name])
        if self.source.task == "regression":
            return [Fault("target", name, not_finite(field), "not a finite number. Correct it or make it null")]
        rule = "not 0 or 1. Name the positive label in `positive` or a count's `trials`, or change `task`"
        is_other = (number(field) != 0) & (number(field) != 1)
        return [Fault("target", name, not_finite(field) | is_other, rule)]


def number(field: T.StructField) -> Column:
    """A double, in which NaN is null and `true` is 1."""
    column, family = col(field.name), key_columns.kind(field)
    if family in ("date", "time"):
        raise OutfoldError(f"column {field.name!r} holds times where numbers are needed. Name another column.")
    if family == "text":
        column = column.cast("string")
        truth = F.when(F.lower(column) == "true", 1.0).when(F.lower(column) == "false", 0.0)
        return F.nanvl(F.coalesce(text_to_double(column), truth), F.lit(None))
    return F.nanvl(column.cast("double"), F.lit(None)) if family == "float" else column.cast("double")


def not_finite(field: T.StructField) -> Column:
    """Text that is no number, or a number whose square would overflow. Null and NaN are not faults."""
    huge = F.abs(number(field)) > 1e100
    if key_columns.kind(field) != "text":
        return huge
    return huge | (number(field).isNull() & (F.lower(col(field.name).cast("string")) != "nan"))


def _count_faults(successes: T.StructField, trials: T.StructField) -> list[Fault]:
    def is_no_count(field: T.StructField) -> Column:
        value = number(field)
        return not_finite(field) | (value < 0) | (value != F.rint(value)) | (value > _MOST_TRIALS)

    rule = "not a whole number of 0 or more. Correct it"
    too_many = f"which is more than the row's {trials.name!r}. Correct it"
    return [
        Fault("trials", trials.name, number(trials).isNull() | is_no_count(trials), rule),
        Fault("target", successes.name, is_no_count(successes), rule),
        Fault("target", successes.name, number(successes) > number(trials), too_many),
    ]


def _meaning(label: str) -> str:
    """The same for the usual spellings of one label, such as `Yes`, `yes `, `Y`, `true` and `1.0`."""
    plain = re.sub(r"^(\d+)\.0*$", r"\1", label.strip().casefold())
    if plain in ("1", "true", "t", "yes", "y"):
        return "1"
    return "0" if plain in ("0", "false", "f", "no", "n") else plain


def _classes(df: DataFrame, target: str) -> tuple[str, ...]:
    found = distinct(df, key_columns.text(df.schema[target]), most=limits.CLASSES)
    if len(found) > limits.CLASSES:
        raise OutfoldError(
            f"target {target!r} has more than {limits.CLASSES} classes, which is the limit. "
            "If it is a quantity, set `task: regression`."
        )
    if len(found) < 2:
        raise OutfoldError(f"target {target!r} holds {listed(found)}. List two or more labels in `classes`.")
    numeric = key_columns.kind(df.schema[target]) in ("whole", "float")
    return tuple(sorted(found, key=int) if numeric else found)
