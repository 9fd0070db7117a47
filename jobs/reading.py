"""A job's input: Delta, Parquet or CSV, as a file, a folder, a pattern or a table."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Union

from outfold import OutfoldError, sessions
from outfold.core.progress import log
from outfold.jobs import places
from outfold.jobs.in_process import LocalReader
from outfold.jobs.job import Job
from outfold.jobs.places import Places
from outfold.jobs.readers import delta_tables, partitions, row_ids, stacking
from outfold.jobs.readers.delta_tables import Enclosing
from outfold.jobs.readers.listing import InputFiles
from outfold.jobs.readers.local_rows import LocalRows
from outfold.jobs.roles import Roles, respelt
from outfold.storage import tables
from outfold.storage.location import Location

if TYPE_CHECKING:
    from outfold.jobs.on_spark.reader import SparkReader
    from outfold.jobs.on_spark.rows import SparkRows

Rows = Union[LocalRows, "SparkRows"]
Reader = Union[LocalReader, "SparkReader"]


def reader_of(session: sessions.Session) -> Reader:
    if isinstance(session, sessions.Embedded):
        return LocalReader()
    from outfold.jobs.on_spark.reader import SparkReader

    return SparkReader(session)


def read(session: sessions.Session, source: Location, job: Job, roles: Roles, named: Places = ()) -> Rows:
    """All the rows of the input, or a refusal. `named` are the job's places, of which it may read no output."""
    reader = reader_of(session)
    return read_located(reader, locate(reader, source, job), job, roles, named)


def locate(reader: Reader, source: Location, job: Job) -> Enclosing | InputFiles:
    """The table that the input is all or a partition of, or else its files."""
    enclosing = None
    if source.path and job.format != "csv":
        enclosing = delta_tables.find_enclosing(source, reader.has_log)
    may_be_table = job.format in (None, "delta")
    if enclosing:
        is_table = may_be_table and not enclosing.below
    else:
        is_table = bool(source.table) or (may_be_table and reader.opens_unlisted_log(source))
    if is_table:
        if job.row_numbers:
            raise OutfoldError(f"`row_numbers` is for files, and a table's rows can move. Set `id` for {source}.")
        return Enclosing(source, [], is_partition=True)
    if enclosing and enclosing.is_partition and not job.row_numbers:
        return enclosing
    if job.format == "delta":
        raise OutfoldError(f"input {source} is not a Delta table. Check the location, or `format`.")

    files = InputFiles(source, reader.list_files(source))
    files.keep_those_with_rows(job.format)
    if enclosing and files.format == "parquet":
        delta_tables.refuse_stale_files(tables.at(enclosing.table, reader.session), files)
    return files


def read_located(reader: Reader, place: Enclosing | InputFiles, job: Job, roles: Roles, named: Places = ()) -> Rows:
    """Says how many files and rows that is."""
    uris = []
    if isinstance(place, InputFiles):
        rows, uris = reader.adopt(_read_files(reader, place, job, roles)), place.uris
    else:
        table = tables.at(place.table, reader.session)
        rows = reader.read_table(table, delta_tables.condition_of(place, table))
        if not place.below:
            with suppress(Exception):  # a platform may hide a table's files
                uris = table.files()
        elif rows.count:
            rows = replace(rows, pin=None)
        else:
            raise OutfoldError(
                f"the Delta table {place.table} has no rows in /{'/'.join(place.below)}. Check that name."
            )
    places.refuse_sources(uris, named)
    from_files = f" from {_counted(len(uris), 'file')}" if uris else ""
    log(f"Read {_counted(rows.count, 'row')}{from_files}.")
    return rows.renamed(respelt(rows.columns, roles.all))


def _read_files(reader: Reader, files: InputFiles, job: Job, roles: Roles) -> Rows:
    by_schema: dict[str, Any]
    if files.format == "csv":
        by_schema = {files.uris[0]: reader.read_csv(files, job.csv, roles, is_numbered=bool(job.row_numbers))}
    else:
        by_schema = reader.read_parquet(files)
    filled = {uri: rows for uri, rows in by_schema.items() if rows.count} or dict([by_schema.popitem()])

    parts = {}
    for uri, rows in filled.items():
        in_folders = partitions.columns_of(files, rows.columns, roles)
        part = rows.with_file_values(files, in_folders) if in_folders else rows
        parts[files.name(uri)] = part
    rows = stacking.stack(parts, roles)
    if job.row_numbers:
        rows = row_ids.numbered(rows, files, job.row_numbers, roles)
    return rows.without_origins()


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"
