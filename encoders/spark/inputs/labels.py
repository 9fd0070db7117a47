"""One source's labels in checked rows, and what each row weighs."""

from dataclasses import dataclass

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.aggregates.formula import Formula
from outfold.guards.local_fingerprint import Outline, Sample
from outfold.spark.engine.arithmetic import SPARK
from outfold.spark.inputs.target import Target, number
from outfold.spec.sources import Source


@dataclass(frozen=True)
class Labels:
    target: Target
    schema: T.StructType  # of the rows

    # What the first pass found:
    origin: float = 0.0  # about which squares are taken
    most_counted: float = 0  # the labelled rows or trials, which no count can exceed
    fingerprint: str = ""
    outline: Outline | None = None  # where the fingerprint alone would not know the rows again
    sample: Sample = ()  # empty without an id

    @property
    def source(self) -> Source:
        return self.target.source

    @property
    def classes(self) -> tuple[str, ...] | None:
        return self.target.classes

    @property
    def class_indices(self) -> range:
        return range(len(self.classes or [None]))

    @property
    def y(self) -> list[Column]:
        return self.target.values(self.schema)

    @property
    def given_weight(self) -> Column:
        """Whether the row has a label or not."""
        return number(self.schema[self.source.weight]) if self.source.weight else F.lit(1.0)

    @property
    def unit_weight(self) -> Column:
        """Of the row, or of each of its trials. It is 0 for a row with no label, which so counts for nobody."""
        return F.when(self.y[0].isNotNull(), self.given_weight).otherwise(0.0)

    @property
    def trials(self) -> Column | None:
        return number(self.schema[self.source.trials]) if self.source.trials else None

    @property
    def weight(self) -> Column:
        """Of the whole row."""
        return self.unit_weight if self.trials is None else self.unit_weight * self.trials

    @property
    def formula(self) -> Formula:
        return formula_of(self.source, self.origin)


def formula_of(source: Source, origin: float) -> Formula:
    return Formula(SPARK, source.prior, source.min_count, origin)
