"""A path that stands for a local frame: a Parquet file, or a folder of them."""

import os
import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from outfold.core.errors import OutfoldError
from outfold.storage import files
from outfold.storage.addresses import Address, is_uri

_NOT_ROWS = r"(^|/)(\.|_SUCCESS|_metadata|_common_metadata|_started|_committed|_temporary|_spark_metadata)"


def read_if_path(rows: Any) -> Any:
    """An Arrow table for a path or a URI. Anything else is returned as it is."""
    return _read(os.fspath(rows)) if isinstance(rows, str | os.PathLike) else rows


def _read(where: str) -> pa.Table:
    import pyarrow.dataset as ds  # only now, because that takes as long as a small fit does

    folders = [where.rstrip("/") if is_uri(where) else Address.of(where).path]
    while "=" in folders[-1].rpartition("/")[2]:  # a partition's folder
        folders.append(folders[-1].rpartition("/")[0])
    if any(files.exists(f"{folder}/_delta_log") for folder in folders):  # it also holds the files that it has removed
        raise OutfoldError(f"{where} is a Delta table, or a part of one. Read it with its log, and pass the frame.")
    # pyarrow's own search would take the blobs that stand for folders on Azure for damaged files.
    names = [file.name for file in files.list_files(where) if not re.search(_NOT_ROWS, file.name)]
    store, path = files.file_system(where)
    paths = [f"{path}/{name}".rstrip("/") for name in names] or [path]
    try:
        with files.explained("read", where):
            parts = ds.dataset(paths, filesystem=store).get_fragments()
            in_files, *others = {frozenset(part.physical_schema.names) for part in parts}
            if others:  # Arrow would make nulls of the columns that a later file names otherwise
                raise OutfoldError(
                    f"the files of {where} have different columns. Read them yourself, and pass the frame."
                )
            keys = [unquote(key) for name in names for key in re.findall("([^/=]+)=[^/]*/", name)]
            in_folders = pa.schema({key: pa.string() for key in keys if key not in in_files})
            partitioning = ds.partitioning(in_folders, flavor="hive")
            rows = ds.dataset(paths, filesystem=store, partitioning=partitioning, partition_base_dir=path).to_table()
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise OutfoldError(f"cannot read {where} as Parquet: {error} Read it yourself, and pass the frame.") from None
    for name in in_folders.names:
        with suppress(pa.ArrowInvalid):
            numbers = rows[name].cast(pa.int64())
            if numbers.cast(pa.string()).equals(rows[name]):  # the folders `zip=007` and `zip=7` are two levels
                rows = rows.set_column(rows.column_names.index(name), name, numbers)
    return rows.replace_schema_metadata()
