"""Where a row came from: its file and its place there, and the columns that follow from its file."""

import re
from collections.abc import Mapping, Sequence

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.spark.engine.columns import col, named, own
from outfold.spark.engine.differences import beside_few, from_arrow

# The working columns that each reader adds: the URI of a row's file, and its place there, counted from 1.
FILE, ROW = own("file"), own("row")

_SCHEME = r"^[\w+.-]+:/+"


def file_key(uri: str) -> str:
    """Spark writes `file:///a` in a listing, and `file:/a` beside a row."""
    return re.sub(_SCHEME, "", uri)


def with_file_values(df: DataFrame, uris: Sequence[str], values: Mapping[str, Sequence[str | None]]) -> DataFrame:
    """Adds text columns, each given as one value for each of the files."""
    key = own("file", "key")
    columns = {key: [file_key(uri) for uri in uris], **values}
    by_file = pa.table({name: pa.array(texts, pa.string()) for name, texts in columns.items()})
    same_file = F.regexp_replace(FILE, _SCHEME, "") == F.col(key)
    joined = beside_few(df, from_arrow(df.sparkSession, by_file), same_file)
    arrived = F.raise_error("a file arrived in the input while it was being read. Run the job again.")
    checked = {name: F.when(F.col(key).isNull(), arrived).otherwise(F.col(name)) for name in values}
    return joined.select(*map(col, df.columns), *named(checked))
