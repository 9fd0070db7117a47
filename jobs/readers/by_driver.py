"""Files as the driver opens them for the embedded engine. Each method gives what that of `SparkReader` does.

The engine's own readers stop at a title line, lack some of Parquet's types, and cannot say where a row came from.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from outfold import OutfoldError
from outfold.jobs.job import Csv
from outfold.jobs.readers import csv_text, parquet_footers
from outfold.jobs.readers.csv_layout import Layout
from outfold.jobs.readers.listing import InputFiles, is_hidden
from outfold.jobs.readers.origins import FILE, ROW
from outfold.jobs.readers.parquet_footers import Group
from outfold.spark.engine import embedded, engine_of, staging
from outfold.storage import files as storage
from outfold.storage import patterns
from outfold.storage.location import Location

_RECORDS_AT_A_TIME = 65_536
# The ids from `row_numbers` hold a part of a file's URI, so it is encoded exactly as Java does.
_ENCODED_BY_JAVA = r'[\s"#%<>?\[\\\]^`{|}\x00-\x1f\x7f-\x9f]'


@dataclass
class DriverReader:
    spark: SparkSession

    def list_files(self, pattern: str) -> list[str] | None:
        places, uris = patterns.expand(pattern), set()
        for place in places:
            scheme = "file://" if place.startswith("/") else ""
            for file in storage.list_files(place):
                if not is_hidden(file.name or place.rpartition("/")[2]):
                    uri = f"{scheme}{place}/{file.name}".rstrip("/")
                    uris.add(re.sub(_ENCODED_BY_JAVA, lambda found: quote(found[0]), uri))
        return list(uris) if places else None

    def finds(self, pattern: str) -> bool:
        with suppress(OutfoldError):  # a folder that we may not list
            return bool(patterns.expand(pattern))
        return False

    def opens_unlisted_log(self, source: Location) -> bool:
        return False

    def read_text(self, uri: str) -> DataFrame:
        return self.spark.read.text(self._path(uri))

    def read_top(self, files: InputFiles, options: Csv) -> list[str]:
        return csv_text.read_lines(files.uris, options)

    def read_records(self, files: InputFiles, layout: Layout, options: Csv, fields: list[str]) -> DataFrame:
        if options.escape not in ('"', options.quote):
            embedded.refuse(self.spark, "read a CSV file with a `csv.escape`", "Save it with doubled quotes")
        texts = dict.fromkeys([*fields, "ragged", "file"], pa.string())
        schema = pa.schema(texts | {"position": pa.int64()})

        def tables() -> Iterator[pa.Table]:
            for uri in files.uris:
                records = csv_text.parse(uri, files.name(uri), layout, options)
                while piece := list(islice(records, _RECORDS_AT_A_TIME)):
                    yield pa.table(list(zip(*piece, strict=True)), schema=schema)

        return staging.from_tables(self.spark, schema, tables())

    def keep(self, records: DataFrame) -> DataFrame:
        return staging.stage(records)

    def seal(self, typed: DataFrame) -> DataFrame:
        return staging.stage(typed)  # it would merge a later filter with ours, and so cast the header's cells too

    def group_by_schema(self, uris: list[str]) -> list[Group]:
        return parquet_footers.group_by_schema(uris)

    def read_parquet(self, files: InputFiles, group: Group, with_origins: bool) -> DataFrame:
        """The files are copied only for their types, or for `FILE` and `ROW`."""
        assert group.footer is not None
        types = parquet_footers.types_in_spark(group.footer)
        if not with_origins and list(types.values()) == group.footer.schema.to_arrow_schema().types:
            return self.spark.read.parquet(*map(self._path, group.uris))
        schema = pa.schema(types | {FILE: pa.string(), ROW: pa.int64()})

        def tables() -> Iterator[pa.Table]:
            for uri in group.uris:
                first_row = 1
                for batch in parquet_footers.read_batches(uri):
                    origins = [pa.repeat(uri, len(batch)), first_row + np.arange(len(batch))]
                    yield pa.table(batch.columns + origins, names=schema.names).cast(schema)
                    first_row += len(batch)

        return staging.from_tables(self.spark, schema, tables())

    def _path(self, uri: str) -> str:
        return engine_of(self.spark).path_of(Location(unquote(uri)))
