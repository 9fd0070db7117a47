"""Spark, classic or through Connect. It may hold credentials and see disks that the driver's Python does not."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import Column, DataFrame, DataFrameWriterV2
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_schema

from outfold.core.errors import OutfoldError
from outfold.spark.engine.columns import stacked, text_constant
from outfold.spark.engine.differences import (
    SPEAKS_ARROW,
    error_condition,
    grpc_details,
    is_connect,
    lacks_replace_table,
    setting,
)
from outfold.spark.engine.interface import Contents, Engine, Precondition, for_delta

if TYPE_CHECKING:
    from outfold.storage.location import Location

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


class SparkEngine(Engine):
    name = "spark"

    @property
    def is_remote(self) -> bool:
        return is_connect(self.spark)

    def describe_budget(self, megabytes: float) -> str:
        return f"broadcast budget: {megabytes:,.0f} MB (set `broadcast_mb` to change it)"

    def presort(self, df: DataFrame, partition: str, order: Column) -> DataFrame:
        return df.repartition(partition).sortWithinPartitions(order)

    def send(self, table: pa.Table) -> DataFrame:
        if SPEAKS_ARROW:
            return self.spark.createDataFrame(table)
        columns = [column.to_pylist() for column in table.columns]
        return self.spark.createDataFrame(list(zip(*columns, strict=True)), from_arrow_schema(table.schema))

    @contextmanager
    def stream_rows(self, df: DataFrame, bound_for: "Location") -> Iterator[pa.RecordBatchReader]:
        """Spark writes only folders of parts. It writes one beside the target, and the driver reads that."""
        draft = bound_for.draft_beside()
        store, folder = draft.on_driver()

        def open_part(name: str) -> pq.ParquetFile:
            return pq.ParquetFile(store.open_input_file(f"{folder}/{name}"), coerce_int96_timestamp_unit="us")

        def batches(names: list[str], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
            for name in names:
                for batch in open_part(name).iter_batches():
                    yield from pa.Table.from_batches([batch]).cast(schema).to_batches()

        try:
            df.write.parquet(str(draft))
            names = [name for name in draft.list_on_driver() if re.fullmatch(r"part-[^/]*\.parquet", name)]
            if not names or sum(open_part(name).metadata.num_rows for name in names) != df.count():
                raise OutfoldError(
                    f"the driver does not see all the rows that Spark wrote for {bound_for}. "
                    "Name a place that both reach, or a Delta table."
                )
            schema = _with_zones(open_part(names[0]).schema_arrow, df.schema)
            yield pa.RecordBatchReader.from_batches(schema, batches(names, schema))
        finally:
            with suppress(OSError):
                store.delete_dir(folder)

    def path_of(self, place: "Location") -> str:
        return str(place.path)

    def holds_other_files(self, folder: "Location") -> bool:
        is_local = (setting(self.spark, "spark.master") or "").startswith("local") and not self.is_remote
        if folder.local and is_local:  # the driver has looked already
            return False
        if self.latest_commit(folder) is not None or self._list(f"{folder.as_pattern}/_delta_log") is not None:
            return False
        return bool(self._list(folder.as_pattern))

    def _list(self, pattern: str) -> list[str] | None:
        """The files that Spark sees at or below a path, or None if nothing has that name."""
        with suppress(AnalysisException):
            return self.spark.read.format("binaryFile").option("recursiveFileLookup", True).load(pattern).inputFiles()
        return None

    def look_up_folder(self, table: "Location") -> str | None:
        with suppress(PySparkException):
            details = self.spark.sql(f"DESCRIBE TABLE EXTENDED {table.sql}").where(F.col("col_name") == "Location")
            for row in details.collect():
                if "/" in row.data_type:  # and not the type of a column that is called Location
                    return row.data_type
        return None

    def latest_commit(self, table: "Location") -> int | None:
        try:
            history = self.spark.sql(f"DESCRIBE HISTORY {table.sql} LIMIT 1").select("version").collect()
        except PySparkException as error:
            if error_condition(error) in _NO_DELTA_TABLE:
                return None
            if not _is_refused(table, error):
                raise
            table.read(self.spark).limit(0).collect()  # a table that cannot be read either says why
            return None
        return history[0].version if history else None

    def read_commit(self, table: "Location", commit: int) -> DataFrame:
        try:
            pinned = table.read(self.spark, versionAsOf=commit)
            if table.table:
                pinned.limit(0).collect()  # Connect says no only when it is asked for rows
        except PySparkException as error:
            if not _is_refused(table, error):
                raise
            return table.read(self.spark)
        return pinned

    def list_table_files(self, table: "Location", rows: DataFrame) -> list[str]:
        return rows.inputFiles()

    def read_properties(self, table: "Location") -> dict[str, str]:
        pairs = self.spark.sql(f"SHOW TBLPROPERTIES {table.sql}").collect()
        return {key: value for key, value in pairs if value}

    def set_properties(self, table: "Location", properties: Mapping[str, str]) -> None:
        if properties:
            pairs = [f"{text_constant(key)} = {text_constant(value)}" for key, value in properties.items()]
            self.spark.sql(f"ALTER TABLE {table.sql} SET TBLPROPERTIES ({', '.join(pairs)})")

    def unset_properties(self, table: "Location", keys: Sequence[str]) -> None:
        if keys:
            self.spark.sql(f"ALTER TABLE {table.sql} UNSET TBLPROPERTIES ({', '.join(map(text_constant, keys))})")

    def warn_of_other_drivers(self, table: "Location") -> None:
        """Open-source Delta on S3 checks that the next log file is absent and then uploads it.

        Only a log store with a lock keeps a second upload from replacing the first. No setting of S3A does, because
        the call that Delta makes never becomes a conditional upload.
        """
        folder = table.path or self.look_up_folder(table) or ""
        scheme = folder.partition(":")[0].lower()
        if scheme not in ("s3", "s3a", "s3n"):
            return
        key = f"spark.delta.logStore.{scheme}.impl"
        log_store = setting(self.spark, key) or setting(self.spark, "spark.delta.logStore.class")
        if not log_store or log_store.endswith("S3SingleDriverLogStore"):
            warnings.warn(
                "Delta on S3 can lose a commit if two Spark drivers write to one table at once. Run one job at a "
                f"time, or give every writer a log store that locks: {key}=io.delta.storage.S3DynamoDBLogStore.",
                stacklevel=1,  # so that Python shows it once, whichever write comes first
            )

    def create_table(self, table: "Location", contents: Contents) -> None:
        writer = contents.rows.write.mode("error").options(**contents.properties)
        table.write(writer.partitionBy(*contents.partitions))

    def commit_where(self, table: "Location", contents: Contents, where: str, precondition: Precondition) -> None:
        table.replace_where(stacked([contents.rows, precondition.guard()]), where)

    def commit_all(self, table: "Location", contents: Contents, precondition: Precondition) -> None:
        """Unlike replacing the table, this keeps its properties, its grants and the streams that read it."""
        every_row = f"{contents.partitions[0]} IS NOT NULL"
        table.replace_where(stacked([contents.rows, precondition.guard()]), every_row, mergeSchema="true")

    def overwrite_in_catalog(self, table: "Location", rows: DataFrame, options: Mapping[str, str]) -> None:
        """`saveAsTable` would define the table anew, which corrupts its entry in Spark's own catalog."""
        self.warn_of_other_drivers(table)
        rows.writeTo(table.sql).options(**options).overwrite(F.lit(True))

    def replace_rows(self, table: "Location", rows: DataFrame) -> None:
        rows.writeTo(table.sql).option("mergeSchema", "true").overwrite(F.lit(True))

    def _replace_table(self, table: "Location", contents: Contents, present: Mapping[str, str]) -> None:
        try:
            _table_writer(table, contents).createOrReplace()
        except AnalysisException as error:
            if not lacks_replace_table(error):
                raise
            if self.latest_commit(table) is None:
                _table_writer(table, contents).create()
                return
            self.set_properties(table, dict(for_delta(contents.properties).items() - present.items()))
            self._overwrite_in_steps(table, contents.rows.write, contents, present)


def _table_writer(table: "Location", contents: Contents) -> DataFrameWriterV2:
    writer = contents.rows.writeTo(table.sql).using("delta")
    for key, value in contents.properties.items():
        writer = writer.tableProperty(key, value)
    if contents.partitions:
        writer = writer.partitionedBy(*map(F.col, contents.partitions))
    return writer


def _is_refused(table: "Location", error: PySparkException) -> bool:
    """Only a catalog has views, row filters and masks. A lost connection is no refusal."""
    if not table.table:
        return False
    headline = grpc_details(error) or " ".join(str(error).strip().splitlines()[:3])
    return isinstance(error, AnalysisException) or bool(_REFUSAL.search(headline))


def _with_zones(stored: pa.Schema, schema: T.StructType) -> pa.Schema:
    """Spark's way of storing an instant does not say that it is in UTC."""
    for at, field in enumerate(schema):
        if isinstance(field.dataType, T.TimestampType):
            stored = stored.set(at, pa.field(field.name, pa.timestamp("us", "UTC")))
    return stored
