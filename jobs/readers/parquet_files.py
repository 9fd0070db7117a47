"""Parquet as pandas and others save it: which files have one schema, and their rows in types that Delta can hold."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from outfold import OutfoldError
from outfold.core.arrays import as_array, plain
from outfold.jobs.readers.listing import Opener
from outfold.jobs.readers.local_rows import LocalRows, with_origins

THREADS = 16

# Neither Spark nor Delta has the first of each.
_STAND_INS = {"uint8": "int16", "uint16": "int32", "uint32": "int64", "large_string": "string"}


@dataclass
class Group:
    """Files that have the same schema."""

    uris: list[str]
    footer: pq.FileMetaData  # of the first
    rows: int = 0


def read_footer(uri: str, open_file: Opener) -> pq.FileMetaData:
    with open_file(uri) as file:
        try:
            return pq.read_metadata(file)
        except pa.ArrowInvalid:
            raise OutfoldError(
                f"{unquote(uri)} is damaged, or is not Parquet. Write it again, move it out, or set `format`."
            ) from None


def group_by_schema(uris: list[str], open_file: Opener) -> list[Group]:
    read_footer(uris[0], open_file)  # a store that is out of reach is tried once, not for each file
    groups: dict[object, Group] = {}
    with ThreadPoolExecutor(THREADS) as pool:
        for uri, footer in zip(uris, pool.map(partial(read_footer, open_file=open_file), uris), strict=True):
            stored = [(column.path, column.physical_type) for column in footer.schema]
            schema = (*stored, *footer.schema.to_arrow_schema().types)
            group = groups.setdefault(schema, Group([], footer))
            group.uris.append(uri)
            group.rows += footer.num_rows
    return [*groups.values()]


def read(group: Group, open_file: Opener) -> LocalRows:
    in_96_bits = [column.path for column in group.footer.schema if column.physical_type == "INT96"]

    def prepared(rows: pa.Table, uri: str, first_row: int) -> pa.Table:
        names = rows.column_names
        columns = [_storable(column, name in in_96_bits) for name, column in zip(names, rows.columns, strict=True)]
        return with_origins(columns, names, uri, first_row + np.arange(len(rows), dtype=np.int64))

    def batches() -> Iterator[pa.Table]:
        for uri in group.uris:
            with open_file(uri) as file:
                first_row = 1
                for batch in pq.ParquetFile(file, coerce_int96_timestamp_unit="us").iter_batches():
                    yield prepared(pa.table(batch), uri, first_row)
                    first_row += len(batch)

    return LocalRows(prepared(group.footer.schema.to_arrow_schema().empty_table(), "", 1).schema, batches, group.rows)


def _storable(column: pa.ChunkedArray, is_instant: bool) -> pa.ChunkedArray:
    """In the type that Spark would read it in."""
    dtype = column.type
    if pa.types.is_time(dtype):  # as 09:30:00 or 09:30:00.25
        return pc.replace_substring_regex(column.cast(pa.time64("ns")).cast(pa.string()), r"\.?0{0,9}$", "")
    if pa.types.is_timestamp(dtype) and not (dtype.tz or is_instant or dtype.unit == "ns"):
        return column.cast(pa.timestamp("us"))
    if pa.types.is_duration(dtype):
        return column.cast(pa.int64())
    if dtype == pa.uint64():
        return column.cast(pa.decimal128(20, 0))
    values = plain(as_array(column))  # which makes text of a UUID or of one of pandas' periods
    return values.cast(_STAND_INS.get(str(values.type), values.type))
