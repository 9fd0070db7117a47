"""The properties of a Delta table, or of an output that is one file."""

from typing import TYPE_CHECKING

from outfold.storage import row_files, tables
from outfold.storage.location import Location

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def read_properties(spark: "SparkSession", table: Location) -> dict[str, str]:
    """Empty if there is no table."""
    if row_files.exists(table.path):
        return row_files.read_properties(str(table.path))
    return tables.at(table, spark).properties()
