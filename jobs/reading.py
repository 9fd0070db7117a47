"""A job's input: Delta, Parquet or CSV, as a file, a folder or a table."""

import re
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from outfold import OutfoldError
from outfold.core.names import refuse_collisions
from outfold.engine.columns import col, own
from outfold.engine.differences import error_condition, setting
from outfold.jobs import csv_files
from outfold.jobs.csv_types import Roles
from outfold.jobs.job import Job
from outfold.storage.location import Location

NANOS_AS_LONG = "spark.sql.legacy.parquet.nanosAsLong"
_ENDINGS = {"parquet": r"\.(parquet|pq|parq)$", "csv": r"\.(csv|tsv|txt)(\.(gz|bz2|zst))?$"}


def read(spark: SparkSession, source: Location, job: Job, roles: Roles) -> DataFrame:
    """A Delta input is pinned to its latest commit, so that every pass of the job reads the same rows."""
    here = source.local
    plain_files = job.format in ("csv", "parquet") or (here and here.exists() and not (here / "_delta_log").exists())
    commit = None if plain_files and not source.table else source.commit(spark)
    if commit is not None or source.table:
        if job.row_numbers:
            raise OutfoldError(f"`row_numbers` is for files, and a table's rows can move. Set `id` for {source}.")
        return source.read(spark, versionAsOf=commit) if commit is not None else _table(spark, source)
    if job.format == "delta":
        raise OutfoldError(f"input {source} is not a Delta table. Check the location, or `format`.")
    # Spark reads a path as a pattern. One that exists as written is meant as written.
    path = re.sub(r"([\[\]{}*?\\])", r"\\\1", str(source)) if here and here.exists() else str(source)
    files = _files(spark, path, source)
    if (job.format or _format(files, source)) == "csv":
        df = csv_files.read(spark, path, job.csv, roles)
    else:
        df = _parquet(spark, path, files[0])
    if job.row_numbers:
        refuse_collisions([job.row_numbers], df.columns)
        df = df.withColumn(job.row_numbers, F.concat_ws(":", _short_name(files), own("row")))
    return df.drop(own("file"), own("row"))


def _table(spark: SparkSession, source: Location) -> DataFrame:
    if not spark.catalog.tableExists(source.sql):
        raise OutfoldError(f"input {source} does not exist. Check its name.")
    return source.read(spark)


def _files(spark: SparkSession, path: str, source: Location) -> list[str]:
    try:
        files = sorted(spark.read.format("binaryFile").load(path).inputFiles())
    except AnalysisException as error:
        if error_condition(error) != "PATH_NOT_FOUND":
            raise
        raise OutfoldError(f"input {source} does not exist. Check the path.") from None
    if not files:
        raise OutfoldError(f"input {source} is empty: it has no files, or only ones whose names start with _ or a dot.")
    return files


def _format(files: list[str], source: Location) -> str:
    found = [name for name, ending in _ENDINGS.items() if any(re.search(ending, file.lower()) for file in files)]
    if len(found) > 1:
        raise OutfoldError(f"input {source} holds both CSV and Parquet files. Give a pattern, such as {source}/*.csv.")
    if not found:
        raise OutfoldError(f"input {source} is not named as CSV or Parquet. Save it as one, or set `format` if it is.")
    return found[0]


def _parquet(spark: SparkSession, path: str, first: str) -> DataFrame:
    df = spark.read.option("mergeSchema", True).parquet(path)
    df = df.withColumns({own("file"): F.col("_metadata.file_path"), own("row"): F.col("_metadata.row_index") + 1})
    if setting(spark, NANOS_AS_LONG) != "true":
        return df
    # Spark can read pandas' nanosecond times only as longs, and only the file says which longs they are.
    schema = pyarrow.dataset.dataset(unquote(first.removeprefix("file://")), format="parquet").schema
    types = dict(df.dtypes)
    for field in schema:
        if pa.types.is_timestamp(field.type) and types.get(field.name) == "bigint":
            nanos = col(field.name)
            df = df.withColumn(
                field.name, F.timestamp_micros(F.call_function("div", nanos - F.pmod(nanos, 1000), F.lit(1000)))
            )
    return df


def _short_name(files: list[str]) -> Column:
    """The file's path below the folder that all share, less its ending: a move or gzip does not change it."""
    folders = [file.split("/")[:-1] for file in (files[0], files[-1])]
    shared = next((at for at, (a, b) in enumerate(zip(*folders, strict=False)) if a != b), min(map(len, folders)))
    below = len(folders[0]) - shared + 1
    return F.regexp_replace(F.substring_index(own("file"), "/", -below), "(?i)" + "|".join(_ENDINGS.values()), "")
