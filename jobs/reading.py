"""A job's input: Delta, Parquet or CSV, as a file, a folder, a pattern or a table."""

from contextlib import suppress

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from outfold import OutfoldError
from outfold.engine import engine_of
from outfold.engine.embedded import is_embedded
from outfold.jobs.job import Job
from outfold.jobs.readers import csv_files, letter_case, listing, parquet_files, partitions, row_ids, tables
from outfold.jobs.readers.listing import FILE, ROW
from outfold.jobs.roles import Roles
from outfold.jobs.terminal import log
from outfold.storage.location import Location


def read(spark: SparkSession, source: Location, job: Job, roles: Roles) -> DataFrame:
    """All the rows of the input, or a refusal. Says how many files and rows that is."""
    if source.table:
        return _read_table(spark, source, job, roles)
    enclosing = None if job.format == "csv" else tables.find_enclosing(spark, source)
    if enclosing is None:
        if _is_table_with_hidden_log(spark, source, job):
            return _read_table(spark, source, job, roles)
    elif enclosing.is_whole and job.format != "parquet":
        return _read_table(spark, source, job, roles)
    elif enclosing.partition is not None and not job.row_numbers:
        return _counted(tables.read_partition(spark, enclosing), enclosing.table, roles)
    if job.format == "delta":
        raise OutfoldError(f"input {source} is not a Delta table. Check the location, or `format`.")

    files = listing.find_files(spark, source, job.format)
    if enclosing and files.format == "parquet":
        tables.refuse_stale_files(spark, enclosing, files)
    if files.format == "csv":
        df, rows = csv_files.read(spark, files, job.csv, roles)
    else:
        with_places = bool(job.row_numbers) or any(partitions.of_file(files, uri) for uri in files.uris)
        df, rows = parquet_files.read(spark, files, roles, with_places)
    df = partitions.with_columns(df, files, roles)
    if job.row_numbers:
        df = row_ids.number_rows(df, files, job.row_numbers, roles)
    _report(rows, len(files.uris))
    return df.drop(FILE, ROW)


def _is_table_with_hidden_log(spark: SparkSession, source: Location, job: Job) -> bool:
    """A platform may let Delta open a table whose log it does not let us list."""
    is_on_this_disk = source.local is not None and source.local.exists()
    if job.format in ("csv", "parquet") or is_on_this_disk or is_embedded(spark):
        return False
    return source.commit(spark) is not None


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
