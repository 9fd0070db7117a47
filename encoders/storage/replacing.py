"""Replacing a Delta table, or a Parquet or CSV file, whole: its rows, its schema and its properties."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, DataFrameWriterV2, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.core.errors import OutfoldError
from outfold.engine import staging
from outfold.engine.differences import lacks_replace_table
from outfold.engine.embedded import is_embedded
from outfold.storage import files, row_files
from outfold.storage.location import NO_DELETION_VECTORS, Location
from outfold.storage.properties import read_properties, set_properties, unset_properties

_COLUMN_MAPPING = "delta.columnMapping.mode"


def replace_table(
    df: DataFrame, target: Location, properties: Mapping[str, str], partitions: Sequence[str] = ()
) -> None:
    """The rows change in one commit: a reader sees the old ones or the new ones."""
    spark = df.sparkSession
    target.refuse_other_files(spark)
    target.warn_of_other_drivers(spark)
    present = read_properties(spark, target)
    properties = {**NO_DELETION_VECTORS, **properties}
    if _needs_mapping(df.schema) or _COLUMN_MAPPING in present:
        properties[_COLUMN_MAPPING] = "name"
    if is_embedded(df):
        _overwrite_in_steps(df, target, present, properties, partitions)
        return
    try:
        _table_writer(df, target, properties, partitions).createOrReplace()
    except AnalysisException as error:
        if not lacks_replace_table(error):
            raise
        if target.commit(spark) is None:
            _table_writer(df, target, properties, partitions).create()
        else:
            _overwrite_in_steps(df, target, present, properties, partitions)


def _table_writer(
    df: DataFrame, target: Location, properties: Mapping[str, str], partitions: Sequence[str]
) -> DataFrameWriterV2:
    writer = df.writeTo(target.sql).using("delta")
    for key, value in properties.items():
        writer = writer.tableProperty(key, value)
    return writer.partitionedBy(*map(F.col, partitions)) if partitions else writer


def _overwrite_in_steps(
    df: DataFrame,
    target: Location,
    present: Mapping[str, str],
    properties: Mapping[str, str],
    partitions: Sequence[str],
) -> None:
    """Our properties describe the rows, so the old ones go before the rows change and the new ones come after."""
    spark = df.sparkSession
    for_delta = {key: value for key, value in properties.items() if key.startswith("delta.")}
    writer = df.write.format("delta").mode("overwrite").options(overwriteSchema=True, partitionOverwriteMode="static")
    if not is_embedded(spark):
        set_properties(spark, target, dict(for_delta.items() - present.items()))
    elif target.commit(spark) is None:  # it takes Delta's own properties only with a new table
        writer = writer.options(**for_delta)
    ours = {key: value for key, value in present.items() if key.startswith("outfold.")}
    with _unset_for_a_write(spark, target, ours):
        writer.save(target.make_room(spark) if target.path else target.look_up_folder(spark), partitionBy=[*partitions])
    set_properties(spark, target, dict(properties.items() - for_delta.items()))


@contextmanager
def _unset_for_a_write(spark: SparkSession, target: Location, properties: Mapping[str, str]) -> Iterator[None]:
    """If the step fails before it commits, the old rows get their properties back."""
    unset_properties(spark, target, [*properties])
    before = target.commit(spark)
    try:
        yield
    except BaseException:
        with suppress(Exception):  # the first failure is the one to report
            if target.commit(spark) == before:
                set_properties(spark, target, properties)
        raise


def replace_file(df: DataFrame, target: Location, properties: Mapping[str, str]) -> None:
    """One file, in the format of its name. Its rows pass through the driver, a few at a time."""
    with staging.streamed(df) if is_embedded(df) else _streamed_from_parts(df, target) as rows:
        row_files.write(str(target.path), rows, properties)


@contextmanager
def _streamed_from_parts(df: DataFrame, target: Location) -> Iterator[pa.RecordBatchReader]:
    """Spark writes only folders of parts. It writes one beside the target, and the driver reads that."""
    folder = str(target.draft_beside())
    store, path = files.file_system(folder)

    def open_part(name: str) -> pq.ParquetFile:
        return pq.ParquetFile(store.open_input_file(f"{path}/{name}"), coerce_int96_timestamp_unit="us")

    def batches(names: list[str], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        for name in names:
            for batch in open_part(name).iter_batches():
                yield from pa.Table.from_batches([batch]).cast(schema).to_batches()

    try:
        df.write.parquet(folder)
        names = [file.name for file in files.list_files(folder) if re.fullmatch(r"part-[^/]*\.parquet", file.name)]
        if not names or sum(open_part(name).metadata.num_rows for name in names) != df.count():
            raise OutfoldError(
                f"the driver does not see all the rows that Spark wrote for {target}. "
                "Name a place that both reach, or a Delta table."
            )
        schema = _with_zones(open_part(names[0]).schema_arrow, df.schema)
        yield pa.RecordBatchReader.from_batches(schema, batches(names, schema))
    finally:
        files.remove_folder(folder)


def _with_zones(stored: pa.Schema, schema: T.StructType) -> pa.Schema:
    """Spark's way of storing an instant does not say that it is in UTC."""
    for at, field in enumerate(schema):
        if isinstance(field.dataType, T.TimestampType):
            stored = stored.set(at, pa.field(field.name, pa.timestamp("us", "UTC")))
    return stored


def _needs_mapping(kind: T.DataType) -> bool:
    """Parquet does not take these characters in a name, at any depth."""
    if isinstance(kind, T.StructType):
        return any(re.search(r"[ ,;{}()\n\t=]", field.name) or _needs_mapping(field.dataType) for field in kind)
    inner = [getattr(kind, part) for part in ("elementType", "keyType", "valueType") if hasattr(kind, part)]
    return any(map(_needs_mapping, inner))
