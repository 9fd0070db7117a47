"""The state's rows in the rate table, which the column `entry` tells apart. docs/format.md describes each."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

SPAN = "span"
OPEN_ROW = "row"
REPLACED = "replaced"  # an id that a batch brought again, whole
RELABELLED = "relabelled"  # or with only a new label
ID = "id"
SAMPLE = "sample"


def as_entries(rows: DataFrame, entry: str) -> DataFrame:
    return rows.withColumn("entry", F.lit(entry))


def entries_of(entries: DataFrame, *wanted: str) -> DataFrame:
    return entries.where(F.col("entry").isin(*wanted))
