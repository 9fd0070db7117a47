"""A path that stands for a local frame: a Parquet file, or a folder of them."""

import os
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.fs

from outfold.core.errors import OutfoldError
from outfold.storage import files


def read_if_path(rows: Any) -> Any:
    """An Arrow table for a path or a URI. Anything else is returned as it is."""
    return _read(rows) if isinstance(rows, str | os.PathLike) else rows


def _read(where: files.PathOrUri) -> pa.Table:
    from pyarrow.dataset import dataset  # only now, because it takes as long to import as a small fit does to run

    store, path = files.file_system(where)
    with files.explained("read", where):
        _refuse_delta(store, path, where)
        try:
            found = dataset(path, filesystem=store, format="parquet", partitioning="hive")
            _refuse_unlike_files(found, where)
            return found.to_table().replace_schema_metadata()
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise OutfoldError(
                f"cannot read {where} as Parquet: {error} Read it yourself, and pass the frame."
            ) from None


def _refuse_delta(store: pyarrow.fs.FileSystem, path: str, where: files.PathOrUri) -> None:
    """Its folder also holds the files that the table has removed."""
    folders = [path]
    while "=" in PurePosixPath(folders[-1]).name:  # a partition's folder
        folders.append(str(PurePosixPath(folders[-1]).parent))
    logs = store.get_file_info([f"{folder}/_delta_log" for folder in folders])
    if any(log.type == pyarrow.fs.FileType.Directory for log in logs):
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
