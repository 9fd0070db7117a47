"""How Spark finds and opens a job's input, with the methods of `LocalReader`."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold import OutfoldError
from outfold.jobs import in_process
from outfold.jobs.job import Csv
from outfold.jobs.on_spark import large_csv
from outfold.jobs.on_spark.rows import SparkRows
from outfold.jobs.readers import listing, parquet_files
from outfold.jobs.readers.listing import FILE, ROW, InputFiles, Opener, file_key
from outfold.jobs.readers.local_rows import LocalRows
from outfold.jobs.roles import Roles
from outfold.spark.engine.columns import col
from outfold.spark.engine.differences import error_condition, from_arrow
from outfold.spark.table import SparkTable
from outfold.storage import patterns, row_files
from outfold.storage.location import Location

MOST_ON_DRIVER = 16 * 2**20  # bytes of CSV
_PACKED = 8  # about how much smaller a compressed file is
_LONGEST_FOOTER = 8 * 2**20
# What a column's metadata says about writing to its own table. An output would inherit it, and be refused for it.
_RULES_FOR_WRITERS = ("CURRENT_DEFAULT", "EXISTS_DEFAULT", "default", "delta.")


@dataclass
class SparkReader:
    session: SparkSession

    def has_log(self, folder: str) -> bool:
        return self._finds(f"{_as_pattern(folder)}/_delta_log")

    def _finds(self, pattern: str) -> bool:
        """Spark does match a hidden name, although it then reads nothing from it."""
        with suppress(Exception):  # no match, or a folder that we may not list: each store has its own error for that
            return bool(self.session.read.load(pattern, "binaryFile").columns)
        return False

    def opens_unlisted_log(self, source: Location) -> bool:
        """A platform may let Delta open a table whose log it does not let us list."""
        is_on_this_disk = source.local is not None and source.local.exists()
        return not is_on_this_disk and SparkTable(source, self.session).commit() is not None

    def list_files(self, source: Location) -> list[str]:
        """Spark lists no hidden file. The driver adds those, or where it cannot, the patterns that match one."""
        SparkTable(source, self.session).refuse_relative()
        root, uris, on_driver = _as_pattern(str(source)), [], []
        try:
            uris += self.session.read.load(root, "binaryFile", recursiveFileLookup=True).inputFiles()
        except AnalysisException as error:
            if error_condition(error) != "PATH_NOT_FOUND":
                raise
        with suppress(OutfoldError):
            on_driver = listing.list_on_driver(source)
        files = InputFiles(source, uris)
        if on_driver or not uris:
            return [*uris, *filter(files.is_hidden, on_driver)]
        ending, folder = uris[0].rpartition(".")[2], patterns.escaped(patterns.fixed_part(str(source)))
        for _ in range(max(files.name(uri).count("/") for uri in files.uris) + 1):
            uris += filter(self._finds, [f"{folder}/_*.{ending}", f"{folder}/*/_delta_log/*"])
            folder += "/*"
        return uris

    def _load(self, source_format: str, uris: list[str], **options: Any) -> DataFrame:
        """With the key of each row's file."""
        paths = [patterns.escaped(unquote(uri)) for uri in uris]
        df = self.session.read.load(paths, source_format, recursiveFileLookup=True, **options)
        return df.withColumn(FILE, F.regexp_replace("_metadata.file_path", listing.SCHEME, ""))

    def _fetch(self, uris: list[str], content: str = "content") -> Opener:
        """Brings the files to the driver, or as much of each as this SQL says."""
        contents = dict(map(tuple, self._load("binaryFile", uris).selectExpr(FILE, content).collect()))
        return lambda uri: pa.BufferReader(bytes(contents.get(file_key(uri), b"")))

    def _are_small(self, uris: list[str]) -> bool:
        packing = _PACKED if any(map(row_files.codec_of, uris)) else 1
        (size,) = self._load("binaryFile", uris).agg(F.sum("length")).collect()[0]
        return (size or 0) * packing <= MOST_ON_DRIVER

    def adopt(self, rows: LocalRows | SparkRows) -> SparkRows:
        if isinstance(rows, SparkRows):
            return rows
        return SparkRows(from_arrow(self.session, rows.storable().read_all()), rows.count)

    def read_table(self, table: Any, where: str) -> SparkRows:
        if table.location.table and not self.session.catalog.tableExists(table.location.sql):
            raise OutfoldError(f"input {table.location} does not exist. Check its name.")
        whole, commit = table.read_pinned()
        df = whole.where(where)
        pin = None if commit is None else (table, commit)
        return SparkRows(df.select(*map(_without_rules_for_writers, df.schema)), df.count(), pin)

    def read_parquet(self, files: InputFiles) -> dict[str, SparkRows]:
        """Spark shows neither which file has which columns, nor what a long stands for. The footers do."""
        try:
            groups = parquet_files.group_by_schema(files.uris, in_process.LocalReader().open_file)
        except OutfoldError:  # only Spark reaches this store, or a file is damaged, which is then found again
            groups = self._group_by_schema(files.uris)
        return {group.uris[0]: self._read_group(group) for group in groups}

    def _group_by_schema(self, uris: list[str]) -> list[parquet_files.Group]:
        def infer_schema(uri: str) -> str:
            with suppress(Exception):  # the file is then a group of its own, and its footer shows why
                return self._load("parquet", [uri]).schema.json()
            return uri

        by_schema, groups = defaultdict(list), []
        with ThreadPoolExecutor(parquet_files.THREADS) as pool:
            for uri, schema in zip(uris, pool.map(infer_schema, uris), strict=True):
                by_schema[schema].append(uri)
        tail = f"substring(content, -least(length(content), {_LONGEST_FOOTER}))"
        open_tail = self._fetch([same[0] for same in by_schema.values()], tail)
        for same in by_schema.values():
            footer = parquet_files.read_footer(same[0], open_tail)
            rows = footer.num_rows if len(same) == 1 else self._load("parquet", same).count()
            groups.append(parquet_files.Group(same, footer, rows))
        return groups

    def _read_group(self, group: parquet_files.Group) -> SparkRows:
        stored = group.footer.schema.to_arrow_schema()
        if any(map(pa.types.is_time, stored.types)):
            if not self._are_small(group.uris):
                raise OutfoldError(
                    f"Spark cannot read the time of day in {unquote(group.uris[0])}, and the files are too large to "
                    "pass through the driver. Save that column as text, or pass --engine embedded."
                )
            return self.adopt(parquet_files.read(group, self._fetch(group.uris)))
        df = self._load("parquet", group.uris)
        columns = {ROW: F.col("_metadata.row_index") + 1}
        for name, dtype in df.dtypes:
            if dtype == "bigint" and pa.types.is_timestamp(stored.field(name).type):  # pandas' nanoseconds
                whole_micros = col(name) - F.pmod(col(name), 1000)
                columns[name] = F.timestamp_micros(F.call_function("div", whole_micros, F.lit(1000)))
        return SparkRows(df.withColumns(columns), group.rows)

    def read_csv(self, files: InputFiles, options: Csv, roles: Roles, is_numbered: bool) -> LocalRows | SparkRows:
        if self._are_small(files.uris):
            return in_process.read_csv(files, options, roles, self._fetch(files.uris))
        return large_csv.read(partial(self._load, "csv", files.uris), options, roles, is_numbered)


def _as_pattern(place: str) -> str:
    """Spark reads every path as a pattern. One that exists as it is written is meant as it is written."""
    return place if patterns.is_pattern(place) else patterns.escaped(place)


def _without_rules_for_writers(field: T.StructField) -> Column:
    kept = {key: value for key, value in field.metadata.items() if not key.startswith(_RULES_FOR_WRITERS)}
    if kept == field.metadata:
        return col(field.name)
    # An alias of the column itself would inherit the metadata where none is left to set.
    return F.coalesce(col(field.name)).alias(field.name, metadata=kept)
