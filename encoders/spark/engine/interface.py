"""What an engine does for the rooms above it. `spark.py` and `sail.py` each do it in their own way."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import Column, DataFrame, DataFrameWriter, SparkSession

    from outfold.storage.location import Location

# A workspace may turn them on for new tables. Deleted rows would then stay in the files, which few readers open.
NO_DELETION_VECTORS = {"delta.enableDeletionVectors": "false"}
_COLUMN_MAPPING = "delta.columnMapping.mode"


class LostRaceError(Exception):
    """Another writer made the commit that was to be ours."""


class Contents(NamedTuple):
    """What a Delta table is to hold."""

    rows: DataFrame
    properties: Mapping[str, str]
    partitions: Sequence[str] = ()


class Precondition(NamedTuple):
    """The state of a table that a change was drawn up from. Each engine can enforce one of its two forms."""

    commit: int
    guard: Callable[[], DataFrame]  # has no rows, and fails the write that reads it if the table has changed


@dataclass
class Engine(ABC):
    name: ClassVar[str]  # as `--engine` takes it
    spark: SparkSession

    @property
    def is_remote(self) -> bool:
        """Whether the session runs on a server, which does not share this process's working folder."""
        return False

    @abstractmethod
    def describe_budget(self, megabytes: float) -> str:
        """The line of an explanation that says how much may be broadcast."""

    @abstractmethod
    def presort(self, df: DataFrame, partition: str, order: Column) -> DataFrame:
        """The same rows, made ready for a window over `partition` whose order is nearly that of one long."""

    @abstractmethod
    def send(self, table: pa.Table) -> DataFrame:
        """A table of plain columns and of any size that the driver holds, as a frame."""

    @abstractmethod
    def stream_rows(self, df: DataFrame, bound_for: Location) -> AbstractContextManager[pa.RecordBatchReader]:
        """All the rows on the driver, a few at a time."""

    @abstractmethod
    def path_of(self, place: Location) -> str:
        """The path as this engine must be given it. Refuses a place that it cannot reach."""

    def make_room(self, place: Location) -> str:
        """The same for a place that is about to be written."""
        return self.path_of(place)

    @abstractmethod
    def holds_other_files(self, folder: Location) -> bool:
        """Whether there are files and no Delta log. A first write that was cut short leaves an empty log."""

    @abstractmethod
    def look_up_folder(self, table: Location) -> str | None:
        """The folder of a catalog's table. None if it does not exist yet, or if the platform hides where it is."""

    @abstractmethod
    def latest_commit(self, table: Location) -> int | None:
        """None if there is no Delta table here, or only a view or a table that does not show its history."""

    @abstractmethod
    def read_commit(self, table: Location, commit: int) -> DataFrame:
        """The rows as of a commit, or the latest rows where a catalog refuses that."""

    @abstractmethod
    def list_table_files(self, table: Location, rows: DataFrame) -> list[str]:
        """The URIs of the table's files, from which these rows are read."""

    @abstractmethod
    def read_properties(self, table: Location) -> dict[str, str]:
        """Of a table that exists. A property with an empty value counts as not set."""

    @abstractmethod
    def set_properties(self, table: Location, properties: Mapping[str, str]) -> None:
        """In one commit, or in none if there are none."""

    @abstractmethod
    def unset_properties(self, table: Location, keys: Sequence[str]) -> None:
        """In one commit, or in none if there are none."""

    @abstractmethod
    def warn_of_other_drivers(self, table: Location) -> None:
        """Warn if two processes that write to the table at once could lose a commit."""

    @abstractmethod
    def create_table(self, table: Location, contents: Contents) -> None:
        """Make the first commit, and fail if another writer has made it."""

    @abstractmethod
    def commit_where(self, table: Location, contents: Contents, where: str, precondition: Precondition) -> None:
        """Replace the rows that meet a condition in SQL, and fail if the table has changed."""

    @abstractmethod
    def commit_all(self, table: Location, contents: Contents, precondition: Precondition) -> None:
        """Give a partitioned table other rows with more columns, and fail if the table has changed."""

    def overwrite_in_catalog(self, table: Location, rows: DataFrame, options: Mapping[str, str]) -> None:
        """Overwrite a catalog's table, or the part of it that Delta's `options` name."""
        table.write(rows.write.mode("overwrite").options(**options))

    @abstractmethod
    def replace_rows(self, table: Location, rows: DataFrame) -> None:
        """Give a table other rows, perhaps with more columns. It keeps its primary key and its owner's properties."""

    def replace_table(self, table: Location, contents: Contents) -> None:
        """The rows change in one commit: a reader sees the old ones or the new ones."""
        present = {} if self.latest_commit(table) is None else self.read_properties(table)
        properties = {**NO_DELETION_VECTORS, **contents.properties}
        if _needs_mapping(contents.rows.schema) or _COLUMN_MAPPING in present:
            properties[_COLUMN_MAPPING] = "name"
        self._replace_table(table, contents._replace(properties=properties), present)

    @abstractmethod
    def _replace_table(self, table: Location, contents: Contents, present: Mapping[str, str]) -> None:
        """`present` are the properties that the table has now."""

    def _overwrite_in_steps(
        self, table: Location, writer: DataFrameWriter, contents: Contents, present: Mapping[str, str]
    ) -> None:
        """Our properties describe the rows, so the old ones go before the rows change and the new ones come after."""
        writer = writer.format("delta").mode("overwrite").options(overwriteSchema=True, partitionOverwriteMode="static")
        ours = {key: value for key, value in present.items() if key.startswith("outfold.")}
        self.unset_properties(table, list(ours))
        before = self.latest_commit(table)
        try:
            folder = table.make_room(self.spark) if table.path else self.look_up_folder(table)
            writer.save(folder, partitionBy=list(contents.partitions))
        except BaseException:
            with suppress(Exception):  # the first failure is the one to report
                if self.latest_commit(table) == before:
                    self.set_properties(table, ours)
            raise
        self.set_properties(table, dict(contents.properties.items() - for_delta(contents.properties).items()))


def for_delta(properties: Mapping[str, str]) -> dict[str, str]:
    """The properties that Delta itself acts on."""
    return {key: value for key, value in properties.items() if key.startswith("delta.")}


def _needs_mapping(kind: Any) -> bool:
    """Parquet does not take these characters in a name, at any depth of a Spark type."""
    inner = [getattr(kind, part) for part in ("elementType", "keyType", "valueType") if hasattr(kind, part)]
    for field in getattr(kind, "fields", ()):
        if re.search(r"[ ,;{}()\n\t=]", field.name):
            return True
        inner.append(field.dataType)
    return any(map(_needs_mapping, inner))
