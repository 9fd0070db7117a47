"""Parquet as pandas and others save it. Files of one schema are read together, and then given common types."""

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.jobs.readers import letter_case, partitions, stacking
from outfold.jobs.readers.listing import InputFiles
from outfold.jobs.readers.parquet_footers import Group
from outfold.jobs.roles import Roles
from outfold.spark.engine.columns import col

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def read(files: InputFiles, roles: Roles, with_origins: bool) -> tuple[DataFrame, int]:
    """The rows and their count. `with_origins`, they are sure to have the working columns `FILE` and `ROW`."""
    parts, counts = [], []
    for group in files.reader.group_by_schema(files.uris):
        df = letter_case.respelt(_read_group(files, group, with_origins), roles.all)
        first = group.uris[0]
        parts.append(stacking.Part(df, files.name(first), list(partitions.of_file(files, first))))
        counts.append(df.count() if group.rows is None else group.rows)
    filled = [part for part, rows in zip(parts, counts, strict=True) if rows]
    return stacking.stack(filled or parts[:1], roles), sum(counts)


def _read_group(files: InputFiles, group: Group, with_origins: bool) -> DataFrame:
    stored = group.footer.schema.to_arrow_schema() if group.footer else pa.schema([])
    df = files.reader.read_parquet(files, group, with_origins)
    read_as, columns = dict(df.dtypes), {}
    for field in stored:
        if pa.types.is_time(field.type):
            columns[field.name] = _time_of_day(col(field.name), _PER_SECOND[field.type.unit])
        elif pa.types.is_timestamp(field.type) and read_as.get(field.name) == "bigint":
            columns[field.name] = F.timestamp_micros(_floor_divide(col(field.name), 1000))  # pandas' nanoseconds
    return df.withColumns(columns) if columns else df


def _floor_divide(number: Column, divisor: int) -> Column:
    return F.call_function("div", number - F.pmod(number, F.lit(divisor)), F.lit(divisor))


def _time_of_day(ticks: Column, per_second: int) -> Column:
    """Text such as 09:30:00 or 09:30:00.25, since neither Delta nor most versions of Spark have a type for it."""
    seconds = _floor_divide(ticks, per_second)
    clock = [_floor_divide(seconds, 3600), _floor_divide(seconds, 60) % 60, seconds % 60]
    nanos = (ticks % per_second).cast("long") * (10**9 // per_second)
    written = F.format_string("%02d:%02d:%02d.%09d", *clock, nanos)
    return F.when(ticks.isNotNull(), F.regexp_replace(written, r"\.?0{0,9}$", ""))
