"""Where a Delta table is: a path or URI, or `table:catalog.schema.name`. Naming a place needs no pyspark."""

from __future__ import annotations

import os
import re
import uuid
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

import pyarrow.fs

from outfold.core.errors import OutfoldError
from outfold.spark.engine import engine_of
from outfold.spark.engine.interface import NO_DELETION_VECTORS
from outfold.storage import files, patterns, row_files
from outfold.storage.addresses import Address, for_every_engine, is_uri, on_databricks, refuse_secrets

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, DataFrameWriter, SparkSession

Where = Union[str, "os.PathLike[str]", "Location"]

_NAME_PART = r"`(?:[^`]|``)+`|[^`.]+"


@dataclass(frozen=True)
class Location:
    path: str | None = None
    table: tuple[str, ...] = ()
    was_relative: bool = field(default=False, compare=False)

    @classmethod
    def of(cls, where: Where) -> Location:
        if isinstance(where, Location):
            return where
        written = os.fspath(where)
        refuse_secrets(written)
        if not written.strip():
            raise OutfoldError("a location is empty. Give a path, or table:catalog.schema.name.")
        if "${" in written:
            raise OutfoldError(f"location {written!r} holds ${{…}}, which nothing has filled in. Write it out.")
        if written.startswith("table:"):
            return cls(table=_name_parts(written))
        if is_uri(written):
            return cls(for_every_engine(written))
        return cls(Address.of(written).path, was_relative=not os.path.isabs(written))

    def __str__(self) -> str:
        return self.path or "table:" + ".".join(self.table)

    @property
    def sql(self) -> str:
        parts = ("delta", self.path) if self.path else self.table
        return ".".join("`" + part.replace("`", "``") + "`" for part in parts)

    @property
    def address(self) -> Address:
        return Address.of(str(self.path))

    @property
    def as_pattern(self) -> str:
        """Spark reads every path as a pattern. This one matches only the place itself."""
        return patterns.escaped(str(self.path))

    @property
    def local(self) -> Path | None:
        """The folder or file, if it is on this machine."""
        if self.path and (self.path.startswith("file:") or os.path.isabs(self.path)):
            return Path(self.address.path)
        return None

    def is_within(self, other: Location) -> bool:
        """Whether this is the other place or lies below it, however the two are spelt."""
        if not (self.path and other.path):
            return bool(self.table) and self.sql.lower() == other.sql.lower()
        for inner in Address.meanings(self.path):
            if any(inner.is_within(outer) for outer in Address.meanings(other.path)):
                return True
        return False

    def on_driver(self) -> tuple[pyarrow.fs.FileSystem, str]:
        """The driver's own client for the store, and the path that the place has there."""
        return files.file_system(str(self))

    def explained(self, doing: str) -> AbstractContextManager[None]:
        """Turns a failure of the disk or the store into a refusal that names this place."""
        return files.explained(doing, str(self))

    def list_on_driver(self) -> list[str]:
        """The paths below this folder of the files that the driver sees."""
        return [file.name for file in files.list_files(str(self))]

    def read(self, spark: SparkSession, **options: Any) -> DataFrame:
        engine, reader = engine_of(spark), spark.read.options(**options)
        path = engine.path_of(self)
        if self.table:
            return reader.table(self.sql)
        if not row_files.exists(self.path):
            return reader.format("delta").load(path)
        if row_files.format_of(self.path) == "csv":
            return engine.send(row_files.read_csv(str(self.path)))
        return reader.parquet(patterns.escaped(path))

    def holds_rows(self, spark: SparkSession) -> bool:
        """Whether there is a Delta table here, or a Parquet or CSV file."""
        return row_files.exists(self.path) or self.commit(spark) is not None

    def read_pinned(self, spark: SparkSession) -> DataFrame:
        """The rows as of the latest commit, whatever is committed later, or unpinned where that is refused."""
        commit = None if row_files.exists(self.path) else self.commit(spark)
        if commit is None:
            return self.read(spark)
        return engine_of(spark).read_commit(self, commit)

    def commit(self, spark: SparkSession) -> int | None:
        """The number of the Delta table's latest commit.

        None if there is no Delta table here, or only a view or a table that does not show its history.
        """
        self.refuse_relative(spark)
        if self.local and self.local.is_file():
            return None
        return engine_of(spark).latest_commit(self)

    def write(self, writer: DataFrameWriter) -> None:
        """Save as Delta."""
        spark = writer._spark  # no release has a public name for this, and all of them have this private one
        self.refuse_relative(spark)
        self.refuse_other_files(spark)
        self.warn_of_other_drivers(spark)
        writer = writer.format("delta").options(**NO_DELETION_VECTORS)
        path = self.make_room(spark)
        if self.path:
            writer.save(path)
        else:
            writer.saveAsTable(self.sql)

    def replace_where(self, rows: DataFrame, where: str, **options: str) -> None:
        """In a table that exists, replace the rows that meet a condition in SQL. Columns are matched by name."""
        options |= {"replaceWhere": where, "partitionOverwriteMode": "static"}
        if self.path or on_databricks():
            self.write(rows.write.mode("overwrite").options(**options))
        else:
            engine_of(rows).overwrite_in_catalog(self, rows, options)

    def make_room(self, spark: SparkSession) -> str:
        """The path to write to."""
        with self.explained("write"):
            return engine_of(spark).make_room(self)

    def warn_of_other_drivers(self, spark: SparkSession) -> None:
        if not on_databricks():  # which commits through a service
            engine_of(spark).warn_of_other_drivers(self)

    def draft_beside(self) -> Location:
        """A hidden folder of a new name, on the same store."""
        return Location(f"{str(self.path).rpartition('/')[0]}/.outfold_{uuid.uuid4().hex}")

    def refuse_relative(self, spark: SparkSession) -> None:
        if self.was_relative and on_databricks() and engine_of(spark).is_remote:
            raise OutfoldError(
                f"{self} was given as a relative path, and Spark has no working folder on this compute. "
                "Use /Volumes/catalog/schema/volume/…, a URI, or table:catalog.schema.name."
            )

    def refuse_other_files(self, spark: SparkSession) -> None:
        """Delta would take the folder over, and a later VACUUM would delete what was there."""
        here = self.local
        if here and here.exists():
            is_taken = here.is_file() or (any(here.iterdir()) and not (here / "_delta_log").exists())
        else:
            is_taken = bool(self.path) and engine_of(spark).holds_other_files(self)
        if is_taken:
            raise OutfoldError(f"{self} holds files that are not a Delta table. Choose a new or an empty folder.")


def _name_parts(written: str) -> tuple[str, ...]:
    name = written.removeprefix("table:")
    if not re.fullmatch(rf"({_NAME_PART})(\.({_NAME_PART})){{0,2}}", name):
        raise OutfoldError(f"{written!r} is not a table's name. Write it as table:catalog.schema.name.")
    parts = re.findall(_NAME_PART, name)
    return tuple(part[1:-1].replace("``", "`") if part.startswith("`") else part for part in parts)
