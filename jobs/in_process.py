"""How the embedded engine finds and reads a job's input. `SparkReader` in `on_spark/` has the same methods."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from outfold import OutfoldError
from outfold.jobs.job import Csv
from outfold.jobs.readers import csv_types, listing, parquet_files
from outfold.jobs.readers.csv_text import CsvText
from outfold.jobs.readers.csv_types import Conversion
from outfold.jobs.readers.listing import FILE, ROW, InputFiles, Opener
from outfold.jobs.readers.local_rows import CHANGED, LocalRows
from outfold.jobs.roles import Roles
from outfold.sessions import EMBEDDED
from outfold.storage import files as storage
from outfold.storage import patterns
from outfold.storage.location import Location

_MOST_KEPT = 256 * 2**20  # bytes of a CSV's cells. Parsing is most of a job's time, so a small input is parsed once


class LocalReader:
    session: Any = EMBEDDED

    def __init__(self) -> None:
        self._stamps: dict[str, object] = {}

    def has_log(self, folder: str) -> bool:
        log = f"{folder}/_delta_log"
        with suppress(OutfoldError):  # a folder that we may not list
            return bool(patterns.expand(log)) if patterns.is_pattern(folder) else storage.exists(log)
        return False

    def opens_unlisted_log(self, source: Location) -> bool:
        return False

    def list_files(self, source: Location) -> list[str]:
        return listing.list_on_driver(source)

    @contextmanager
    def open_file(self, uri: str) -> Iterator[pa.NativeFile]:
        """A file is read several times, and is refused if it has changed since the first."""
        store, path = storage.file_system(unquote(uri))

        def refuse_changed() -> None:
            info = store.get_file_info(path)
            stamp = info.size, info.mtime_ns
            if self._stamps.setdefault(uri, stamp) != stamp:
                raise OutfoldError(CHANGED)

        with storage.explained("read", unquote(uri)), store.open_input_file(path) as file:
            refuse_changed()
            yield file
            refuse_changed()

    def read_table(self, table: Any, where: str) -> LocalRows:
        """Pinned to the latest commit, so that every pass reads the same rows."""
        commit = table.commit()
        count = table.collect(commit, ["count(*)"], where)[0][0].as_py()
        schema = table.batches(commit, ["*"], "false").schema
        return LocalRows(schema, lambda: map(pa.table, table.batches(commit, ["*"], where)), count, (table, commit))

    def read_csv(self, files: InputFiles, options: Csv, roles: Roles, is_numbered: bool) -> LocalRows:
        return read_csv(files, options, roles, self.open_file)

    def read_parquet(self, files: InputFiles) -> dict[str, LocalRows]:
        """The rows of each schema, by the URI of its first file."""
        groups = parquet_files.group_by_schema(files.uris, self.open_file)
        return {group.uris[0]: parquet_files.read(group, self.open_file) for group in groups}

    def adopt(self, rows: Any) -> LocalRows:
        return rows


def read_csv(files: InputFiles, options: Csv, roles: Roles, open_file: Opener) -> LocalRows:
    text = CsvText(files, options, roles, open_file)
    kept: list[pa.Table] = []
    count = size = 0
    for batch in text.batches(is_checking=True):
        count += len(batch)
        size += batch.nbytes
        kept = [*kept, batch] if size <= _MOST_KEPT else []
    batches = partial(iter, kept) if kept else text.batches
    columns = csv_types.profile(partial(csv_types.gather_witnesses, batches), text.layout, options, roles)
    conversions = csv_types.settle(columns, roles)
    types = {name: conversion.type for name, conversion in conversions.items()}
    schema = pa.schema(types | {FILE: pa.string(), ROW: pa.int64()})

    def typed(cells: pa.Table) -> pa.Table:
        values = map(Conversion.of, conversions.values(), cells.columns)
        return pa.table([*values, cells[FILE], cells[ROW]], schema.names)

    return LocalRows(schema, lambda: map(typed, batches()), count)
