"""Calls that differ between Spark 3.5 and Spark 4, or between classic Spark and Spark Connect.

Each asks what the installed client can do, and not for its version, because vendors backport freely.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from outfold.spark.engine import releases

releases.refuse_old_spark()  # whatever needs Spark imports this module

SPEAKS_ARROW = hasattr(DataFrame, "toArrow")
_ROWS_AT_A_TIME = 1_000_000  # few enough for a small driver
_ROWS_IN_A_LITERAL = 100_000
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


def grpc_details(error: Exception) -> str | None:
    """The text of a bare gRPC error, which a gateway in front of a Connect server may send."""
    found = re.search(r'^\tdetails = "(.+)"$', str(error), re.MULTILINE)
    return found[1] if found else None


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


def high_bits(number: Column, count: int) -> Column:
    """The top bits of a long, without a sign."""
    return F.shiftrightunsigned(number, 64 - count)


def ratio(dividend: Column, divisor: Column) -> Column:
    """Null where the divisor is 0, whether ANSI mode is on or off."""
    return F.try_divide(dividend, divisor)


def collect_quantiles(df: DataFrame, value: Column, shares: Sequence[float]) -> list[Any] | None:
    """For each share, about the least value that so many of the values are at or below. None if all are null."""
    return df.agg(F.percentile_approx(value, [*shares])).collect()[0][0]


def has_rows(df: DataFrame) -> bool:
    """Connect's `isEmpty` is cached for good, and so would keep the frame alive."""
    return bool(df.select(F.lit(1)).take(1))


def collect_arrow(df: DataFrame) -> pa.Table:
    """All the rows of a frame, whose size the caller has bounded."""
    if SPEAKS_ARROW:
        return df.toArrow()
    # `collect` would give an instant as this process's wall clock, with no zone. So instants travel as numbers.
    by_place = df.toDF(*(f"column{place}" for place in range(len(df.columns))))
    instants = [field.name for field in by_place.schema if isinstance(field.dataType, T.TimestampType)]
    as_numbers = by_place.withColumns({name: F.unix_micros(name) for name in instants})
    rows = [row.asDict(recursive=True) for row in as_numbers.collect()]
    table = pa.Table.from_pylist(rows, to_arrow_schema(as_numbers.schema))
    for name in instants:
        table = table.set_column(by_place.columns.index(name), name, table[name].cast(pa.timestamp("us", "UTC")))
    return table.rename_columns(df.columns)


def collect_in_pieces(df: DataFrame, rows: int, spread_by: str) -> Iterator[pa.Table]:
    """All of about so many `rows`, each piece with those that hash alike in one column."""
    pieces = rows // _ROWS_AT_A_TIME + 1
    return (collect_arrow(df.where(F.pmod(F.xxhash64(spread_by), F.lit(pieces)) == at)) for at in range(pieces))


def from_arrow(spark: SparkSession, table: pa.Table) -> DataFrame:
    """A table that the driver holds, as a frame."""
    if SPEAKS_ARROW and len(table):  # Connect takes no empty one
        return spark.createDataFrame(table.combine_chunks())  # classic Spark stops reading at an empty chunk
    if len(table) > _ROWS_IN_A_LITERAL:
        columns = [column.to_pylist() for column in table.columns]
        return spark.createDataFrame(list(zip(*columns, strict=True)), from_arrow_schema(table.schema))
    # A literal needs no Python on the executors.
    rows = json.dumps(table.to_pylist(), default=lambda instant: instant.isoformat())
    parsed = F.from_json(F.lit(rows), T.ArrayType(from_arrow_schema(table.schema)), {"mode": "FAILFAST"})
    return spark.range(0, 1, 1, 1).select(F.inline(parsed))
