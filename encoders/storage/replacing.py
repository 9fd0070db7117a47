"""Replacing a Delta table whole: its rows, its schema and its properties."""

import re
from collections.abc import Mapping

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, DataFrameWriterV2
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.engine.differences import lacks_replace_table
from outfold.engine.embedded import is_embedded
from outfold.storage.location import NO_DELETION_VECTORS, Location
from outfold.storage.properties import read_properties, set_properties, unset_properties

_COLUMN_MAPPING = "delta.columnMapping.mode"


def replace_table(df: DataFrame, target: Location, properties: Mapping[str, str], partition: str | None = None) -> None:
    """The rows change in one commit: a reader sees the old ones or the new ones."""
    spark = df.sparkSession
    target.refuse_other_files(spark)
    target.warn_of_other_drivers(spark)
    present = read_properties(spark, target)
    properties = {**NO_DELETION_VECTORS, **properties}
    if _needs_mapping(df.schema) or _COLUMN_MAPPING in present:
        properties[_COLUMN_MAPPING] = "name"
    if is_embedded(df):
        _overwrite_in_steps(df, target, present, properties, partition)
        return
    try:
        _table_writer(df, target, properties, partition).createOrReplace()
    except AnalysisException as error:
        if not lacks_replace_table(error):
            raise
        if target.commit(spark) is None:
            _table_writer(df, target, properties, partition).create()
        else:
            _overwrite_in_steps(df, target, present, properties, partition)


def _table_writer(
    df: DataFrame, target: Location, properties: Mapping[str, str], partition: str | None
) -> DataFrameWriterV2:
    writer = df.writeTo(target.sql).using("delta")
    for key, value in properties.items():
        writer = writer.tableProperty(key, value)
    return writer.partitionedBy(F.col(partition)) if partition else writer


def _overwrite_in_steps(
    df: DataFrame, target: Location, present: Mapping[str, str], properties: Mapping[str, str], partition: str | None
) -> None:
    """Our properties describe the rows, so the old ones go before the rows change and the new ones come after."""
    spark = df.sparkSession
    unset_properties(spark, target, [key for key in present if key.startswith("outfold.")])
    for_delta = {key: value for key, value in properties.items() if key.startswith("delta.")}
    writer = df.write.format("delta").mode("overwrite").options(overwriteSchema=True, partitionOverwriteMode="static")
    if not is_embedded(spark):
        set_properties(spark, target, dict(for_delta.items() - present.items()))
    elif target.commit(spark) is None:  # it takes Delta's own properties only with a new table
        writer = writer.options(**for_delta)
    writer.save(target.make_room(spark) if target.path else target.look_up_folder(spark), partitionBy=partition or [])
    set_properties(spark, target, dict(properties.items() - for_delta.items()))


def _needs_mapping(kind: T.DataType) -> bool:
    """Parquet does not take these characters in a name, at any depth."""
    if isinstance(kind, T.StructType):
        return any(re.search(r"[ ,;{}()\n\t=]", field.name) or _needs_mapping(field.dataType) for field in kind)
    inner = [getattr(kind, part) for part in ("elementType", "keyType", "valueType") if hasattr(kind, part)]
    return any(map(_needs_mapping, inner))
