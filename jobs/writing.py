"""A job's output tables, and the check that keeps a write off other files and off any rate table."""

from collections.abc import Mapping

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from outfold import OutfoldError
from outfold.engine.columns import col, text_literal
from outfold.storage.location import Location
from outfold.storage.replacing import replace_table

RATES_VERSION, RATES_LOCATION = "outfold.rates.version", "outfold.rates.location"
_RATE_TABLE_COLUMNS = {"format", "version", "kind", "feature", "level", "spec", "details"}


def replace(df: DataFrame, target: Location, properties: Mapping[str, str], partition: str | None = None) -> None:
    replace_table(storable(df), target, properties, partition)


def replace_partition(df: DataFrame, target: Location, column: str, value: int | str) -> None:
    where = f"{column} = {value if isinstance(value, int) else text_literal(value)}"
    target.write(storable(df).write.mode("overwrite").option("replaceWhere", where))


def lineage(rates: Location, version: str) -> dict[str, str]:
    """The table properties that say which rates a table was built with."""
    return {RATES_LOCATION: str(rates), RATES_VERSION: version}


def append(df: DataFrame, target: Location) -> None:
    target.write(storable(df).write.mode("append"))


def storable(df: DataFrame) -> DataFrame:
    """Delta would drop a column that has no type."""
    untyped = {field.name: col(field.name).cast("string") for field in df.schema if field.dataType == T.NullType()}
    return df.withColumns(untyped) if untyped else df


def refuse_unsafe(spark: SparkSession, target: Location) -> None:
    """An output replaces an earlier output, and nothing else."""
    target.refuse_other_files(spark)
    if target.commit(spark) is not None:
        if set(target.read(spark).columns) >= _RATE_TABLE_COLUMNS:
            raise OutfoldError(f"{target} is a rate table, whose versions would be lost. Write somewhere else.")
    elif target.table and spark.catalog.tableExists(target.sql):
        raise OutfoldError(f"{target} exists, and is not a Delta table. Choose another name.")
