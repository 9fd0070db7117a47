"""A job's outputs, which are Delta tables unless named as Parquet or CSV, and what they may not replace."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from outfold import OutfoldError, sessions
from outfold.jobs import reading
from outfold.jobs.job import Job
from outfold.jobs.readers import stacking
from outfold.jobs.readers.local_rows import LocalRows
from outfold.jobs.reading import Rows
from outfold.jobs.roles import Roles
from outfold.storage import row_files, tables
from outfold.storage.location import Location
from outfold.syncing import LOCATION, VERSION

_RATE_TABLE_COLUMNS = {"format", "version", "kind", "feature", "level", "spec", "details"}


def lineage(rates: Location, version: str) -> dict[str, str]:
    """The table properties that say which rates a table was built with."""
    return {LOCATION: str(rates), VERSION: version}


@dataclass
class Output:
    location: Location
    session: sessions.Session

    @cached_property
    def table(self) -> tables.Table:
        return tables.at(self.location, self.session)

    @property
    def is_named_as_file(self) -> bool:
        return row_files.format_of(self.location.path) is not None

    def is_file(self) -> bool:
        return row_files.exists(self.location.path)

    def exists(self) -> bool:
        return self.is_file() or self.table.commit() is not None

    def properties(self) -> dict[str, str]:
        return row_files.read_properties(str(self.location)) if self.is_file() else self.table.properties()

    def read(self) -> Rows:
        if self.is_file() and row_files.format_of(self.location.path) == "csv":
            return reading.reader_of(self.session).adopt(LocalRows.of(row_files.read_csv(str(self.location))))
        return reading.read(self.session, self.location, Job(), Roles())

    def distinct(self, column: str) -> set[Any]:
        """Of a column with few values. The driver reads a file itself, as it wrote it."""
        if not self.is_file():
            return set(self.table.count_by(None, column, "true"))
        batches = Output(self.location, sessions.EMBEDDED).read().batches()  # type: ignore[union-attr]
        return {value for batch in batches for value in batch[column].unique().to_pylist()}

    def replace(self, rows: Rows, properties: Mapping[str, str], partitions: Sequence[str] = ()) -> None:
        if not self.is_named_as_file:
            self.table.replace(rows.storable(), properties, partitions)
            return
        with rows.streamed(self.location) as batches:
            row_files.write(str(self.location), batches, properties)

    def append(self, rows: Rows, partition: tuple[str, int | str] | None = None) -> None:
        """A `partition` names a column and the rows' one value there. Two jobs that write it do not double it."""
        if self.is_file():
            self.replace(stacking.stack({"earlier": self.read(), "added": rows}, Roles()), self.properties())
        elif self.is_named_as_file and not self.exists():
            self.replace(rows, {})
        elif partition:
            self.table.replace_partition(rows.storable(), *partition)
        else:
            self.table.append(rows.storable())

    def refuse_unsafe(self) -> None:
        """An output replaces an earlier output, and nothing else."""
        target = self.location
        if self.is_file():
            if not self.properties():
                raise OutfoldError(
                    f"{target} is not a Delta table or an earlier output. Remove it, or choose a new name."
                )
            return
        self.table.refuse_other_files()
        columns = self.table.columns()
        if _RATE_TABLE_COLUMNS.issubset(columns):
            raise OutfoldError(f"{target} is a rate table, whose versions would be lost. Write somewhere else.")
        if target.table and not columns and self.session.catalog.tableExists(target.sql):
            raise OutfoldError(f"{target} exists, and is not a Delta table. Choose another name.")
