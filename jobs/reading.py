"""A job's input: Delta, Parquet or CSV, as a file, a folder, a pattern or a table."""

from contextlib import suppress

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from outfold import OutfoldError
from outfold.jobs.job import Job
from outfold.jobs.readers import csv_files, letter_case, listing, parquet_files, partitions, row_ids, tables
from outfold.jobs.readers.by_driver import DriverReader
from outfold.jobs.readers.by_spark import SparkReader
from outfold.jobs.readers.origins import FILE, ROW
from outfold.jobs.roles import Roles
from outfold.jobs.terminal import log
from outfold.spark.engine import engine_of
from outfold.storage.location import Location

# What opens the files for each engine. All checks and types after that are shared.
Reader = SparkReader | DriverReader
_READERS: dict[str, type[Reader]] = {"spark": SparkReader, "embedded": DriverReader}


def read(spark: SparkSession, source: Location, job: Job, roles: Roles) -> DataFrame:
    """All the rows of the input, or a refusal. Says how many files and rows that is."""
    if source.table:
        return _read_table(spark, source, job, roles)
    reader = _READERS[engine_of(spark).name](spark)
    enclosing = None if job.format == "csv" else tables.find_enclosing(reader, source)
    if enclosing is None:
        if job.format not in ("csv", "parquet") and reader.opens_unlisted_log(source):
            return _read_table(spark, source, job, roles)
    elif enclosing.is_whole and job.format != "parquet":
        return _read_table(spark, source, job, roles)
    elif enclosing.partition is not None and not job.row_numbers:
        return _counted(tables.read_partition(spark, enclosing), enclosing.table, roles)
    if job.format == "delta":
        raise OutfoldError(f"input {source} is not a Delta table. Check the location, or `format`.")

    files = listing.find_files(reader, source, job.format)
    if enclosing and files.format == "parquet":
        tables.refuse_stale_files(spark, enclosing, files)
    if files.format == "csv":
        df, rows = csv_files.read(files, job.csv, roles)
    else:
        with_origins = bool(job.row_numbers) or any(partitions.of_file(files, uri) for uri in files.uris)
        df, rows = parquet_files.read(files, roles, with_origins)
    df = partitions.with_columns(df, files, roles)
    if job.row_numbers:
        df = row_ids.number_rows(df, files, job.row_numbers, roles)
    _report(rows, len(files.uris))
    return df.drop(FILE, ROW)


def _read_table(spark: SparkSession, source: Location, job: Job, roles: Roles) -> DataFrame:
    if job.row_numbers:
        raise OutfoldError(f"`row_numbers` is for files, and a table's rows can move. Set `id` for {source}.")
    return _counted(tables.read(spark, source), source, roles)


def _counted(table: DataFrame, source: Location, roles: Roles) -> DataFrame:
    files = 0
    with suppress(PySparkException):  # a platform may hide a table's files
        files = len(engine_of(table).list_table_files(source, table))
    _report(table.count(), files)
    return letter_case.respelt(table, roles.all)


def _report(rows: int, files: int) -> None:
    source = f" from {files:,} {'file' if files == 1 else 'files'}" if files else ""
    log(f"Read {rows:,} {'row' if rows == 1 else 'rows'}{source}.")
