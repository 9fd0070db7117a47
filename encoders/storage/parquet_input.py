"""A path that stands for a local frame: a Parquet file, or a folder of them."""

import os
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.fs

from outfold.core.errors import OutfoldError
from outfold.storage import files

_NOT_ROWS = (
    ".",
    "_SUCCESS",
    "_metadata",
    "_common_metadata",
    "_started",
    "_committed",
    "_temporary",
    "_spark_metadata",
)


def read_if_path(rows: Any) -> Any:
    """An Arrow table for a path or a URI. Anything else is returned as it is."""
    return _read(rows) if isinstance(rows, str | os.PathLike) else rows


def _read(where: files.PathOrUri) -> pa.Table:
    import pyarrow.dataset as ds  # only now, because that takes as long as a small fit does

    store, path = files.file_system(where)
    with files.explained("read", where):
        _refuse_delta(store, path, where)
        opened = partial(ds.dataset, path, filesystem=store, format="parquet")
        if files.is_folder(where):
            parts = [f"{path}/{name}" for name in _names_of_parts(where)]
            opened = partial(ds.dataset, parts, filesystem=store, format="parquet", partition_base_dir=path)
        try:
            in_files = opened().schema.names
            in_folders = [name for name in opened(partitioning="hive").schema.names if name not in in_files]
            as_text = pa.schema(dict.fromkeys(in_folders, pa.string()))
            found = opened(partitioning=ds.partitioning(as_text, flavor="hive"))
            _refuse_unlike_files(found, where)
            rows = found.to_table().replace_schema_metadata()
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise OutfoldError(
                f"cannot read {where} as Parquet: {error} Read it yourself, and pass the frame."
            ) from None
    for name in in_folders:
        rows = rows.set_column(rows.column_names.index(name), name, _as_numbers_if_exact(rows[name]))
    return rows


def _names_of_parts(folder: files.PathOrUri) -> list[str]:
    """pyarrow's own search would take the blobs that stand for folders on Azure for damaged files."""
    names = []
    for file in files.list_files(folder):
        if not any(step.startswith(_NOT_ROWS) for step in file.name.split("/")):
            names.append(file.name)
    return names


def _as_numbers_if_exact(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """The folders `zip=007` and `zip=7` are two levels."""
    with suppress(pa.ArrowInvalid):
        numbers = texts.cast(pa.int64())
        if numbers.cast(pa.string()).equals(texts):
            return numbers
    return texts


def _refuse_delta(store: pyarrow.fs.FileSystem, path: str, where: files.PathOrUri) -> None:
    """Its folder also holds the files that the table has removed."""
    folders = [path]
    while "=" in PurePosixPath(folders[-1]).name:  # a partition's folder
        folders.append(str(PurePosixPath(folders[-1]).parent))
    logs = store.get_file_info([f"{folder}/_delta_log" for folder in folders])
    if any(log.type != pyarrow.fs.FileType.NotFound for log in logs):
        raise OutfoldError(f"{where} is a Delta table, or a part of one. Read it with its log, and pass the frame.")


def _refuse_unlike_files(found: Any, where: files.PathOrUri) -> None:
    """Arrow takes the first file's columns, and would make nulls of those that another file names otherwise."""
    first = None
    for file in found.get_fragments():
        first = first or file
        if set(file.physical_schema.names) != set(first.physical_schema.names):
            raise OutfoldError(
                f"{first.path} and {file.path} have different columns. Read {where} yourself, and pass the frame."
            )
