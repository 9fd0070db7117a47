"""An output that is named as Parquet or CSV: one file, which the driver writes and replaces whole.

A Parquet file holds its properties in its footer. A CSV file has a hidden companion, a Parquet file with no rows,
for its properties and its types.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from outfold.core.errors import OutfoldError
from outfold.storage import files

ENDINGS = {"parquet": r"\.(parquet|pq|parq)$", "csv": r"\.(csv|tsv|txt)(\.(gz|bz2|zst))?$"}
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_MARK = {"outfold.output": "rows"}  # tells a file that may be replaced from one of the user's


def format_of(path: str | None) -> str | None:
    """The format that a name promises."""
    for name, ending in ENDINGS.items():
        if path and re.search(ending, path.lower()):
            return name
    return None


def exists(path: str | None) -> bool:
    """A folder of such a name is a Delta table, as earlier releases wrote it."""
    if path and format_of(path):
        with suppress(OutfoldError):  # only Spark reaches this store, so the driver wrote nothing there
            return files.is_file(path)
    return False


def read_properties(path: str) -> dict[str, str]:
    """Empty for a file that outfold did not write."""
    stored = _read_schema(path).metadata or {}
    return {key.decode(): value.decode() for key, value in stored.items() if key.startswith(b"outfold.")}


def read_csv(path: str) -> pa.Table:
    """The very rows that were written, with their types. Text is always in quotes, so only a null is bare."""
    schema = _read_schema(path)
    if not schema.names:
        raise OutfoldError(f"{path} has lost {_companion(path)}, which holds its types. Write it again.")
    parsing = pyarrow.csv.ParseOptions(delimiter=_separator(path), newlines_in_values=True)
    typing = pyarrow.csv.ConvertOptions(
        column_types=schema, null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False
    )
    store, in_store = files.file_system(path)
    with files.explained("read", path), store.open_input_stream(in_store, codec_of(path)) as stream:
        return pyarrow.csv.read_csv(stream, parse_options=parsing, convert_options=typing)


def write(path: str, rows: pa.RecordBatchReader, properties: Mapping[str, str]) -> None:
    """What was there stays until the new file is complete."""
    schema = rows.schema.with_metadata({**(rows.schema.metadata or {}), **_MARK, **properties})
    is_csv = format_of(path) == "csv"
    for field in schema:
        if is_csv and (pa.types.is_nested(field.type) or pa.types.is_binary(field.type)):
            raise OutfoldError(f"column {field.name!r} is a {field.type}, which CSV cannot hold. Name a .parquet file.")
    as_csv = partial(pyarrow.csv.CSVWriter, write_options=pyarrow.csv.WriteOptions(delimiter=_separator(path)))
    with (
        files.replacing(path, even_a_folder=True) as draft,
        pa.output_stream(draft, compression=codec_of(path)) as stream,
        (as_csv if is_csv else pq.ParquetWriter)(stream, schema) as writer,
    ):
        for batch in rows:
            writer.write_batch(batch)
        if is_csv:
            _write_companion(path, schema.with_metadata(_MARK))  # the old properties must never describe the new rows
    if is_csv:
        _write_companion(path, schema)


def _write_companion(path: str, schema: pa.Schema) -> None:
    with files.replacing(_companion(path)) as draft:
        pq.write_table(schema.empty_table(), draft)


def _read_schema(path: str) -> pa.Schema:
    holder = path if format_of(path) == "parquet" else _companion(path)
    store, in_store = files.file_system(holder)
    with files.explained("read", holder), suppress(FileNotFoundError, pa.ArrowInvalid):
        return pq.read_schema(in_store, filesystem=store)
    return pa.schema([])


def _companion(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return f"{folder}/.{name}.outfold"


def _separator(path: str) -> str:
    return "\t" if ".tsv" in Path(path.lower()).suffixes[-2:] else ","


def codec_of(path: str) -> str | None:
    return _CODECS.get(Path(path.lower()).suffix)
