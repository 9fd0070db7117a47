"""A job's outputs, which are Delta tables unless named as Parquet or CSV, and what they may not replace."""

from collections.abc import Mapping

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from outfold import OutfoldError
from outfold.spark.engine.columns import col, stacked, text_literal
from outfold.storage import row_files
from outfold.storage.location import Location
from outfold.storage.properties import read_properties
from outfold.storage.replacing import replace_file, replace_table

RATES_VERSION, RATES_LOCATION = "outfold.rates.version", "outfold.rates.location"
_RATE_TABLE_COLUMNS = {"format", "version", "kind", "feature", "level", "spec", "details"}


def replace(df: DataFrame, target: Location, properties: Mapping[str, str], partition: str | None = None) -> None:
    if is_file(target):
        replace_file(storable(df), target, properties)
    else:
        replace_table(storable(df), target, properties, [partition] if partition else [])


def replace_partition(df: DataFrame, target: Location, column: str, value: int | str) -> None:
    where = f"{column} = {value if isinstance(value, int) else text_literal(value)}"
    if is_file(target):
        _rewrite_file(target.read(df.sparkSession).where(f"NOT ({where})"), df, target)
    else:
        target.replace_where(storable(df), where)


def is_file(target: Location) -> bool:
    return row_files.format_of(target.path) is not None


def _rewrite_file(kept: DataFrame, added: DataFrame, target: Location) -> None:
    present = read_properties(added.sparkSession, target)
    ours = {key: value for key, value in present.items() if key.startswith("outfold.")}
    replace_file(stacked([kept, storable(added)]), target, ours)


def lineage(rates: Location, version: str) -> dict[str, str]:
    """The table properties that say which rates a table was built with."""
    return {RATES_LOCATION: str(rates), RATES_VERSION: version}


def append(df: DataFrame, target: Location) -> None:
    spark = df.sparkSession
    if not is_file(target):
        target.write(storable(df).write.mode("append"))
        return
    refuse_unsafe(spark, target)
    if target.holds_rows(spark):
        _rewrite_file(target.read(spark), df, target)
    else:
        replace(df, target, {})


def storable(df: DataFrame) -> DataFrame:
    """Delta would drop a column that has no type."""
    untyped = {field.name: col(field.name).cast("string") for field in df.schema if field.dataType == T.NullType()}
    return df.withColumns(untyped) if untyped else df


def refuse_unsafe(spark: SparkSession, target: Location) -> None:
    """An output replaces an earlier output, and nothing else."""
    target.refuse_relative(spark)
    if row_files.exists(target.path):
        if not read_properties(spark, target):
            raise OutfoldError(f"{target} is not a Delta table or an earlier output. Remove it, or choose a new name.")
        return
    target.refuse_other_files(spark)
    if target.commit(spark) is not None:
        if set(target.read(spark).columns) >= _RATE_TABLE_COLUMNS:
            raise OutfoldError(f"{target} is a rate table, whose versions would be lost. Write somewhere else.")
    elif target.table and spark.catalog.tableExists(target.sql):
        raise OutfoldError(f"{target} exists, and is not a Delta table. Choose another name.")


def refuse_rates_as_file(spark: SparkSession, rates: Location) -> None:
    """A Delta folder of such a name would show a Parquet reader every row that it has ever held."""
    if is_file(rates) and rates.commit(spark) is None:
        raise OutfoldError(
            f"a rate table is a Delta table, and {rates} is named as a file. Drop the ending. "
            "`outfold export --output` writes a version as one file."
        )
