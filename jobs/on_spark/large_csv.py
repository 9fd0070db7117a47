"""A CSV input that is too large for the driver, through Spark's strict reader, with the same types."""

import codecs
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import compress
from urllib.parse import unquote

from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type

from outfold import OutfoldError
from outfold.jobs.job import Csv
from outfold.jobs.on_spark.rows import SparkRows
from outfold.jobs.readers import csv_text, csv_times, csv_types, shapes
from outfold.jobs.readers.csv_types import ByPlace, Conversion, Witnesses
from outfold.jobs.readers.listing import FILE, ROW
from outfold.jobs.roles import Roles, respelt
from outfold.spark.engine import timestamps

_BETWEEN_CELLS = "\x1f"


def read(load: Callable[..., DataFrame], options: Csv, roles: Roles, is_numbered: bool) -> SparkRows:
    """`load` takes the options of Spark's reader, and gives the fields with each row's file."""
    encoding = codecs.lookup(options.encoding).name.removesuffix("-sig")  # Java knows few of Python's aliases
    load = partial(load, multiLine=True, encoding=encoding)
    top = load(schema="line string", sep="\x01", quote="").head(csv_text.LINES_ABOVE_HEADER)
    layout = csv_text.choose_layout([line for line, _ in top if line], options, roles.all)
    fields = [f"c{index}" for index in range(len(layout.names))]
    quote = "" if options.quote == "none" else options.quote
    records = load(
        schema=", ".join(f"{name} string" for name in fields),
        sep=layout.separator,
        quote=quote,
        escape=quote if quote and options.escape == '"' else options.escape,  # by default, a quote is doubled
        ignoreLeadingWhiteSpace=layout.is_padded,
        mode="FAILFAST",
        unescapedQuoteHandling="RAISE_ERROR",
    )
    records = records.select(F.array(*fields).alias("cells"), FILE)
    with suppress(PySparkException):  # a platform may have no cache
        records.unpersist().persist()  # Spark finds a cache by its plan, and the files may have changed
    body, count = _check_records(records, layout, options, roles, is_numbered)
    columns = csv_types.profile(partial(_gather_witnesses, body), layout, options, roles)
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
    count = 0
    is_identifying = [name in (*roles.levels, *roles.keys) for name in respelt(layout.names, roles.all)]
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
        names_nothing = any(is_identifying) and not any(compress(last, is_identifying))
        if rows and (has_word or names_nothing):
            raise csv_text.totals_error(f"the last row of {name}", layout.separator.join(cells))
        count += rows
    # Numbering shuffles each file, so it is done only for `row_numbers`.
    number = F.row_number().over(Window.partitionBy(FILE).orderBy("place")) - 1
    numbered = placed.withColumn(ROW, number) if is_numbered else records.withColumn(ROW, F.lit(0))
    return numbered.where(~is_header), count


def _gather_witnesses(body: DataFrame, options: Csv) -> ByPlace:
    cells = body.select(F.posexplode("cells").alias("place", "cell")).distinct()
    written = _converted(F.col("cell"), Conversion(options.null_values))
    value = _converted(F.col("cell"), Conversion(options.null_values, is_trimmed=True))
    tests = [value.rlike(shape) == is_present for shape, is_present in csv_types.SOUGHT.items()]
    examples = [F.min(F.when(test, written)) for test in [*tests, value != written, value.isNotNull()]]
    is_word = value.isNull() | value.rlike(shapes.TRUTH)  # each spelling of those few counts
    gathered = cells.groupBy("place").agg(
        F.concat(F.array(F.max(value), *examples), F.collect_set(F.when(is_word, written))),
        F.min(F.when(_parsed(value, options.time_format).isNull(), value)),
    )
    by_place = ByPlace(Witnesses)
    for place, texts, no_time in gathered.collect():
        by_place[place].cells.update(filter(None, texts))
        by_place[place].no_time = no_time
    return by_place


def _converted(cell: Column, conversion: Conversion) -> Column:
    value = F.when(~cell.isin(conversion.nulls), cell)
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
