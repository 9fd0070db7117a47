"""A Delta table's properties. Each change is a commit of its own."""

from collections.abc import Mapping, Sequence

from pyspark.sql import SparkSession

from outfold.engine.columns import text_constant
from outfold.engine.embedded import is_embedded
from outfold.storage import delta_log, row_files
from outfold.storage.location import Location


def read_properties(spark: SparkSession, table: Location) -> dict[str, str]:
    """Empty if there is no table. A property with an empty value counts as not set."""
    if row_files.exists(table.path):
        return row_files.read_properties(str(table.path))
    if table.commit(spark) is None:
        return {}
    if is_embedded(spark):
        pairs = [*delta_log.read_properties(table.path_for(spark)).items()]
    else:
        pairs = [(key, value) for key, value in spark.sql(f"SHOW TBLPROPERTIES {table.sql}").collect()]
    return {key: value for key, value in pairs if value}


def set_properties(spark: SparkSession, table: Location, properties: Mapping[str, str]) -> None:
    if not properties:
        return
    if is_embedded(spark):
        delta_log.set_properties(table.path_for(spark), properties)
    else:
        pairs = ", ".join(f"{text_constant(key)} = {text_constant(value)}" for key, value in properties.items())
        spark.sql(f"ALTER TABLE {table.sql} SET TBLPROPERTIES ({pairs})")


def unset_properties(spark: SparkSession, table: Location, keys: Sequence[str]) -> None:
    if is_embedded(spark):  # which can only empty them
        set_properties(spark, table, dict.fromkeys(keys, ""))
    elif keys:
        spark.sql(f"ALTER TABLE {table.sql} UNSET TBLPROPERTIES ({', '.join(map(text_constant, keys))})")
