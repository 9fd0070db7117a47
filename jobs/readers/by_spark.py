"""Files as Spark opens them: on its executors, and with credentials and disks that the driver may lack."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type

from outfold import OutfoldError
from outfold.jobs.job import Csv
from outfold.jobs.readers import csv_text, parquet_footers
from outfold.jobs.readers.csv_layout import Layout
from outfold.jobs.readers.listing import InputFiles, path_of
from outfold.jobs.readers.origins import FILE, ROW
from outfold.jobs.readers.parquet_footers import THREADS, Group
from outfold.spark.engine.differences import error_condition
from outfold.storage.location import Location

_LONGEST_FOOTER = 8 * 2**20


@dataclass
class SparkReader:
    spark: SparkSession

    def list_files(self, pattern: str) -> list[str] | None:
        """The URIs at any depth, without the hidden ones. None if nothing matches."""
        try:
            return self._reader().format("binaryFile").load(pattern).inputFiles()
        except AnalysisException as error:
            if error_condition(error) != "PATH_NOT_FOUND":
                raise
            return None

    def finds(self, pattern: str) -> bool:
        """Whether anything matches. Spark does match a hidden name, although it then reads nothing from it."""
        with suppress(Exception):  # no match, or a folder that we may not list: each store has its own error for that
            return bool(self.spark.read.format("binaryFile").load(pattern).columns)
        return False

    def opens_unlisted_log(self, source: Location) -> bool:
        """A platform may let Delta open a table whose log it does not let us list."""
        is_on_this_disk = source.local is not None and source.local.exists()
        return not is_on_this_disk and source.commit(self.spark) is not None

    def read_text(self, uri: str) -> DataFrame:
        return self.spark.read.text(path_of(uri))

    def read_top(self, files: InputFiles, options: Csv) -> list[str]:
        """The first lines that are not blank, as far as a line feed."""
        unsplit = self._csv_reader(options, "\n").options(sep="\x01", quote="").schema("line string")
        lines = unsplit.csv(files.paths(files.uris)).select(F.substring("line", 1, csv_text.LONGEST_LINE))
        return [text or "" for (text,) in lines.head(csv_text.LINES_ABOVE_HEADER)]

    def read_records(self, files: InputFiles, layout: Layout, options: Csv, fields: list[str]) -> DataFrame:
        """Each record but the blank: its `fields`, its text if it is `ragged`, its `file` and its `position`."""
        quote = "" if options.quote == "none" else options.quote
        escape = quote if quote and options.escape == '"' else options.escape  # by default, a quote is doubled
        parser = self._csv_reader(options, layout.line_end).options(
            sep=layout.separator,
            quote=quote,
            escape=escape,
            ignoreLeadingWhiteSpace=layout.padded,
            columnNameOfCorruptRecord="ragged",
        )
        schema = ", ".join(f"{name} string" for name in [*fields, "ragged"])
        parsed = parser.schema(schema).csv(files.paths(files.uris))
        if len(fields) > 1:
            anything_but_punctuation = f'[^\\s"\\x{{{ord(layout.separator):x}}}]'
            parsed = parsed.where(F.concat_ws("", *fields, "ragged").rlike(anything_but_punctuation))
        position = F.monotonically_increasing_id()  # one task reads a whole file, so this counts its records
        return parsed.select(*fields, "ragged", F.col("_metadata.file_path").alias("file"), position.alias("position"))

    def keep(self, records: DataFrame) -> DataFrame:
        with suppress(PySparkException):  # a platform may have no cache
            records.unpersist().persist()  # Spark finds a cache by its plan, and the files may have changed
        return records

    def seal(self, typed: DataFrame) -> DataFrame:
        """The same rows, safe from having a later filter run on the lines that were dropped."""
        return typed

    def group_by_schema(self, uris: list[str]) -> list[Group]:
        with suppress(OutfoldError, OSError):  # only Spark reaches this store, or it will say what is wrong with a file
            return parquet_footers.group_by_schema(uris)
        by_schema = defaultdict(list)
        with ThreadPoolExecutor(THREADS) as pool:
            for uri, schema in zip(uris, pool.map(self._infer_schema, uris), strict=True):
                by_schema[schema].append(uri)
        return [Group(same, self._fetch_footer(same), None) for same in by_schema.values()]

    def read_parquet(self, files: InputFiles, group: Group, with_origins: bool) -> DataFrame:
        """`with_origins`, the rows are sure to have the columns `FILE` and `ROW`."""
        reader = self._reader()
        if group.footer and any(map(pa.types.is_time, group.footer.schema.to_arrow_schema().types)):
            reader = reader.schema(_spark_schema(group.footer))
        df = reader.parquet(*files.paths(group.uris))
        return df.withColumns({FILE: F.col("_metadata.file_path"), ROW: F.col("_metadata.row_index") + 1})

    def _reader(self) -> DataFrameReader:
        return self.spark.read.option("recursiveFileLookup", True)

    def _csv_reader(self, options: Csv, line_end: str) -> DataFrameReader:
        return self._reader().options(multiLine=True, encoding=csv_text.java_name(options.encoding), lineSep=line_end)

    def _infer_schema(self, uri: str) -> str:
        with suppress(Exception):  # the file is then a group of its own, and its footer shows why
            return self.spark.read.parquet(path_of(uri)).schema.json()
        return uri

    def _fetch_footer(self, uris: list[str]) -> pq.FileMetaData | None:
        """The footer of the smallest file, from its last bytes. Spark has to load the whole file to give them."""
        reader = self._reader().format("binaryFile")
        some = [path_of(uri) for uri in uris[:THREADS]]
        sizes = reader.load(some).select("length", "_metadata.file_path").collect()
        length, uri = min(sizes, default=(0, uris[0]))
        if length >= 2**30:
            return None
        tail = F.substring("content", -min(length, _LONGEST_FOOTER), _LONGEST_FOOTER)
        found = reader.load(path_of(uri)).select(tail.alias("tail")).collect()
        return parquet_footers.parse_footer(pa.BufferReader(bytes(found[0].tail) if found else b""), uri)


def _spark_schema(footer: pq.FileMetaData) -> T.StructType:
    """Spark infers no schema for a file with a time of day, but it reads that as a number if it is told to."""
    types, schema = parquet_footers.types_in_spark(footer), T.StructType()
    for field in footer.schema.to_arrow_schema():
        read_as = pa.int32() if pa.types.is_null(field.type) else types[field.name]
        try:
            schema.add(field.name, from_arrow_type(read_as, prefer_timestamp_ntz=True))
        except (PySparkException, TypeError):
            raise OutfoldError(
                f"Spark cannot read column {field.name!r}, of type {field.type}, from a file that holds a time "
                "of day. Write the files without one of the two."
            ) from None
    return schema
