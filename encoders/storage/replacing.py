"""Replacing a Delta table, or a Parquet or CSV file, whole: its rows, its schema and its properties."""

from collections.abc import Mapping, Sequence

from pyspark.sql import DataFrame

from outfold.spark.engine import engine_of
from outfold.storage import row_files, tables
from outfold.storage.location import Location


def replace_table(
    df: DataFrame, target: Location, properties: Mapping[str, str], partitions: Sequence[str] = ()
) -> None:
    """The rows change in one commit: a reader sees the old ones or the new ones."""
    tables.at(target, df.sparkSession).replace(df, properties, partitions)


def replace_file(df: DataFrame, target: Location, properties: Mapping[str, str]) -> None:
    """One file, in the format of its name. Its rows pass through the driver, a few at a time."""
    with engine_of(df).stream_rows(df, target) as rows:
        row_files.write(str(target.path), rows, properties)
