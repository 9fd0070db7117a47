"""The embedded engine. It has no cache, no catalog and no SQL for Delta's log, so the driver and deltalake step in."""

import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame

from outfold.spark.engine import embedded, staging
from outfold.spark.engine.interface import Contents, Engine, LostRaceError, Precondition, for_delta

if TYPE_CHECKING:
    from outfold.storage.location import Location

# deltalake makes a URL of a table's real path, and fails on these characters or reads them as an escape.
_BREAKS_A_URL = r"[\[\]|\\]|%[0-9A-Fa-f]{2}"
_STORES = ("s3", "abfss", "gs")


class SailEngine(Engine):
    name = "embedded"

    def describe_budget(self, megabytes: float) -> str:
        return "broadcast budget: none, because the embedded engine holds all levels in one process"

    def presort(self, df: DataFrame, partition: str, order: Column) -> DataFrame:
        return df  # its sorter gains nothing from it

    def send(self, table: pa.Table) -> DataFrame:
        return staging.from_tables(self.spark, table.schema, [table])

    def stream_rows(self, df: DataFrame, bound_for: "Location") -> AbstractContextManager[pa.RecordBatchReader]:
        return staging.streamed(df)

    def path_of(self, place: "Location") -> str:
        if place.table:
            embedded.refuse(self.spark, f"use {place}, because it has no catalog", "Give the table's path")
        address = place.address
        if address.is_local:
            return staging.plain_path(Path(address.path))
        if address.store not in _STORES or not staging.is_plain(address.path):
            instead = "Use a local path, or an s3://, abfss:// or gs:// URI of letters, digits and _.-=/"
            embedded.refuse(self.spark, f"open {place}", instead)
        return f"{address.store}://{address.host}{address.path}"

    def make_room(self, place: "Location") -> str:
        if place.local:  # it may reach the folder through a link, which cannot create it
            place.local.mkdir(parents=True, exist_ok=True)
        return self.path_of(place)

    def holds_other_files(self, folder: "Location") -> bool:
        self.path_of(folder)  # refuses a store that it cannot reach
        names = folder.list_on_driver()
        return bool(names) and not any(name.startswith("_delta_log/") for name in names)

    def look_up_folder(self, table: "Location") -> str | None:
        return self.path_of(table)

    def latest_commit(self, table: "Location") -> int | None:
        from deltalake.exceptions import TableNotFoundError

        if table.local and re.search(_BREAKS_A_URL, table.local.resolve().as_posix()):
            embedded.refuse(self.spark, f"keep a Delta table at {table}", "Use a path without [, ], |, \\ and %")
        try:
            return self._open(table).version()
        except TableNotFoundError:
            return None

    def read_commit(self, table: "Location", commit: int) -> DataFrame:
        return table.read(self.spark, versionAsOf=commit)

    def list_table_files(self, table: "Location", rows: DataFrame) -> list[str]:
        return self._open(table).file_uris()

    def read_properties(self, table: "Location") -> dict[str, str]:
        log = self._open(table)
        properties = {key: value for key, value in log.metadata().configuration.items() if value}
        for feature in log.protocol().writer_features or ():  # which Spark shows as properties
            properties.setdefault(f"delta.feature.{feature}", "supported")
        return properties

    def set_properties(self, table: "Location", properties: Mapping[str, str]) -> None:
        if properties:
            self._open(table).alter.set_table_properties(dict(properties), raise_if_not_exists=False)

    def unset_properties(self, table: "Location", keys: Sequence[str]) -> None:
        self.set_properties(table, dict.fromkeys(keys, ""))  # deltalake can only empty them

    def warn_of_other_drivers(self, table: "Location") -> None:
        """It commits by a conditional upload, which is safe."""

    def create_table(self, table: "Location", contents: Contents) -> None:
        table.refuse_other_files(self.spark)
        _commit_next(table.make_room(self.spark), contents, mode="error", configuration=contents.properties)

    def commit_where(self, table: "Location", contents: Contents, where: str, precondition: Precondition) -> None:
        _commit_next(self._open(table, precondition.commit), contents, mode="overwrite", predicate=where)

    def commit_all(self, table: "Location", contents: Contents, precondition: Precondition) -> None:
        _commit_next(self._open(table, precondition.commit), contents, mode="overwrite", schema_mode="overwrite")

    def replace_rows(self, table: "Location", rows: DataFrame) -> None:
        self.replace_table(table, Contents(rows, {}))

    def _replace_table(self, table: "Location", contents: Contents, present: Mapping[str, str]) -> None:
        writer = contents.rows.write
        if self.latest_commit(table) is None:  # it takes Delta's own properties only with a new table
            writer = writer.options(**for_delta(contents.properties))
        self._overwrite_in_steps(table, writer, contents, present)

    def _open(self, table: "Location", commit: int | None = None) -> Any:
        from deltalake import DeltaTable

        with table.explained("read"):
            return DeltaTable(self.path_of(table), version=commit)


def _commit_next(table: Any, contents: Contents, **options: Any) -> None:
    """Make the very next commit, or none. The engine's own writer would build on whichever commit it finds."""
    from deltalake import CommitProperties, write_deltalake
    from deltalake.exceptions import CommitFailedError, DeltaError

    no_retries = CommitProperties(max_commit_retries=0)
    partitions = list(contents.partitions)
    with staging.streamed(contents.rows) as batches:
        try:
            write_deltalake(table, batches, partition_by=partitions, commit_properties=no_retries, **options)
        except DeltaError as error:
            if isinstance(error, CommitFailedError) or "already exists" in str(error):
                raise LostRaceError from error
            raise
