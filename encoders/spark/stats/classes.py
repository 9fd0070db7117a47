"""Frames with a row for each class, which the column `class_index` tells. A target with no classes has only index 0."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.aggregates.sums import Sums
from outfold.spark.engine.columns import index_in, pick


def each_class(df: DataFrame, class_indices: range) -> DataFrame:
    return df.withColumn("class_index", F.explode(F.lit([*class_indices])))


def of_class(sums: Sums, class_indices: range) -> Sums:
    """The sums of the row's class, under the class index 0."""
    chosen = {name: value for name, value in sums.measures.items() if name in ("n", "rows", "age")}
    for stem in ("sum", "squares"):
        if f"{stem}0" in sums.measures:
            by_class = [sums.measures[f"{stem}{index}"] for index in class_indices]
            chosen[f"{stem}0"] = F.get(F.array(*by_class), F.col("class_index")) if len(by_class) > 1 else by_class[0]
    return Sums(chosen)


def class_of(classes: Sequence[str] | None) -> Column:
    """The stored column `class`."""
    return pick([*classes], F.col("class_index")) if classes else F.lit(None).cast("string")


def class_index_of(classes: Sequence[str] | None) -> Column:
    """From the stored column `class`."""
    return index_in(classes, F.col("class")) if classes else F.lit(0)
