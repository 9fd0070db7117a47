"""What has happened to a Delta table since one of its commits, from its log and its change feed."""

from collections.abc import Sequence
from itertools import groupby

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from outfold.spark.engine.columns import col, own, stacked
from outfold.spark.table import SparkTable
from outfold.storage import patterns
from outfold.storage.tables import Properties

SIGN = own("sign")
# Delta's operations that leave the rows and the columns as they are, and those of which its change feed tells.
_IDLE = ("OPTIMIZE", "VACUUM START", "VACUUM END", "SET TBLPROPERTIES", "UNSET TBLPROPERTIES", "UPGRADE PROTOCOL")
_IN_THE_FEED = ("WRITE", "STREAMING UPDATE", "COPY INTO", "MERGE", "UPDATE", "DELETE")
_FEED = "delta.enableChangeDataFeed"
_MOST_COMMITS = 100_000
_SPARE_COMMITS = 20  # which a stream may make while the history is being asked for


class CannotFollowError(Exception):
    """Its text is the reason for fitting all the rows."""


def count_writes(table: SparkTable, after: int) -> int:
    """The later commits that may have changed its rows."""
    return sum(commit.operation not in _IDLE for commit in _read_history(table, after))


def _read_history(table: SparkTable, after: int) -> list[Row]:
    """The later commits, oldest first."""
    count = min(abs((table.commit() or 0) - after) + _SPARE_COMMITS, _MOST_COMMITS)
    history = table.session.sql(f"DESCRIBE HISTORY {table.location.sql} LIMIT {count}").collect()
    if all(commit.version != after for commit in history):
        raise CannotFollowError(f"the history of {table.location} does not reach back to the last sync")
    return [commit for commit in reversed(history) if commit.version > after]


def read_changes(table: SparkTable, after: int, until: int) -> DataFrame:
    """The rows that commits have added, with a `SIGN` of 1, and those that they have removed, with -1."""
    commits = [commit for commit in _read_history(table, after) if commit.version <= until]
    rows, properties = table.select(until), table.properties()
    changes = [rows.limit(0).withColumn(SIGN, F.lit(1))]
    for is_idle, run in groupby(commits, lambda commit: commit.operation in _IDLE):
        if is_idle:
            continue
        writes = [*run]
        for commit in writes:
            if commit.operation not in _IN_THE_FEED:
                raise CannotFollowError(f"the input has had a {commit.operation}")
        first, last = writes[0].version, writes[-1].version
        if properties.get(_FEED, "").lower() == "true":
            feed = table.read(readChangeFeed=True, startingVersion=first, endingVersion=last)
            sign = F.when(F.col("_change_type").isin("insert", "update_postimage"), 1).otherwise(-1)
            changes.append(feed.select(*map(col, rows.columns), sign.alias(SIGN)))
        else:
            changes += _read_appended(table, writes, properties)
    return stacked(changes)


def _read_appended(table: SparkTable, writes: Sequence[Row], properties: Properties) -> list[DataFrame]:
    """Without a change feed, from the files that the commits have added."""
    modes = [commit.operationParameters.get("mode", commit.operationParameters.get("outputMode")) for commit in writes]
    # Under these properties, a file's columns or its folders do not bear the table's names.
    is_plain = not any(key.startswith(("delta.columnMapping", "delta.randomize")) for key in properties)
    if {*modes} != {"Append"} or not is_plain:
        raise CannotFollowError(f"only a change feed tells what happened to the input. Set {_FEED} on it")
    before, after = table.select(writes[0].version - 1), table.select(writes[-1].version)
    files = [patterns.escaped(path) for path in {*after.inputFiles()} - {*before.inputFiles()}]
    if not files:
        return []
    added = table.session.read.schema(after.schema).option("basePath", table.folder()).parquet(*files)
    return [added.select(*map(col, after.columns), F.lit(1).alias(SIGN))]
