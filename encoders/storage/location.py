"""Where a Delta table is: a path or URI, or `table:catalog.schema.name`."""

import os
import re
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Union

from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, DataFrameWriter, SparkSession
from pyspark.sql import functions as F

from outfold.core.errors import OutfoldError
from outfold.engine import embedded, staging
from outfold.engine.columns import quoted
from outfold.engine.differences import error_condition, grpc_details, is_connect, send_table, setting
from outfold.engine.embedded import is_embedded
from outfold.engine.releases import session_of
from outfold.storage import delta_log, files, row_files, s3_commits
from outfold.storage.addresses import Address, is_uri, on_databricks, refuse_secrets

Where = Union[str, "os.PathLike[str]", "Location"]

# A workspace may turn them on for new tables. Deleted rows would then stay in the files, which few readers open.
NO_DELETION_VECTORS = {"delta.enableDeletionVectors": "false"}

_NAME_PART = r"`(?:[^`]|``)+`|[^`.]+"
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
# Each platform has its own names for a refusal, such as COLUMN_MASKS_FEATURE_NOT_SUPPORTED.TIME_TRAVEL.
_REFUSAL = re.compile(r"(not|un)[ _]?(support|allowed)|permission", re.IGNORECASE)


@dataclass(frozen=True)
class Location:
    path: str | None = None
    table: tuple[str, ...] = ()
    was_relative: bool = field(default=False, compare=False)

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
        if written.startswith("table:"):
            return cls(table=_name_parts(written))
        if is_uri(written):
            return cls(written.rstrip("/"))
        return cls(Address.of(written).path, was_relative=not os.path.isabs(written))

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
        if not (self.path and other.path):
            return bool(self.table) and [*map(str.lower, self.table)] == [*map(str.lower, other.table)]
        for inner in Address.meanings(self.path):
            if any(inner.is_within(outer) for outer in Address.meanings(other.path)):
                return True
        return False

    def path_for(self, spark: SparkSession) -> str:
        """The path as this session's engine must be given it. Refuses a place that the engine cannot reach."""
        if not is_embedded(spark):
            return str(self.path)
        if self.table:
            embedded.refuse(spark, f"use {self}, because it has no catalog", "Give the table's path")
        address = Address.of(str(self.path))
        if address.is_local:
            return staging.plain_path(Path(address.path))
        if address.store != "s3" or not staging.is_plain(address.path):
            embedded.refuse(spark, f"open {self}", "Use a local path, or an s3:// URI of letters, digits and _.-=/")
        return f"s3://{address.host}{address.path}"

    def read(self, spark: SparkSession, **options: Any) -> DataFrame:
        reader, path = spark.read.options(**options), self.path_for(spark)
        if row_files.exists(self.path):
            if row_files.format_of(self.path) == "csv":
                return send_table(spark, row_files.read_csv(str(self.path)))
            return reader.parquet(_as_no_pattern(path))
        return reader.format("delta").load(path) if self.path else reader.table(self.sql)

    def holds_rows(self, spark: SparkSession) -> bool:
        """Whether there is a Delta table here, or a Parquet or CSV file."""
        return row_files.exists(self.path) or self.commit(spark) is not None

    def read_pinned(self, spark: SparkSession) -> DataFrame:
        """The rows as of the latest commit, whatever is committed later, or unpinned where that is refused."""
        commit = None if row_files.exists(self.path) else self.commit(spark)
        if commit is None:
            return self.read(spark)
        try:
            pinned = self.read(spark, versionAsOf=commit)
            if self.table:
                pinned.limit(0).collect()  # Connect says no only when it is asked for rows
        except PySparkException as error:
            if not self._is_refused(error):
                raise
            return self.read(spark)
        return pinned

    def commit(self, spark: SparkSession) -> int | None:
        """The number of the Delta table's latest commit.

        None if there is no Delta table here, or only a view or a table that does not show its history.
        """
        self.refuse_relative(spark)
        if self.local and self.local.is_file():
            return None
        if is_embedded(spark):
            if self.local and not delta_log.can_open(self.local):
                embedded.refuse(spark, f"keep a Delta table at {self}", "Use a path without [, ], |, \\ and %")
            return delta_log.latest_commit(self.path_for(spark))
        try:
            history = spark.sql(f"DESCRIBE HISTORY {self.sql} LIMIT 1").select("version").collect()
        except PySparkException as error:
            if error_condition(error) in _NO_DELTA_TABLE:
                return None
            if not self._is_refused(error):
                raise
            self.read(spark).limit(0).collect()  # a table that cannot be read either says why
            return None
        return history[0][0] if history else None

    def _is_refused(self, error: PySparkException) -> bool:
        """Only a catalog has views, row filters and masks. A lost connection is no refusal."""
        headline = grpc_details(error) or " ".join(str(error).strip().splitlines()[:3])
        return bool(self.table) and (isinstance(error, AnalysisException) or bool(_REFUSAL.search(headline)))

    def write(self, writer: DataFrameWriter, shared: bool = True) -> None:
        """Save as Delta. A table of a new name, which nobody else knows, is not `shared` and needs no checks."""
        spark = session_of(writer)
        self.refuse_relative(spark)
        if shared:
            self.refuse_other_files(spark)
            self.warn_of_other_drivers(spark)
        writer = writer.format("delta").options(**NO_DELETION_VECTORS)
        path = self.make_room(spark)
        if self.path:
            writer.save(path)
        else:
            writer.saveAsTable(self.sql)

    def make_room(self, spark: SparkSession) -> str:
        """The path to write to. The embedded engine may reach the folder through a link, which cannot create it."""
        if is_embedded(spark) and self.local:
            with files.explained("write", str(self)):
                self.local.mkdir(parents=True, exist_ok=True)
        return self.path_for(spark)

    def warn_of_other_drivers(self, spark: SparkSession) -> None:
        if on_databricks() or is_embedded(spark):  # one commits through a service, the other by a conditional upload
            return
        if folder := self.path or self.look_up_folder(spark):
            s3_commits.warn_if_unprotected(spark, folder)

    def look_up_folder(self, spark: SparkSession) -> str | None:
        """A table's folder. None if the table does not exist yet, or if the platform hides where it is."""
        self.path_for(spark)  # the embedded engine has no catalog to ask
        with suppress(PySparkException):
            details = spark.sql(f"DESCRIBE TABLE EXTENDED {self.sql}").where(F.col("col_name") == "Location")
            for row in details.collect():
                if "/" in row.data_type:  # and not the type of a column that is called Location
                    return row.data_type
        return None

    def draft_beside(self) -> "Location":
        """A hidden folder of a new name, on the same store."""
        return Location(f"{str(self.path).rpartition('/')[0]}/.outfold_{uuid.uuid4().hex}")

    def refuse_relative(self, spark: SparkSession) -> None:
        if self.was_relative and on_databricks() and is_connect(spark):
            raise OutfoldError(
                f"{self} was given as a relative path, and Spark has no working folder on this compute. "
                "Use /Volumes/catalog/schema/volume/…, a URI, or table:catalog.schema.name."
            )

    def refuse_other_files(self, spark: SparkSession) -> None:
        """Delta would take the folder over, and a later VACUUM would delete what was there."""
        if self.path and self._find_other_files(spark):
            raise OutfoldError(f"{self} holds files that are not a Delta table. Choose a new or an empty folder.")

    def _find_other_files(self, spark: SparkSession) -> bool:
        """A first write that was cut short leaves files beside an empty `_delta_log`, and those are Delta's own."""
        here = self.local
        if here and here.exists():
            return here.is_file() or (any(here.iterdir()) and not (here / "_delta_log").exists())
        if is_embedded(spark):
            names = [file.name for file in files.list_files(self.path_for(spark))]
            return bool(names) and not any(name.startswith("_delta_log/") for name in names)
        if here and (setting(spark, "spark.master") or "").startswith("local") and not is_connect(spark):
            return False
        # Spark does the listing, because it may hold credentials and see disks that the driver's Python does not.
        if self.commit(spark) is not None or _list_with_spark(spark, f"{self.path}/_delta_log") is not None:
            return False
        return bool(_list_with_spark(spark, str(self.path)))


def _name_parts(written: str) -> tuple[str, ...]:
    name = written.removeprefix("table:")
    if not re.fullmatch(rf"({_NAME_PART})(\.({_NAME_PART})){{0,2}}", name):
        raise OutfoldError(f"{written!r} is not a table's name. Write it as table:catalog.schema.name.")
    parts = re.findall(_NAME_PART, name)
    return tuple(part[1:-1].replace("``", "`") if part.startswith("`") else part for part in parts)


def _as_no_pattern(path: str) -> str:
    return re.sub(r"([\[\]{}*?\\])", r"\\\1", path)


def _list_with_spark(spark: SparkSession, path: str) -> list[str] | None:
    """The files that Spark sees at or below a path, or None if nothing has that name."""
    no_pattern = _as_no_pattern(path)
    with suppress(AnalysisException):
        return spark.read.format("binaryFile").option("recursiveFileLookup", True).load(no_pattern).inputFiles()
    return None
