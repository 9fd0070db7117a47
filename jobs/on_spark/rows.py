"""A job's rows on Spark, with the methods of `LocalRows`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_type

from outfold import OutfoldError, Spec
from outfold.jobs import in_process
from outfold.jobs.readers import csv_times, parquet_files
from outfold.jobs.readers.listing import FILE, ROW, InputFiles, file_key
from outfold.jobs.readers.row_ids import Stretch
from outfold.spark.engine import timestamps
from outfold.spark.engine.assertions import failing_where
from outfold.spark.engine.columns import col, own, stacked
from outfold.spark.engine.differences import collect_arrow, from_arrow, has_rows
from outfold.spark.table import SparkTable
from outfold.storage import files as storage
from outfold.storage.location import Location

_IS_LISTED = own("is_listed")
_ARRIVED = "a file arrived in the input while it was being read. Run the job again."
_TIMES = (T.DateType, T.TimestampType, T.TimestampNTZType)


@dataclass(frozen=True)
class SparkRows:
    df: DataFrame
    count: int
    pin: tuple[SparkTable, int] | None = None

    @property
    def columns(self) -> list[str]:
        return self.df.columns

    def type_of(self, name: str) -> pa.DataType:
        dtype = self.df.schema[name].dataType
        if not isinstance(dtype, T.AtomicType | T.NullType):  # Spark merges nested types itself, so one stands for all
            return pa.struct([])
        return csv_times.INSTANT if dtype == T.TimestampType() else to_arrow_type(dtype)

    def has_values(self, name: str, beyond: int | None = None) -> bool:
        is_value = ~col(name).between(-beyond, beyond) if beyond else col(name).isNotNull()
        if pa.types.is_floating(self.type_of(name)):
            is_value &= ~F.isnan(col(name))
        return has_rows(self.df.where(is_value))

    def head(self, names: Sequence[str], most: int) -> pa.Table:
        """Of text columns, of which only the beginnings come to the driver."""
        beginnings = [col(name).substr(1, 200).alias(name) for name in names]
        return collect_arrow(self.df.select(beginnings).limit(most))

    def renamed(self, names: Sequence[str]) -> "SparkRows":
        return self if names == self.columns else SparkRows(self.df.toDF(*names), self.count)

    def with_nulls(self, name: str) -> "SparkRows":
        return SparkRows(self.df.withColumn(name, F.lit(None)), self.count)

    def with_file_values(self, files: InputFiles, values: Mapping[str, Any]) -> "SparkRows":
        by_file = from_arrow(self.df.sparkSession, pa.table({FILE: [*map(file_key, files.uris)], **values}))
        joined = self.df.join(by_file.withColumn(_IS_LISTED, F.lit(True)).hint("broadcast"), FILE, how="left")
        checked = failing_where(joined, [F.col(_IS_LISTED).isNull()], _ARRIVED)
        return SparkRows(checked.drop(_IS_LISTED), self.count)

    def with_row_numbers(self, name: str) -> "SparkRows":
        return SparkRows(self.df.withColumn(name, F.concat_ws(":", col(name), ROW)), self.count)

    def without_origins(self) -> "SparkRows":
        return SparkRows(self.df.drop(FILE, ROW), self.count)

    @staticmethod
    def stacked(parts: Sequence["SparkRows"], types: dict[str, pa.DataType]) -> "SparkRows":
        frames = []
        for part in parts:
            changes = {}
            for name in types.keys() & part.columns:
                if isinstance(part.df.schema[name].dataType, _TIMES) and types[name] == csv_times.INSTANT:
                    changes[name] = F.timestamp_micros(part._micros(name))  # a cast would use the session's zone
                elif not pa.types.is_nested(types[name]):
                    changes[name] = col(name).cast(from_arrow_type(types[name], prefer_timestamp_ntz=True))
            frames.append(part.df.withColumns(changes) if changes else part.df)
        return SparkRows(stacked(frames), sum(part.count for part in parts))

    def sum_hashes(self, names: Sequence[str], time: str | None, ends: Sequence[int]) -> list[Stretch]:
        hashed = [F.col(ROW).cast("long")]
        for name in names:
            dtype = self.df.schema[name].dataType
            is_number = isinstance(dtype, T.NumericType | T.BooleanType)
            value = col(name).cast("double" if is_number else "string")
            if isinstance(dtype, _TIMES):
                value = self._micros(name)
            hashed += [value, value.isNull()]  # xxhash64 skips a null
        times = self._micros(time) if time else F.lit(None).cast("long")
        stretch = F.size(F.filter(F.lit(ends), lambda end: end < F.col(ROW)))
        digest = F.sum(F.xxhash64(*hashed).cast("decimal(38, 0)"))
        extent = F.array(F.min(times), F.max(times))
        sums = self.df.groupBy(FILE, stretch.alias("stretch")).agg(F.max(ROW), digest, extent)
        return [Stretch(*row) for row in sums.drop("stretch").collect()]

    def _micros(self, name: str) -> Column:
        if isinstance(self.df.schema[name].dataType, T.TimestampType):
            return F.unix_micros(col(name))
        return timestamps.iso_micros(col(name).cast("string"))

    def frame(self, spec: Spec | None = None, *also: str) -> DataFrame:
        return self.df

    def completed(self, frame: DataFrame, result: DataFrame) -> "SparkRows":
        return SparkRows(result, self.count)

    def storable(self) -> DataFrame:
        untyped = {name: col(name).cast("string") for name, dtype in self.df.dtypes if dtype == "void"}
        return self.df.withColumns(untyped) if untyped else self.df

    @contextmanager
    def streamed(self, bound_for: Location) -> Iterator[pa.RecordBatchReader]:
        """Spark writes only folders of parts. It writes one beside the target, and the driver reads that."""
        draft, reader = bound_for.draft_beside(), in_process.LocalReader()
        try:
            self.storable().write.parquet(str(draft))
            uris = sorted(uri for uri in reader.list_files(draft) if re.search(r"/part-[^/]*\.parquet$", uri))
            groups = parquet_files.group_by_schema(uris, reader.open_file) if uris else []
            if not groups or groups[0].rows != self.df.count():
                raise OutfoldError(
                    f"the driver does not see all the rows that Spark wrote for {bound_for}. "
                    "Name a place that both reach, or a Delta table."
                )
            yield parquet_files.read(groups[0], reader.open_file).without_origins().storable()
        finally:
            storage.remove_folder(str(draft))
