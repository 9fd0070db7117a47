"""Parquet as pandas and others save it. Files of one schema are read together, and then given common types."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type

from outfold import OutfoldError
from outfold.core.keys import EXACT_DOUBLE
from outfold.engine import arrow_types, timestamps
from outfold.engine.columns import col, stacked
from outfold.engine.embedded import is_embedded
from outfold.jobs.readers import parquet_footers, parquet_on_driver, partitions
from outfold.jobs.readers.listing import FILE, ROW, InputFiles
from outfold.jobs.readers.parquet_footers import Group
from outfold.jobs.roles import Roles
from outfold.jobs.terminal import log

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_NESTED = (T.StructType, T.ArrayType, T.MapType)
_TIMES = (T.DateType, T.TimestampType, T.TimestampNTZType)


class _Part(NamedTuple):
    """The rows of files that have the same schema."""

    df: DataFrame
    uris: list[str]
    rows: int


def read(spark: SparkSession, files: InputFiles, roles: Roles, with_places: bool) -> tuple[DataFrame, int]:
    """The rows and their count. `with_places`, they are sure to have the working columns `FILE` and `ROW`."""
    groups = parquet_footers.group_by_schema(spark, files.uris)
    parts = [_read_group(spark, files, group, with_places) for group in groups]
    parts = [part for part in parts if part.rows] or parts[:1]
    _refuse_lacking(parts, files, roles)
    try:
        df = stacked(_conform_types(parts, files))
        _ = df.schema  # Connect analyses a plan only when it is asked
    except AnalysisException as error:
        raise OutfoldError(
            f"the files of {files.source} disagree on a nested column's type. Write them with one schema. "
            f"Spark says: {str(error).splitlines()[0]}"
        ) from None
    return df, sum(part.rows for part in parts)


def _read_group(spark: SparkSession, files: InputFiles, group: Group, with_places: bool) -> _Part:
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
    rows = df.count() if group.rows is None else group.rows

    read_as = dict(df.dtypes)
    for field in stored:
        if pa.types.is_time(field.type):
            columns[field.name] = _time_of_day(col(field.name), _PER_SECOND[field.type.unit])
        elif pa.types.is_timestamp(field.type) and read_as.get(field.name) == "bigint":
            columns[field.name] = F.timestamp_micros(_floor_divide(col(field.name), 1000))  # pandas' nanoseconds
    return _Part(df.withColumns(columns) if columns else df, group.uris, rows)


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


def _refuse_lacking(parts: list[_Part], files: InputFiles, roles: Roles) -> None:
    """A feature that a file lacks would be its null level, which is seldom what a renamed column means."""
    for name in roles.levels if roles.serving else roles.all:
        lacking = [part for part in parts if _field(part, name) is None]
        if not lacking or len(lacking) == len(parts):
            continue
        file = files.name(lacking[0].uris[0])
        if name in roles.levels:
            where = "in its folder's name only" if name in partitions.of_file(files, lacking[0].uris[0]) else "nowhere"
            raise OutfoldError(
                f"other files of the input hold the column {name!r}, and {file!r} has it {where}. Add it to that "
                "file, with nulls if the value is unknown, or move the file out."
            )
        log(f"{file} lacks the column {name!r}, which is null in its rows.")


def _field(part: _Part, name: str) -> T.StructField | None:
    """Like Spark, this ignores case."""
    return next((field for field in part.df.schema if field.name.lower() == name.lower()), None)


def _conform_types(parts: list[_Part], files: InputFiles) -> list[DataFrame]:
    """Each part, with one type for each column on which the parts disagree."""
    types: dict[str, set[T.DataType]] = {}
    for part in parts:
        for field in part.df.schema:
            types.setdefault(field.name.lower(), set()).add(field.dataType)
    changes: list[dict[str, Column]] = [{} for _ in parts]
    for name in [name for name, found in types.items() if len(found) > 1]:
        fields = {index: its for index, part in enumerate(parts) if (its := _field(part, name))}
        filled = {index: field for index, field in fields.items() if _has_values(parts[index], field)}
        # A column of nulls has whatever type its writer fell back on, so it has no say.
        voters = [(parts[index], field) for index, field in filled.items() or [min(fields.items())]]
        common = _settle_type(voters, files)
        for index, field in fields.items():
            changes[index][field.name] = _converted(field, common) if index in filled else F.lit(None).cast(common)
    return [part.df.withColumns(change) if change else part.df for part, change in zip(parts, changes, strict=True)]


def _has_values(part: _Part, field: T.StructField) -> bool:
    column = col(field.name)
    has_value = ~F.isnan(column) if isinstance(field.dataType, T.FloatType | T.DoubleType) else F.lit(True)
    return not part.df.where(column.isNotNull() & has_value).isEmpty()


def _settle_type(voters: list[tuple[_Part, T.StructField]], files: InputFiles) -> T.DataType:
    """The type that holds every part's values, with the keys that they would have had."""
    types = [field.dataType for _, field in voters]

    def all_are(*kinds: type) -> bool:
        return all(isinstance(each, kinds) for each in types)

    if len(set(types)) == 1 or all_are(*_NESTED):
        return types[0]
    if all_are(T.IntegralType):
        return T.LongType()
    if all_are(T.IntegralType, T.DecimalType):
        return T.DecimalType(38, max(getattr(each, "scale", 0) for each in types))
    if all_are(T.NumericType):
        _refuse_rounding(voters, files)
        return T.DoubleType()
    if all_are(*_TIMES):
        return T.TimestampType()
    if all_are(T.IntegralType, T.StringType):
        return T.StringType()
    examples = {field.dataType.simpleString(): files.name(part.uris[0]) for part, field in voters}
    found = " and ".join(f"{kind} in {file!r}" for kind, file in examples.items())
    raise OutfoldError(f"column {voters[0][1].name!r} is {found}. Write the files with one type for it.")


def _refuse_rounding(voters: list[tuple[_Part, T.StructField]], files: InputFiles) -> None:
    for part, field in voters:
        if not isinstance(field.dataType, T.LongType | T.DecimalType):
            continue
        if not part.df.where(~col(field.name).between(-EXACT_DOUBLE, EXACT_DOUBLE)).isEmpty():
            raise OutfoldError(
                f"column {field.name!r} is floating-point in some files, and in {files.name(part.uris[0])!r} it "
                "holds numbers that a double would round. Write all the files with whole numbers: in pandas, Int64."
            )


def _converted(field: T.StructField, common: T.DataType) -> Column:
    column = col(field.name)
    if field.dataType == common or isinstance(common, _NESTED):  # the union merges the fields of structs
        return column
    if isinstance(field.dataType, _TIMES):  # a cast would read it in the session's time zone
        return F.timestamp_micros(timestamps.wall_clock_micros(column.cast("timestamp_ntz")))
    return column.cast(common)
