"""A test of every row that fails whichever query reads the frame."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F


def failing_where(df: DataFrame, conditions: Sequence[Column], message: str) -> DataFrame:
    """The same rows, unless one meets all the conditions, each of which is tried only if the one before it holds.

    The message names the partition, because Spark never moves a filter that needs to know it. Otherwise the test
    could sink below one of the frame's own joins or filters, where it would meet rows that never reach us.
    """
    text = F.concat(F.lit(f"{message} Partition: "), F.spark_partition_id().cast("string"))
    failure = F.raise_error(text).cast("string")
    for condition in reversed(conditions):
        failure = F.when(condition, failure)
    return df.where(failure.isNull())
