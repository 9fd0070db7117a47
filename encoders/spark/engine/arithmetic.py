"""The formula's operations, on Spark's columns."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from outfold.spark.engine.columns import total
from outfold.spark.engine.differences import ratio


class SparkArithmetic:
    ratio = staticmethod(ratio)
    total = staticmethod(total)

    def constant(self, number: float | None) -> Column:
        return F.lit(number).cast("double")

    def where(self, condition: Column, then: Column | float | None, otherwise: Column | float | None) -> Column:
        chosen = F.when(condition, then)
        return chosen if otherwise is None else chosen.otherwise(otherwise)

    def or_zero(self, value: Column) -> Column:
        return F.coalesce(value, F.lit(0.0))

    def at_least_zero(self, value: Column) -> Column:
        return F.greatest(value, F.lit(0.0))

    def sqrt(self, value: Column) -> Column:
        return F.sqrt(value)

    def log(self, value: Column) -> Column:
        return F.log(value)

    def rint(self, value: Column) -> Column:
        return F.rint(value)


SPARK = SparkArithmetic()
