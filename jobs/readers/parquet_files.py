"""Parquet as pandas and others save it. Files of one schema are read together, and then given common types."""

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type

from outfold import OutfoldError
from outfold.engine import arrow_types
from outfold.engine.columns import col
from outfold.engine.embedded import is_embedded
from outfold.jobs.readers import letter_case, parquet_footers, parquet_on_driver, partitions, stacking
from outfold.jobs.readers.listing import FILE, ROW, InputFiles
from outfold.jobs.readers.parquet_footers import Group
from outfold.jobs.roles import Roles

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def read(spark: SparkSession, files: InputFiles, roles: Roles, with_places: bool) -> tuple[DataFrame, int]:
    """The rows and their count. `with_places`, they are sure to have the working columns `FILE` and `ROW`."""
    groups = parquet_footers.group_by_schema(spark, files.uris)
    parts, counts = [], []
    for group in groups:
        df = letter_case.respelt(_read_group(spark, files, group, with_places), roles.all)
        first = group.uris[0]
        parts.append(stacking.Part(df, files.name(first), [*partitions.of_file(files, first)]))
        counts.append(df.count() if group.rows is None else group.rows)
    filled = [part for part, rows in zip(parts, counts, strict=True) if rows]
    return stacking.stack(filled or parts[:1], roles), sum(counts)


def _read_group(spark: SparkSession, files: InputFiles, group: Group, with_places: bool) -> DataFrame:
    stored = group.footer.schema.to_arrow_schema() if group.footer else pa.schema([])
    if is_embedded(spark):
        df = parquet_on_driver.read(spark, group.uris, group.footer, with_places)
        columns = {}
    else:
        reader = spark.read.option("recursiveFileLookup", True)
        if group.footer and any(pa.types.is_time(field.type) for field in stored):
            reader = reader.schema(_spark_schema(group.footer))
        df = reader.parquet(*files.paths(group.uris))
        columns = {FILE: F.col("_metadata.file_path"), ROW: F.col("_metadata.row_index") + 1}

    read_as = dict(df.dtypes)
    for field in stored:
        if pa.types.is_time(field.type):
            columns[field.name] = _time_of_day(col(field.name), _PER_SECOND[field.type.unit])
        elif pa.types.is_timestamp(field.type) and read_as.get(field.name) == "bigint":
            columns[field.name] = F.timestamp_micros(_floor_divide(col(field.name), 1000))  # pandas' nanoseconds
    return df.withColumns(columns) if columns else df


def _spark_schema(footer: pq.FileMetaData) -> T.StructType:
    """Spark infers no schema for a file with a time of day, but it reads that as a number if it is told to."""
    physical = {column.path: column.physical_type for column in footer.schema}
    fields = []
    for field in footer.schema.to_arrow_schema():
        try:
            fields.append(T.StructField(field.name, _spark_type(field.type, physical.get(field.name))))
        except (PySparkException, TypeError):
            raise OutfoldError(
                f"Spark cannot read column {field.name!r}, of type {field.type}, from a file that holds a time "
                "of day. Write the files without one of the two."
            ) from None
    return T.StructType(fields)


def _spark_type(stored: pa.DataType, physical: str | None) -> T.DataType:
    if pa.types.is_dictionary(stored):
        stored = stored.value_type
    if physical == "INT96":
        return T.TimestampType()
    in_nanoseconds = pa.types.is_timestamp(stored) and stored.unit == "ns"
    if in_nanoseconds or pa.types.is_time(stored) or pa.types.is_duration(stored) or pa.types.is_null(stored):
        return T.IntegerType() if physical == "INT32" else T.LongType()
    return from_arrow_type(arrow_types.in_spark(stored), prefer_timestamp_ntz=True)


def _floor_divide(number: Column, divisor: int) -> Column:
    return F.call_function("div", number - F.pmod(number, F.lit(divisor)), F.lit(divisor))


def _time_of_day(ticks: Column, per_second: int) -> Column:
    """Text such as 09:30:00 or 09:30:00.25, since neither Delta nor most versions of Spark have a type for it."""
    seconds = _floor_divide(ticks, per_second)
    clock = [_floor_divide(seconds, 3600), _floor_divide(seconds, 60) % 60, seconds % 60]
    nanos = (ticks % per_second).cast("long") * (10**9 // per_second)
    written = F.format_string("%02d:%02d:%02d.%09d", *clock, nanos)
    return F.when(ticks.isNotNull(), F.regexp_replace(written, r"\.?0{0,9}$", ""))
