"""Parquet files for the embedded engine, which cannot say where a row came from, and lacks some of Parquet's types."""

from collections.abc import Iterator
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

from outfold.engine import arrow_types, engine_of, staging
from outfold.jobs.readers.listing import FILE, ROW
from outfold.storage import files as storage
from outfold.storage.location import Location


def read(spark: SparkSession, uris: list[str], footer: pq.FileMetaData, with_places: bool) -> DataFrame:
    """Files of one schema, typed as Spark reads them. They are copied only for their types, or for `FILE` and `ROW`."""
    stored = footer.schema.to_arrow_schema()
    in_96_bits = {column.path for column in footer.schema if column.physical_type == "INT96"}
    types = {field.name: _type_in_spark(field.type, field.name in in_96_bits) for field in stored}
    if not with_places and [*types.values()] == stored.types:
        return spark.read.parquet(*(engine_of(spark).path_of(Location(unquote(uri))) for uri in uris))
    schema = pa.schema(types | {FILE: pa.string(), ROW: pa.int64()})
    return staging.from_tables(spark, schema, (table for uri in uris for table in _copied(uri, schema)))


def _type_in_spark(stored: pa.DataType, in_96_bits: bool) -> pa.DataType:
    if pa.types.is_timestamp(stored) and (in_96_bits or stored.unit != "ns"):
        return pa.timestamp("us", "UTC" if stored.tz or in_96_bits else None)
    if pa.types.is_timestamp(stored) or pa.types.is_time(stored) or pa.types.is_duration(stored):
        return pa.int32() if stored.bit_width == 32 else pa.int64()
    return arrow_types.in_spark(stored)


def _copied(uri: str, schema: pa.Schema) -> Iterator[pa.Table]:
    store, path = storage.file_system(unquote(uri))
    with storage.explained("read", unquote(uri)), store.open_input_file(path) as file:
        rows_before = 0
        for batch in pq.ParquetFile(file, coerce_int96_timestamp_unit="us").iter_batches():
            places = [pa.repeat(uri, len(batch)), np.arange(1, len(batch) + 1) + rows_before]
            yield pa.table([*batch.columns, *places], names=schema.names).cast(schema)
            rows_before += len(batch)
