"""Parquet as the driver reads it, with no engine: which files have one schema, and their rows in Spark's types.

Spark shows neither which file has which columns, nor what a long stands for.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from outfold import OutfoldError
from outfold.spark.engine import arrow_types
from outfold.storage import files as storage
from outfold.storage.addresses import Address

THREADS = 16


class Group(NamedTuple):
    """Files that have the same schema."""

    uris: list[str]
    footer: pq.FileMetaData | None  # of the first, if it could be read
    rows: int | None  # of all, if the footers have told


def group_by_schema(uris: list[str]) -> list[Group]:
    """Of files that lie on one store."""
    store, first = storage.file_system(unquote(uris[0]))
    bucket = first.removesuffix(Address.of(unquote(uris[0])).path)

    def read_footer(uri: str) -> pq.FileMetaData:
        path = bucket + Address.of(unquote(uri)).path
        with storage.explained("read", unquote(uri)), store.open_input_file(path) as file:
            return parse_footer(file, uri)

    groups: dict[tuple[object, ...], Group] = {}
    read_footer(uris[0])  # a store that the driver cannot reach is tried once, not for each file
    with ThreadPoolExecutor(THREADS) as pool:
        for uri, footer in zip(uris, pool.map(read_footer, uris), strict=True):
            columns = [(column.path, column.physical_type, str(column.logical_type)) for column in footer.schema]
            schema = (*columns, *footer.schema.to_arrow_schema().types)
            group = groups.get(schema, Group([], footer, 0))
            group.uris.append(uri)
            groups[schema] = group._replace(rows=group.rows + footer.num_rows)
    return list(groups.values())


def parse_footer(file: pa.NativeFile, uri: str) -> pq.FileMetaData:
    try:
        return pq.read_metadata(file)
    except pa.ArrowInvalid:
        raise OutfoldError(
            f"{unquote(uri)} is damaged, or is not Parquet. Write it again, move it out of the input, or set `format`."
        ) from None


def types_in_spark(footer: pq.FileMetaData) -> dict[str, pa.DataType]:
    """Each column's type as Spark reads it. Nanoseconds, times of day and durations are plain numbers there."""
    in_96_bits = {column.path for column in footer.schema if column.physical_type == "INT96"}
    types = {}
    for field in footer.schema.to_arrow_schema():
        stored = field.type
        if field.name in in_96_bits:
            types[field.name] = pa.timestamp("us", "UTC")
        elif pa.types.is_timestamp(stored) and stored.unit != "ns":
            types[field.name] = pa.timestamp("us", "UTC" if stored.tz else None)
        elif pa.types.is_timestamp(stored) or pa.types.is_time(stored) or pa.types.is_duration(stored):
            types[field.name] = pa.int32() if stored.bit_width == 32 else pa.int64()
        else:
            types[field.name] = arrow_types.in_spark(stored)
    return types


def read_batches(uri: str) -> Iterator[pa.RecordBatch]:
    """In the file's order, with only one in memory at a time."""
    store, path = storage.file_system(unquote(uri))
    with storage.explained("read", unquote(uri)), store.open_input_file(path) as file:
        yield from pq.ParquetFile(file, coerce_int96_timestamp_unit="us").iter_batches()
