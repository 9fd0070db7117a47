"""Tables as input: a Delta table, one of its partition folders, or anything that the catalog names."""

from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold import OutfoldError
from outfold.jobs.readers import partitions
from outfold.jobs.readers.listing import InputFiles
from outfold.spark.engine import engine_of
from outfold.spark.engine.columns import col
from outfold.spark.engine.differences import has_rows
from outfold.storage import patterns
from outfold.storage.addresses import Address
from outfold.storage.location import Location
from outfold.storage.properties import read_properties

if TYPE_CHECKING:
    from outfold.jobs.reading import Reader

# What a column's metadata says about writing to its own table. An output would inherit it, and be refused for it.
_RULES_FOR_WRITERS = ("CURRENT_DEFAULT", "EXISTS_DEFAULT", "default", "delta.")


class Enclosing(NamedTuple):
    """The Delta table in whose folder an input lies."""

    table: Location
    below: list[str]  # the rest of the input's path
    is_pattern: bool

    @property
    def is_whole(self) -> bool:
        return not self.below

    @property
    def partition(self) -> dict[str, str | None] | None:
        """The values that the input's folders stand for, if they are all partition folders."""
        values = partitions.values_in(self.below)
        return values if len(values) == len(self.below) and not self.is_pattern else None


def find_enclosing(reader: "Reader", source: Location) -> Enclosing | None:
    """The nearest folder with a Delta log, from the input itself upwards."""
    is_pattern = patterns.is_pattern(str(source))
    parts = str(source).split("/")
    depth = Address.of(str(source)).path.rstrip("/").count("/")
    for steps_up in range(depth + 1):
        folder = "/".join(parts[: len(parts) - steps_up])
        if not reader.finds(f"{folder if is_pattern else patterns.escaped(folder)}/_delta_log"):
            continue
        if patterns.is_pattern(folder):
            raise OutfoldError(
                f"input {source} matches a Delta table, whose files cannot be read without its log. "
                "Give the table itself as the input, or a pattern that leaves it out."
            )
        return Enclosing(Location(folder), parts[len(parts) - steps_up :], is_pattern)
    return None


def read(spark: SparkSession, source: Location) -> DataFrame:
    """Pinned to the latest commit where the platform allows it, so that every pass reads the same rows."""
    engine_of(spark).path_of(source)  # refuses a place that the engine cannot reach
    if source.table and not spark.catalog.tableExists(source.sql):
        raise OutfoldError(f"input {source} does not exist. Check its name.")
    table = source.read_pinned(spark)
    return table.select(*map(_without_rules_for_writers, table.schema))


def read_partition(spark: SparkSession, enclosing: Enclosing) -> DataFrame:
    """Through the log, since the folder also holds the files that the table has removed."""
    rows = read(spark, enclosing.table)
    advice = "Check the folder's name, or give the table itself as the input."
    for name, value in (enclosing.partition or {}).items():
        if name not in rows.columns:
            raise OutfoldError(f"the Delta table {enclosing.table} has no column {name!r}. {advice}")
        rows = rows.where(col(name).eqNullSafe(F.lit(value).cast(rows.schema[name].dataType)))
    if not has_rows(rows):
        raise OutfoldError(f"the Delta table {enclosing.table} has no rows in /{'/'.join(enclosing.below)}. {advice}")
    return rows


def refuse_stale_files(spark: SparkSession, enclosing: Enclosing, files: InputFiles) -> None:
    """Files of a Delta table may be read as plain Parquet only if every row in them is still in the table."""
    properties = read_properties(spark, enclosing.table)
    in_table = engine_of(spark).list_table_files(enclosing.table, enclosing.table.read(spark))
    current = {_base_name(uri) for uri in in_table}
    has_removed_files = any(_base_name(uri) not in current for uri in files.uris)
    has_deletion_vectors = "delta.feature.deletionVectors" in properties
    if has_removed_files or has_deletion_vectors:
        raise OutfoldError(
            f"input {files.source} lies in the Delta table {enclosing.table}, and may hold rows that the table "
            "has removed. Give the table or one of its partition folders as the input, with an `id` in place of "
            "`row_numbers`. If the files are no part of the table, move them out."
        )


def _base_name(uri: str) -> str:
    return unquote(uri.rpartition("/")[2])


def _without_rules_for_writers(field: T.StructField) -> Column:
    kept = {key: value for key, value in field.metadata.items() if not key.startswith(_RULES_FOR_WRITERS)}
    if kept == field.metadata:
        return col(field.name)
    # An alias of the column itself would inherit the metadata where none is left to set.
    return F.coalesce(col(field.name)).alias(field.name, metadata=kept)
