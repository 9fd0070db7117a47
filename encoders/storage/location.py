"""Where a Delta table is: a path or URI, or `table:catalog.schema.name`."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Union

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, DataFrameWriter, SparkSession

from outfold.core.errors import OutfoldError
from outfold.engine.columns import quoted
from outfold.engine.differences import error_condition
from outfold.storage.addresses import Address, is_uri, refuse_secrets

Where = Union[str, "os.PathLike[str]", "Location"]

_PART = r"`(?:[^`]|``)+`|[^`.]+"
_NO_DELTA_TABLE = (
    "DELTA_ONLY_OPERATION",
    "DELTA_TABLE_ONLY_OPERATION",
    "EXPECT_TABLE_NOT_VIEW",
    "PATH_NOT_FOUND",
    "DELTA_PATH_DOES_NOT_EXIST",
    "DELTA_TABLE_NOT_FOUND",
    "DELTA_MISSING_DELTA_TABLE",
    "DELTA_SCHEMA_NOT_SET",
    "TABLE_OR_VIEW_NOT_FOUND",
    "SCHEMA_NOT_FOUND",
    "DELTA_MISSING_TRANSACTION_LOG",
)


@dataclass(frozen=True)
class Location:
    path: str | None = None
    table: tuple[str, ...] = ()

    @classmethod
    def of(cls, where: Where) -> "Location":
        if isinstance(where, Location):
            return where
        written = os.fspath(where)
        refuse_secrets(written)
        if not written.strip():
            raise OutfoldError("a location is empty. Give a path, or table:catalog.schema.name.")
        if "${" in written:
            raise OutfoldError(f"location {written!r} holds ${{…}}, which nothing has filled in. Write it out.")
        if not written.startswith("table:"):
            return cls(written.rstrip("/") if is_uri(written) else Address.of(written).path)
        name = written.removeprefix("table:")
        if not re.fullmatch(rf"({_PART})(\.({_PART})){{0,2}}", name):
            raise OutfoldError(f"{written!r} is not a table's name. Write it as table:catalog.schema.name.")
        parts = re.findall(_PART, name)
        return cls(table=tuple(part[1:-1].replace("``", "`") if part[0] == "`" else part for part in parts))

    def __str__(self) -> str:
        return self.path or "table:" + ".".join(self.table)

    @property
    def sql(self) -> str:
        return ".".join(map(quoted, ("delta", self.path) if self.path else self.table))

    @property
    def local(self) -> Path | None:
        """The folder or file, if it is on this machine."""
        if self.path and (self.path.startswith("file:") or os.path.isabs(self.path)):
            return Path(Address.of(self.path).path)
        return None

    def is_within(self, other: "Location") -> bool:
        """Whether this is the other place or lies below it, however the two are spelt."""
        if self.path and other.path:
            return Address.of(self.path).is_within(Address.of(other.path))
        return bool(self.table) and [*map(str.lower, self.table)] == [*map(str.lower, other.table)]

    def read(self, spark: SparkSession, **options: Any) -> DataFrame:
        reader = spark.read.options(**options)
        return reader.format("delta").load(self.path) if self.path else reader.table(self.sql)

    def commit(self, spark: SparkSession) -> int | None:
        """The number of the Delta table's latest commit, or None if there is no Delta table here."""
        if self.local and self.local.is_file():
            return None
        try:
            history = spark.sql(f"DESCRIBE HISTORY {self.sql} LIMIT 1").select("version").collect()
        except AnalysisException as error:
            if error_condition(error) in _NO_DELTA_TABLE:
                return None
            raise
        return history[0][0] if history else None

    def write(self, writer: DataFrameWriter) -> None:
        if self.path:
            self.refuse_other_files()
            writer.format("delta").save(self.path)
        else:
            writer.format("delta").saveAsTable(self.sql)

    def refuse_other_files(self) -> None:
        """Delta would take the folder over, and a later VACUUM would delete what was there."""
        here = self.local
        if not here or not here.exists():
            return
        if here.is_file() or (any(here.iterdir()) and not (here / "_delta_log").exists()):
            raise OutfoldError(f"{self} holds files that are not a Delta table. Choose a new or an empty folder.")
