"""Calls that differ between Spark 3.5 and Spark 4, or between classic Spark and Spark Connect.

Each asks what the installed client can do, and not for its version, because vendors backport freely.
"""

import json
from contextlib import suppress
from typing import Any

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

_SPEAKS_ARROW = hasattr(DataFrame, "toArrow")
_NUMBER = r"(?i)^\s*[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)\s*$"


def is_connect(held: SparkSession | DataFrame) -> bool:
    return type(held).__module__.startswith("pyspark.sql.connect")


def is_dataframe(value: Any) -> bool:
    """Before Spark 4, a Connect DataFrame is no instance of `pyspark.sql.DataFrame`."""
    return isinstance(value, DataFrame) or (is_connect(value) and type(value).__name__ == "DataFrame")


def setting(spark: SparkSession, key: str) -> str | None:
    """None where it is not set, or where the platform hides it, as Databricks serverless does with most keys."""
    with suppress(PySparkException):
        return spark.conf.get(key, None)
    return None


def error_condition(error: PySparkException) -> str:
    """The error's name without its subcondition, such as `PATH_NOT_FOUND`, or an empty text."""
    name = error.getCondition() if hasattr(error, "getCondition") else error.getErrorClass()
    if not name and str(error).startswith("["):  # Connect 3.5 sends the name only within the message
        name = str(error)[1:].partition("]")[0]
    return (name or "").partition(".")[0]


def lacks_replace_table(error: PySparkException) -> bool:
    """From Spark 3.5.6 on, Delta 3.3.2 and older refuse REPLACE TABLE AS SELECT before writing (Delta issue 4671)."""
    return "does not support truncate in batch mode" in str(error)


def text_to_double(text: Column) -> Column:
    """Null where the text is no number, whether ANSI mode is on or off."""
    if hasattr(Column, "try_cast"):
        return text.try_cast("double")
    return F.when(text.rlike(_NUMBER), text.cast("double"))


def position_in_array(array: Column, value: Column) -> Column:
    """Counted from 1. Before Spark 4, Python's `array_position` takes only a constant."""
    return F.call_function("array_position", array, value)


def collect_arrow(df: DataFrame) -> pa.Table:
    """All the rows of a frame, whose size the caller has bounded."""
    if _SPEAKS_ARROW:
        return df.toArrow()
    return pa.Table.from_pylist([row.asDict(recursive=True) for row in df.collect()], to_arrow_schema(df.schema))


def from_arrow(spark: SparkSession, table: pa.Table) -> DataFrame:
    """A small table that the driver holds, as a frame that needs no Python on the executors."""
    if _SPEAKS_ARROW:
        return spark.createDataFrame(table)
    rows = json.dumps(table.to_pylist(), default=lambda instant: instant.isoformat())
    parsed = F.from_json(F.lit(rows), T.ArrayType(from_arrow_schema(table.schema)), {"mode": "FAILFAST"})
    return spark.range(0, 1, 1, 1).select(F.inline(parsed))
