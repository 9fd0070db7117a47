"""A job's output tables, and the check that keeps a write off other files and off any rate table."""

import re
from collections.abc import Mapping

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold import OutfoldError
from outfold.engine.columns import col, text_literal
from outfold.storage.location import NO_DELETION_VECTORS, Location

RATES_VERSION, RATES_LOCATION = "outfold.rates.version", "outfold.rates.location"
_RATE_TABLE_COLUMNS = {"format", "version", "kind", "feature", "level", "spec", "details"}


def replace(df: DataFrame, target: Location, properties: Mapping[str, str], partition: str | None = None) -> None:
    """One commit: a reader sees the old table or the new one."""
    spark, df = df.sparkSession, storable(df)
    target.refuse_other_files(spark)
    target.warn_of_other_drivers(spark)
    properties = {**NO_DELETION_VECTORS, **properties}
    if _needs_mapping(df.schema) or "delta.columnMapping.mode" in properties_of(spark, target):
        properties["delta.columnMapping.mode"] = "name"
    writer = df.writeTo(target.sql).using("delta")
    for key, value in properties.items():
        writer = writer.tableProperty(key, value)
    if partition:
        writer = writer.partitionedBy(F.col(partition))
    writer.createOrReplace()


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


def properties_of(spark: SparkSession, table: Location) -> dict[str, str]:
    if not _is_delta(spark, table):
        return {}
    return dict(map(tuple, spark.sql(f"SHOW TBLPROPERTIES {table.sql}").collect()))


def refuse_unsafe(spark: SparkSession, target: Location) -> None:
    """An output replaces an earlier output, and nothing else."""
    target.refuse_other_files(spark)
    if _is_delta(spark, target):
        if set(target.read(spark).columns) >= _RATE_TABLE_COLUMNS:
            raise OutfoldError(f"{target} is a rate table, whose versions would be lost. Write somewhere else.")
    elif target.table and spark.catalog.tableExists(target.sql):
        raise OutfoldError(f"{target} exists, and is not a Delta table. Choose another name.")


def _is_delta(spark: SparkSession, location: Location) -> bool:
    return location.commit(spark) is not None


def _needs_mapping(kind: T.DataType) -> bool:
    """Parquet does not take these characters in a name, at any depth."""
    if isinstance(kind, T.StructType):
        return any(re.search(r"[ ,;{}()\n\t=]", field.name) or _needs_mapping(field.dataType) for field in kind)
    inner = [getattr(kind, part) for part in ("elementType", "keyType", "valueType") if hasattr(kind, part)]
    return any(map(_needs_mapping, inner))
