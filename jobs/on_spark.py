"""A job's input as Spark reads it: on its executors, and with credentials and disks that the driver may lack.

The methods are those of `LocalRows` and `LocalReader`. What is decided about the rows is decided in `readers/`.
"""

import codecs
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_type

from outfold import OutfoldError, Spec
from outfold.jobs import in_process
from outfold.jobs.job import Csv
from outfold.jobs.local_rows import LocalRows
from outfold.jobs.readers import csv_text, csv_times, csv_types, listing, parquet_files, shapes
from outfold.jobs.readers.csv_types import Conversion, Witnesses
from outfold.jobs.readers.listing import FILE, ROW, InputFiles, file_key
from outfold.jobs.readers.row_ids import Stretch
from outfold.jobs.roles import Roles, respelt
from outfold.spark.engine import timestamps
from outfold.spark.engine.columns import col, stacked
from outfold.spark.engine.differences import collect_arrow, error_condition, from_arrow, has_rows
from outfold.spark.table import SparkTable
from outfold.storage import files as storage
from outfold.storage import patterns, row_files
from outfold.storage.location import Location

MOST_ON_DRIVER = 16 * 2**20  # bytes of CSV
_PACKED = 8  # about how much smaller a compressed file is
_LONGEST_FOOTER = 8 * 2**20
# What a column's metadata says about writing to its own table. An output would inherit it, and be refused for it.
_RULES_FOR_WRITERS = ("CURRENT_DEFAULT", "EXISTS_DEFAULT", "default", "delta.")
_TIMES = (T.DateType, T.TimestampType, T.TimestampNTZType)
_BETWEEN_CELLS = "\x1f"


@dataclass(frozen=True)
class SparkRows:
    df: DataFrame
    count: int
    pin: tuple[SparkTable, int] | None = None

    @property
    def columns(self) -> list[str]:
        return self.df.columns

    def type_of(self, name: str) -> pa.DataType:
        dtype = self.df.schema[name].dataType
        if not isinstance(dtype, T.AtomicType | T.NullType):  # Spark merges nested types itself, so one stands for all
            return pa.struct([])
        return csv_times.INSTANT if dtype == T.TimestampType() else to_arrow_type(dtype)

    def has_values(self, name: str, beyond: int | None = None) -> bool:
        is_value = ~col(name).between(-beyond, beyond) if beyond else col(name).isNotNull()
        if pa.types.is_floating(self.type_of(name)):
            is_value &= ~F.isnan(col(name))
        return has_rows(self.df.where(is_value))

    def head(self, names: Sequence[str], most: int) -> pa.Table:
        """Of text columns, of which only the beginnings come to the driver."""
        beginnings = [col(name).substr(1, 200).alias(name) for name in names]
        return collect_arrow(self.df.select(beginnings).limit(most))

    def renamed(self, names: Sequence[str]) -> "SparkRows":
        return self if names == self.columns else SparkRows(self.df.toDF(*names), self.count)

    def with_nulls(self, name: str) -> "SparkRows":
        return SparkRows(self.df.withColumn(name, F.lit(None)), self.count)

    def with_file_values(self, files: InputFiles, values: Mapping[str, Any]) -> "SparkRows":
        by_file = from_arrow(self.df.sparkSession, pa.table({FILE: [*map(file_key, files.uris)], **values}))
        return SparkRows(self.df.join(by_file.hint("broadcast"), FILE, how="left"), self.count)

    def with_row_numbers(self, name: str) -> "SparkRows":
        return SparkRows(self.df.withColumn(name, F.concat_ws(":", col(name), ROW)), self.count)

    def without_origins(self) -> "SparkRows":
        return SparkRows(self.df.drop(FILE, ROW), self.count)

    @staticmethod
    def stacked(parts: Sequence["SparkRows"], types: Mapping[str, pa.DataType]) -> "SparkRows":
        frames = []
        for part in parts:
            changes = {}
            for name in types.keys() & part.columns:
                if isinstance(part.df.schema[name].dataType, _TIMES) and types[name] == csv_times.INSTANT:
                    changes[name] = F.timestamp_micros(part._micros(name))  # a cast would use the session's zone
                elif not pa.types.is_nested(types[name]):
                    changes[name] = col(name).cast(from_arrow_type(types[name], prefer_timestamp_ntz=True))
            frames.append(part.df.withColumns(changes) if changes else part.df)
        return SparkRows(stacked(frames), sum(part.count for part in parts))

    def sum_hashes(self, names: Sequence[str], time: str | None, ends: Sequence[int]) -> list[Stretch]:
        hashed = [F.col(ROW).cast("long")]
        for name in names:
            dtype = self.df.schema[name].dataType
            is_number = isinstance(dtype, T.NumericType | T.BooleanType)
            value = col(name).cast("double" if is_number else "string")
            if isinstance(dtype, _TIMES):
                value = self._micros(name)
            hashed += [value, value.isNull()]  # xxhash64 skips a null
        times = self._micros(time) if time else F.lit(None).cast("long")
        stretch = F.size(F.filter(F.lit(ends), lambda end: end < F.col(ROW)))
        sums = self.df.groupBy(FILE, stretch.alias("stretch")).agg(
            F.max(ROW), F.sum(F.xxhash64(*hashed).cast("decimal(38, 0)")), F.min(times), F.max(times)
        )
        return [Stretch(*row) for row in sums.drop("stretch").collect()]

    def _micros(self, name: str) -> Column:
        if isinstance(self.df.schema[name].dataType, T.TimestampType):
            return F.unix_micros(col(name))
        return timestamps.iso_micros(col(name).cast("string"))

    def frame(self, spec: Spec | None = None, *also: str) -> DataFrame:
        return self.df

    def completed(self, frame: DataFrame, result: DataFrame) -> "SparkRows":
        return SparkRows(result, self.count)

    def storable(self) -> DataFrame:
        untyped = {name: col(name).cast("string") for name, dtype in self.df.dtypes if dtype == "void"}
        return self.df.withColumns(untyped) if untyped else self.df

    @contextmanager
    def streamed(self, bound_for: Location) -> Iterator[pa.RecordBatchReader]:
        """Spark writes only folders of parts. It writes one beside the target, and the driver reads that."""
        draft, reader = bound_for.draft_beside(), in_process.LocalReader()
        try:
            self.storable().write.parquet(str(draft))
            uris = sorted(uri for uri in reader.list_files(draft) if re.search(r"/part-[^/]*\.parquet$", uri))
            groups = parquet_files.group_by_schema(uris, reader.open_file) if uris else []
            if not groups or groups[0].rows != self.df.count():
                raise OutfoldError(
                    f"the driver does not see all the rows that Spark wrote for {bound_for}. "
                    "Name a place that both reach, or a Delta table."
                )
            yield parquet_files.read(groups[0], reader.open_file).without_origins().storable()
        finally:
            storage.remove_folder(str(draft))


@dataclass
class SparkReader:
    session: SparkSession

    def has_log(self, folder: str) -> bool:
        return self._finds(f"{_as_pattern(folder)}/_delta_log")

    def _finds(self, pattern: str) -> bool:
        """Spark does match a hidden name, although it then reads nothing from it."""
        with suppress(Exception):  # no match, or a folder that we may not list: each store has its own error for that
            return bool(self.session.read.format("binaryFile").load(pattern).columns)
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
            uris += self._load("binaryFile", [root]).inputFiles()
        except AnalysisException as error:
            if error_condition(error) != "PATH_NOT_FOUND":
                raise
        with suppress(OutfoldError):
            on_driver = listing.list_on_driver(source)
        files = InputFiles(source, uris)
        if on_driver or not uris:
            return uris + [uri for uri in on_driver if re.search(listing.HIDDEN, files.name(uri))]
        ending, folder = uris[0].rpartition(".")[2], patterns.escaped(patterns.fixed_part(str(source)))
        for _ in range(max(files.name(uri).count("/") for uri in files.uris) + 1):
            uris += filter(self._finds, [f"{folder}/_*.{ending}", f"{folder}/*/_delta_log/*"])
            folder += "/*"
        return uris

    def _load(self, source_format: str, patterns: Sequence[str], **options: Any) -> DataFrame:
        return self.session.read.load([*patterns], source_format, recursiveFileLookup=True, **options)

    def _fetch(self, uris: Sequence[str], content: Column) -> dict[str, bytes]:
        fetched = self._load("binaryFile", _paths(uris)).select(_file_key(), content).collect()
        return defaultdict(bytes, {key: bytes(value) for key, value in fetched})

    def _fetch_if_small(self, uris: Sequence[str]) -> Any:
        """A function that opens each file on the driver, or None if they are too large together."""
        packing = _PACKED if any(map(row_files.codec_of, uris)) else 1
        (size,) = self._load("binaryFile", _paths(uris)).agg(F.sum("length")).collect()[0]
        if (size or 0) * packing > MOST_ON_DRIVER:
            return None
        contents = self._fetch(uris, F.col("content"))
        return lambda uri: pa.BufferReader(contents[file_key(uri)])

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

    def read_parquet(self, files: InputFiles) -> Mapping[str, SparkRows]:
        """Spark shows neither which file has which columns, nor what a long stands for. The footers do."""
        try:
            groups = parquet_files.group_by_schema(files.uris, in_process.LocalReader().open_file)
        except OutfoldError:  # only Spark reaches this store, or a file is damaged, which is then found again
            groups = self._group_by_schema(files.uris)
        return {group.uris[0]: self._read_group(group) for group in groups}

    def _group_by_schema(self, uris: Sequence[str]) -> list[parquet_files.Group]:
        def infer_schema(uri: str) -> str:
            with suppress(Exception):  # the file is then a group of its own, and its footer shows why
                return self._load("parquet", _paths([uri])).schema.json()
            return uri

        by_schema, groups = defaultdict(list), []
        with ThreadPoolExecutor(parquet_files.THREADS) as pool:
            for uri, schema in zip(uris, pool.map(infer_schema, uris), strict=True):
                by_schema[schema].append(uri)
        tail = F.expr(f"substring(content, -least(length(content), {_LONGEST_FOOTER}))")
        tails = self._fetch([same[0] for same in by_schema.values()], tail)
        for same in by_schema.values():
            footer = parquet_files.read_footer(same[0], lambda uri: pa.BufferReader(tails[file_key(uri)]))
            rows = footer.num_rows if len(same) == 1 else self._load("parquet", _paths(same)).count()
            groups.append(parquet_files.Group(same, footer, rows))
        return groups

    def _read_group(self, group: parquet_files.Group) -> SparkRows:
        stored = group.footer.schema.to_arrow_schema()
        if any(map(pa.types.is_time, stored.types)):
            open_file = self._fetch_if_small(group.uris)
            if not open_file:
                raise OutfoldError(
                    f"Spark cannot read the time of day in {unquote(group.uris[0])}, and the files are too large to "
                    "pass through the driver. Save that column as text, or pass --engine embedded."
                )
            return self.adopt(parquet_files.read(group, open_file))
        df = self._load("parquet", _paths(group.uris))
        columns = {FILE: _file_key(), ROW: F.col("_metadata.row_index") + 1}
        for name, dtype in df.dtypes:
            if dtype == "bigint" and pa.types.is_timestamp(stored.field(name).type):  # pandas' nanoseconds
                whole_micros = col(name) - F.pmod(col(name), 1000)
                columns[name] = F.timestamp_micros(F.call_function("div", whole_micros, F.lit(1000)))
        return SparkRows(df.withColumns(columns), group.rows)

    def read_csv(self, files: InputFiles, options: Csv, roles: Roles, is_numbered: bool) -> LocalRows | SparkRows:
        if open_file := self._fetch_if_small(files.uris):
            return in_process.read_csv(files, options, roles, open_file)
        encoding = codecs.lookup(options.encoding).name.removesuffix("-sig")  # Java knows few of Python's aliases
        load = partial(self._load, "csv", _paths(files.uris), multiLine=True, encoding=encoding)
        top = load(schema="line string", sep="\x01", quote="").head(csv_text.LINES_ABOVE_HEADER)
        layout = csv_text.choose_layout([line for (line,) in top if line], options, roles.all)
        fields = [f"c{index}" for index in range(len(layout.names))]
        quote = "" if options.quote == "none" else options.quote
        records = load(
            schema=T.StructType([T.StructField(name, T.StringType()) for name in fields]),
            sep=layout.separator,
            quote=quote,
            escape=quote if quote and options.escape == '"' else options.escape,  # by default, a quote is doubled
            ignoreLeadingWhiteSpace=layout.is_padded,
            mode="FAILFAST",
            unescapedQuoteHandling="RAISE_ERROR",
        )
        records = records.select(F.array(*fields).alias("cells"), _file_key().alias(FILE))
        with suppress(PySparkException):  # a platform may have no cache
            records.unpersist().persist()  # Spark finds a cache by its plan, and the files may have changed
        body, count = _check_records(records, layout, options, roles, is_numbered)
        columns = csv_types.profile(partial(_gather_witnesses, body, len(fields)), layout, options, roles)
        typed = []
        for index, (name, conversion) in enumerate(csv_types.settle(columns, roles).items()):
            typed.append(_converted(F.col("cells")[index], conversion).alias(name))
        return SparkRows(body.select(*typed, FILE, ROW), count)


def _check_records(
    records: DataFrame, layout: csv_text.Layout, options: Csv, roles: Roles, is_numbered: bool
) -> tuple[DataFrame, int]:
    """The rows below the headers, and their count. What the driver's reader would have to judge is refused."""
    text = F.array_join("cells", _BETWEEN_CELLS, "")
    if len(layout.names) > 1:
        records = records.where(text.rlike(rf'[^\s"{_BETWEEN_CELLS}]'))
    as_names = F.lower(F.regexp_replace(text, f"^\ufeff? *| *$| *({_BETWEEN_CELLS}) *", "$1"))
    is_header = as_names == _BETWEEN_CELLS.join(layout.names).lower()
    is_doubtful = text.rlike("[\ufffd\x00]" if options.multiline else "[\ufffd\x00\r\n]")
    placed = records.withColumn("place", F.monotonically_increasing_id())  # one task reads a whole file
    by_file = placed.groupBy(FILE).agg(
        F.min(F.when(is_doubtful, F.array_join("cells", layout.separator, "").substr(1, 200))),
        F.min_by(is_header, "place"),
        F.max_by("cells", "place"),
        F.count_if(~is_header),
    )
    count, names = 0, respelt(layout.names, roles.all)
    identifying = [names.index(name) for name in (*roles.levels, *roles.keys) if name in names]
    for key, doubtful, begins_with_header, last, rows in by_file.collect():
        name = unquote(key).rpartition("/")[2]
        if doubtful:
            raise OutfoldError(
                f"{name} holds bytes that are not {options.encoding}, or a quote that takes in a line break: "
                f"{doubtful!r}. Correct it, or set `csv.encoding`, `csv.quote: none`, or `csv.multiline: true` if "
                "fields do span lines."
            )
        if not begins_with_header:
            raise csv_text.header_error(f"the first line of {name}", layout)
        cells = [cell or "" for cell in last]
        has_word = any(re.search(shapes.TOTAL, cell) for cell in cells)
        names_nothing = not any(last[index] for index in identifying)
        if rows and (has_word or (identifying and names_nothing)):
            raise csv_text.totals_error(f"the last row of {name}", layout.separator.join(cells))
        count += rows
    # Numbering shuffles each file, so it is done only for `row_numbers`.
    number = F.row_number().over(Window.partitionBy(FILE).orderBy("place")) - 1
    numbered = placed.withColumn(ROW, number) if is_numbered else records.withColumn(ROW, F.lit(0))
    return numbered.where(~is_header), count


def _gather_witnesses(body: DataFrame, width: int, options: Csv) -> list[Witnesses]:
    cells = body.select(F.posexplode("cells").alias("column", "cell")).distinct()
    as_written = Conversion(options.null_values or ())
    written = _converted(F.col("cell"), as_written)
    value = _converted(F.col("cell"), as_written._replace(is_trimmed=True))
    tests = [~value.rlike(shape) for shape in csv_types.COMMON_SHAPES] + [*map(value.rlike, csv_types.SIGNS)]
    examples = [F.min(F.when(test, written)) for test in [*tests, value != written, value.isNotNull()]]
    gathered = cells.groupBy("column").agg(
        F.concat(F.array(F.max(value), *examples), F.collect_set(F.when(value.isNull(), written))),
        F.min(F.when(_parsed(value, options.time_format).isNull(), value)),
    )
    columns = [Witnesses() for _ in range(width)]
    for index, texts, no_time in gathered.collect():
        columns[index] = Witnesses(set(filter(None, texts)), no_time)
    return columns


def _converted(cell: Column, conversion: Conversion) -> Column:
    value = F.when(~cell.isin("", *conversion.null_values), cell)
    if conversion.is_trimmed:
        value = F.when(~F.trim(value).isin(*shapes.MISSING), F.trim(value))
    for pattern, replacement in conversion.replacements:
        value = F.regexp_replace(value, pattern, replacement.replace("\\", "$"))
    if conversion.type == csv_times.INSTANT:
        return _parsed(value, conversion.time_format)
    return value.cast(from_arrow_type(conversion.type))


def _parsed(value: Column, pattern: str | None) -> Column:
    iso = F.timestamp_micros(timestamps.iso_micros(value))
    if not pattern:
        return iso
    if not re.search("[VzOXxZ]", re.sub("'[^']*'", "", pattern)):  # with no zone, Spark would take the session's
        value, pattern = F.concat(value, F.lit(" Z")), f"{pattern} X"
    return F.coalesce(F.try_to_timestamp(value, F.lit(pattern)), iso)


def _file_key() -> Column:
    return F.regexp_replace("_metadata.file_path", listing.SCHEME, "")


def _as_pattern(place: str) -> str:
    """Spark reads every path as a pattern. One that exists as it is written is meant as it is written."""
    return place if patterns.is_pattern(place) else patterns.escaped(place)


def _paths(uris: Sequence[str]) -> list[str]:
    return [patterns.escaped(unquote(uri)) for uri in uris]


def _without_rules_for_writers(field: T.StructField) -> Column:
    kept = {key: value for key, value in field.metadata.items() if not key.startswith(_RULES_FOR_WRITERS)}
    if kept == field.metadata:
        return col(field.name)
    # An alias of the column itself would inherit the metadata where none is left to set.
    return F.coalesce(col(field.name)).alias(field.name, metadata=kept)
