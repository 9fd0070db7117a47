"""A test of every row that fails whichever query reads the frame."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.spark.engine import comet
from outfold.spark.engine.columns import own
from outfold.spark.engine.embedded import is_embedded

_PARTITION = own("partition")


def failing_where(df: DataFrame, conditions: Sequence[Column], message: str) -> DataFrame:
    """The same rows, unless one meets all the conditions, each of which is tried only if the one before it holds.

    The message names the partition, because neither engine moves a filter that needs to know it. Otherwise the test
    could sink below one of the frame's own joins or filters, where it would meet rows that never reach us.
    """
    partition = F.spark_partition_id()
    if is_embedded(df):
        # It gives the partition only as a column.
        df, partition = without_empty_batches(df).withColumn(_PARTITION, partition), F.col(_PARTITION)
    text = F.concat(F.lit(f"{message} Partition: "), partition.cast("string"))
    if comet.runs(df):  # it has no `raise_error`, but it fails on a text that is not hexadecimal, and quotes it
        failure = F.to_binary(_if_all(conditions, text), F.lit("hex"))
    else:
        failure = _if_all(conditions, F.raise_error(text).cast("string"))
    return df.where(failure.isNull()).drop(_PARTITION)


def without_empty_batches(df: DataFrame) -> DataFrame:
    """The same rows, for a step that could raise, as a division can. The embedded engine does so on a batch of no rows.

    A join's own condition meets such batches. This filter drops them, and keeps later ones from sinking into the join.
    """
    if not is_embedded(df):
        return df
    return df.withColumn(_PARTITION, F.spark_partition_id()).where(F.col(_PARTITION) >= 0).drop(_PARTITION)


def _if_all(conditions: Sequence[Column], value: Column) -> Column:
    for condition in reversed(conditions):
        value = F.when(condition, value)
    return value
