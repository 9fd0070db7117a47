"""A Delta table on Spark, classic or through Connect, which may hold credentials and see disks that Python does not."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any

import pyarrow as pa
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, DataFrameWriter, DataFrameWriterV2
from pyspark.sql import functions as F

from outfold.core.errors import OutfoldError
from outfold.spark.engine.columns import text_constant, text_literal
from outfold.spark.engine.differences import (
    collect_arrow,
    collect_in_pieces,
    error_condition,
    from_arrow,
    grpc_details,
    is_connect,
    lacks_replace_table,
    setting,
)
from outfold.storage import patterns
from outfold.storage.addresses import on_databricks
from outfold.storage.tables import (
    NO_DELETION_VECTORS,
    Commit,
    Frame,
    LostRaceError,
    Names,
    Properties,
    Table,
    for_delta,
)

CHANGED = "OUTFOLD_TABLE_CHANGED"  # what a write's own rows raise if the table is no longer as it was read
_COLUMN_MAPPING = "delta.columnMapping.mode"
_RACES = (
    CHANGED,
    "DELTA_CONCURRENT",
    "DELTA_PROTOCOL_CHANGED",
    "DELTA_METADATA_CHANGED",
    "DELTA_SCHEMA_CHANGE_SINCE_ANALYSIS",
    "DELTA_PATH_EXISTS",
    "TABLE_OR_VIEW_ALREADY_EXISTS",
    "DELTA_CREATE_TABLE_WITH_NON_EMPTY_LOCATION",
)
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


class SparkTable(Table):
    def text(self, value: str) -> str:
        return text_literal(value)

    def commit(self) -> Commit:
        self.refuse_relative()
        if self.location.local and self.location.local.is_file():
            return None
        try:
            history = self.session.sql(f"DESCRIBE HISTORY {self.location.sql} LIMIT 1").collect()
        except PySparkException as error:
            if error_condition(error) in _NO_DELTA_TABLE:
                return None
            if not self._is_refusal(error):
                raise
            self.read().limit(0).collect()  # a table that cannot be read either says why
            return None
        return history[0].version if history else None

    def id(self) -> str:
        return self.session.sql(f"DESCRIBE DETAIL {self.location.sql}").collect()[0].id

    def columns(self, commit: Commit = None) -> list[str]:
        return [] if commit is None and self.commit() is None else self.select(commit).columns

    def properties(self) -> dict[str, str]:
        if self.commit() is None:
            return {}
        pairs = self.session.sql(f"SHOW TBLPROPERTIES {self.location.sql}").collect()
        return {key: value for key, value in pairs if value}

    def files(self) -> list[str]:
        return self.read().inputFiles()

    def folder(self) -> str | None:
        """None for a catalog's table that does not exist yet, or whose platform hides where it is."""
        if self.location.path:
            return self.location.path
        with suppress(PySparkException):
            details = self.session.sql(f"DESCRIBE TABLE EXTENDED {self.location.sql}")
            for row in details.where(F.col("col_name") == "Location").collect():
                if "/" in row.data_type:  # and not the type of a column that is called Location
                    return row.data_type
        return None

    def read(self, **options: Any) -> DataFrame:
        reader = self.session.read.options(**options)
        if self.location.table:
            return reader.table(self.location.sql)
        return reader.format("delta").load(self.location.path)

    def read_pinned(self) -> tuple[DataFrame, Commit]:
        """The rows as of the latest commit, and its number. Where a catalog refuses that, they are pinned to none."""
        commit = self.commit()
        if commit is None:
            return self.read(), None
        try:
            pinned = self.read(versionAsOf=commit)
            if self.location.table:
                pinned.limit(0).collect()  # Connect says no only when it is asked for rows
        except PySparkException as error:
            if not self._is_refusal(error):
                raise
            return self.read(), None
        return pinned, commit

    def select(self, commit: Commit, columns: Names = ("*",), where: str = "true") -> DataFrame:
        rows = self.read() if commit is None else self.read(versionAsOf=commit)
        return rows.where(where).selectExpr(*columns)

    def collect(self, commit: Commit, columns: Names, where: str) -> pa.Table:
        return collect_arrow(self.select(commit, columns, where))

    def batches(self, commit: Commit, columns: Names, where: str) -> pa.RecordBatchReader:
        """Of a rate table, whose `level` tells the pieces apart."""
        rows = self.select(commit, columns, where)
        pieces = collect_in_pieces(rows, rows.count(), spread_by="level")
        first = next(pieces)
        later = chain.from_iterable(piece.to_batches() for piece in pieces)
        return pa.RecordBatchReader.from_batches(first.schema, chain(first.to_batches(), later))

    def query(self, commit: Commit, sql: str) -> DataFrame:
        pinned = f"SELECT * FROM {self.location.sql}" + ("" if commit is None else f" VERSION AS OF {commit}")
        return self.session.sql(f"WITH delta AS ({pinned}) SELECT * FROM ({sql})")

    def count_by(self, commit: Commit, column: str, where: str) -> dict[Any, int]:
        return dict(map(tuple, self.select(commit, where=where).groupBy(column).count().collect()))

    def set_properties(self, properties: Properties) -> None:
        if properties:
            pairs = [f"{text_constant(key)} = {text_constant(value)}" for key, value in properties.items()]
            self.session.sql(f"ALTER TABLE {self.location.sql} SET TBLPROPERTIES ({', '.join(pairs)})")

    def _unset_properties(self, keys: Names) -> None:
        if keys:
            listed = ", ".join(map(text_constant, keys))
            self.session.sql(f"ALTER TABLE {self.location.sql} UNSET TBLPROPERTIES ({listed})")

    def create(self, rows: Frame, properties: Properties, partitions: Names) -> None:
        self.refuse_other_files()
        with _naming_races():
            self._save(self._frame(rows).write.mode("error").options(**properties).partitionBy(*partitions))

    def change(self, commit: int, rows: Frame, where: str | None) -> None:
        """Spark cannot write on top of a given commit. So the rows must raise `CHANGED` if their table has moved on."""
        with _naming_races():
            if where:
                self.replace_where(rows, where)
            else:  # unlike replacing the table, this keeps its properties, its grants and the streams that read it
                self.replace_where(rows, "version IS NOT NULL", mergeSchema="true")

    def append(self, rows: Frame) -> None:
        self.refuse_other_files()
        self._save(self._frame(rows).write.mode("append"))

    def replace_where(self, rows: Frame, where: str, **options: str) -> None:
        options |= {"replaceWhere": where, "partitionOverwriteMode": "static"}
        if self.location.path or on_databricks():
            self._save(self._frame(rows).write.mode("overwrite").options(**options))
        else:  # `saveAsTable` would define the table anew, which corrupts its entry in Spark's own catalog
            self._writer_to(rows).options(**options).overwrite(F.lit(True))

    def replace_rows(self, rows: Frame) -> None:
        self._writer_to(rows).option("mergeSchema", "true").overwrite(F.lit(True))

    def replace(self, rows: Frame, properties: Properties, partitions: Names = ()) -> None:
        self.refuse_other_files()
        rows, present = self._frame(rows), self.properties()
        properties = {**NO_DELETION_VECTORS, **properties}
        if _needs_mapping(rows.schema) or _COLUMN_MAPPING in present:
            properties[_COLUMN_MAPPING] = "name"
        writer = self._writer_to(rows).using("delta")
        for key, value in properties.items():
            writer = writer.tableProperty(key, value)
        if partitions:
            writer = writer.partitionedBy(*map(F.col, partitions))
        try:
            writer.createOrReplace()
            return
        except AnalysisException as error:
            if not lacks_replace_table(error):
                raise
        if self.commit() is None:
            writer.create()
            return

        def overwrite() -> None:
            whole = rows.write.options(overwriteSchema=True, partitionOverwriteMode="static")
            whole.save(self.folder(), format="delta", mode="overwrite", partitionBy=list(partitions))

        self.set_properties(dict(for_delta(properties).items() - present.items()))
        self.overwrite_in_steps(overwrite, properties)

    def _frame(self, rows: Frame) -> DataFrame:
        return from_arrow(self.session, rows) if isinstance(rows, pa.Table) else rows

    def _writer_to(self, rows: Frame) -> DataFrameWriterV2:
        self._warn_of_other_drivers()
        return self._frame(rows).writeTo(self.location.sql)

    def _save(self, writer: DataFrameWriter) -> None:
        self._warn_of_other_drivers()
        writer = writer.format("delta").options(**NO_DELETION_VECTORS)
        if self.location.path:
            writer.save(self.location.path)
        else:
            writer.saveAsTable(self.location.sql)

    def _warn_of_other_drivers(self) -> None:
        """Open-source Delta on S3 checks that the next log file is absent and then uploads it.

        Only a log store with a lock keeps a second upload from replacing the first. No setting of S3A does, because
        the call that Delta makes never becomes a conditional upload.
        """
        if on_databricks():  # which commits through a service
            return
        scheme = (self.folder() or "").partition(":")[0].lower()
        if scheme not in ("s3", "s3a", "s3n"):
            return
        key = f"spark.delta.logStore.{scheme}.impl"
        log_store = setting(self.session, key) or setting(self.session, "spark.delta.logStore.class")
        if not log_store or log_store.endswith("S3SingleDriverLogStore"):
            warnings.warn(
                "Delta on S3 can lose a commit if two Spark drivers write to one table at once. Run one job at a "
                f"time, or give every writer a log store that locks: {key}=io.delta.storage.S3DynamoDBLogStore.",
                stacklevel=1,  # so that Python shows it once, whichever write comes first
            )

    def refuse_relative(self) -> None:
        if self.location.was_relative and on_databricks() and is_connect(self.session):
            raise OutfoldError(
                f"{self.location} was given as a relative path, and Spark has no working folder on this compute. "
                "Use /Volumes/catalog/schema/volume/…, a URI, or table:catalog.schema.name."
            )

    def refuse_other_files(self) -> None:
        self.refuse_relative()
        super().refuse_other_files()

    def _holds_other_files(self) -> bool:
        is_local = (setting(self.session, "spark.master") or "").startswith("local") and not is_connect(self.session)
        if self.location.local and is_local:  # the driver has looked already
            return False
        pattern = patterns.escaped(str(self.location))  # Spark reads every path as a pattern
        if self.commit() is not None or self._list(f"{pattern}/_delta_log") is not None:
            return False
        return bool(self._list(pattern))

    def _list(self, pattern: str) -> list[str] | None:
        """The files that Spark sees at or below a path, or None if nothing has that name."""
        with suppress(AnalysisException):
            return self.session.read.format("binaryFile").option("recursiveFileLookup", True).load(pattern).inputFiles()
        return None

    def _is_refusal(self, error: PySparkException) -> bool:
        """Only a catalog has views, row filters and masks. A lost connection is no refusal."""
        if not self.location.table:
            return False
        headline = grpc_details(error) or " ".join(str(error).strip().splitlines()[:3])
        return isinstance(error, AnalysisException) or bool(_REFUSAL.search(headline))


@contextmanager
def _naming_races() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each kind of session wraps a conflict in a class of its own
        if any(race in str(error) for race in _RACES):
            raise LostRaceError from error
        raise


def _needs_mapping(kind: Any) -> bool:
    """Without column mapping, Spark's Delta does not take these characters in a name, at any depth of a type."""
    inner = [getattr(kind, part) for part in ("elementType", "keyType", "valueType") if hasattr(kind, part)]
    for field in getattr(kind, "fields", ()):
        if re.search(r"[ ,;{}()\n\t=]", field.name):
            return True
        inner.append(field.dataType)
    return any(map(_needs_mapping, inner))
