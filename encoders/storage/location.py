"""Where a Delta table is: a path or URI, or `table:catalog.schema.name`. Naming a place needs no pyspark."""

from __future__ import annotations

import os
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Union

from outfold.core.errors import OutfoldError
from outfold.storage.addresses import Address, is_uri, on_databricks, refuse_secrets

Where = Union[str, "os.PathLike[str]", "Location"]

_NAME_PART = r"`(?:[^`]|``)+`|[^`.]+"
# Hadoop knows neither these schemes, nor a container without its account's whole address.
_UNKNOWN_TO_SPARK = re.compile(r"(gcs|az|azure):|abfss?://(?![^/@]+@[^/]+\.)", re.IGNORECASE)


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
            return cls(Address.of(written).uri if _UNKNOWN_TO_SPARK.match(written) else written.rstrip("/"))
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
    def local(self) -> Path | None:
        """The folder or file, if it is on this machine."""
        if self.path and (self.path.startswith("file:") or os.path.isabs(self.path)):
            return Path(self.address.path)
        return None

    def is_within(self, other: Location) -> bool:
        """Whether this is the other place or lies below it, however the two are spelt."""
        if not (self.path and other.path):
            return bool(self.table) and self.sql.lower() == other.sql.lower()
        return any(inner.is_within(outer) for inner in _meanings(self.path) for outer in _meanings(other.path))

    def draft_beside(self) -> Location:
        """A hidden folder of a new name, on the same store."""
        return Location(f"{str(self.path).rpartition('/')[0]}/.outfold_{uuid.uuid4().hex}")


def _meanings(path: str) -> Iterator[Address]:
    """On Databricks a bare path is on the driver's disk for Python, and in DBFS for Spark."""
    yield Address.of(path)
    if on_databricks() and path.startswith("/"):
        yield Address.of(f"dbfs:{path}")


def _name_parts(written: str) -> tuple[str, ...]:
    name = written.removeprefix("table:")
    if not re.fullmatch(rf"({_NAME_PART})(\.({_NAME_PART})){{0,2}}", name):
        raise OutfoldError(f"{written!r} is not a table's name. Write it as table:catalog.schema.name.")
    parts = re.findall(_NAME_PART, name)
    return tuple(part[1:-1].replace("``", "`") if part.startswith("`") else part for part in parts)
