"""The schema of each Parquet file. Spark shows neither which file has which columns, nor what a long stands for."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from outfold import OutfoldError
from outfold.engine.embedded import is_embedded
from outfold.jobs.readers import listing
from outfold.storage import files as storage
from outfold.storage.addresses import Address

_THREADS = 16
_LONGEST_FOOTER = 8 * 2**20


class Group(NamedTuple):
    """Files that have the same schema."""

    uris: list[str]
    footer: pq.FileMetaData | None  # of the first, if it could be read
    rows: int | None  # of all, if the footers have told


def group_by_schema(spark: SparkSession, uris: list[str]) -> list[Group]:
    if is_embedded(spark):
        return group_on_driver(uris)
    try:
        return group_on_driver(uris)
    except (OutfoldError, OSError):  # only Spark reaches this store, or Spark will say what is wrong with a file
        return group_with_spark(spark, uris)


def group_on_driver(uris: list[str]) -> list[Group]:
    @cache
    def store_at(scheme: str, host: str) -> tuple[pa.fs.FileSystem, str]:
        """One client for all the files of a bucket, and what it puts before their paths."""
        uri = unquote(next(uri for uri in uris if urlsplit(uri)[:2] == (scheme, host)))
        store, path = storage.file_system(uri)
        return store, path.removesuffix(Address.of(uri).path)

    def read_footer(uri: str) -> pq.FileMetaData:
        store, root = store_at(*urlsplit(uri)[:2])
        with store.open_input_file(root + Address.of(unquote(uri)).path) as file:
            return _parse_footer(file, uri)

    groups: dict[tuple[object, ...], Group] = {}
    read_footer(uris[0])  # a store that the driver cannot reach is tried once, not for each file
    with ThreadPoolExecutor(_THREADS) as pool:
        for uri, footer in zip(uris, pool.map(read_footer, uris), strict=True):
            schema = _signature(footer)
            group = groups.get(schema, Group([], footer, 0))
            group.uris.append(uri)
            groups[schema] = group._replace(rows=group.rows + footer.num_rows)
    return list(groups.values())


def group_with_spark(spark: SparkSession, uris: list[str]) -> list[Group]:
    def infer_schema(uri: str) -> str:
        with suppress(Exception):  # the file is then a group of its own, and its footer shows why
            return spark.read.parquet(listing.path_of(uri)).schema.json()
        return uri

    by_schema = defaultdict(list)
    with ThreadPoolExecutor(_THREADS) as pool:
        for uri, schema in zip(uris, pool.map(infer_schema, uris), strict=True):
            by_schema[schema].append(uri)
    return [Group(same, _fetch_footer(spark, same), None) for same in by_schema.values()]


def _fetch_footer(spark: SparkSession, uris: list[str]) -> pq.FileMetaData | None:
    """The footer of the smallest file, from its last bytes. Spark has to load the whole file to give them."""
    reader = spark.read.format("binaryFile").option("recursiveFileLookup", True)
    sizes = reader.load([*map(listing.path_of, uris[:_THREADS])]).select("length", "_metadata.file_path").collect()
    length, uri = min(sizes, default=(0, uris[0]))
    if length >= 2**30:
        return None
    tail = F.substring("content", -min(length, _LONGEST_FOOTER), _LONGEST_FOOTER)
    found = reader.load(listing.path_of(uri)).select(tail).collect()
    return _parse_footer(pa.BufferReader(bytes(found[0][0]) if found else b""), uri)


def _parse_footer(file: pa.NativeFile, uri: str) -> pq.FileMetaData:
    try:
        return pq.read_metadata(file)
    except pa.ArrowInvalid:
        raise OutfoldError(
            f"{unquote(uri)} is damaged, or is not Parquet. Write it again, move it out of the input, or set `format`."
        ) from None


def _signature(footer: pq.FileMetaData) -> tuple[object, ...]:
    columns = [(column.path, column.physical_type, str(column.logical_type)) for column in footer.schema]
    return (*columns, *footer.schema.to_arrow_schema().types)
