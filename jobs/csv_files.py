"""CSV as people save it. Spark reads every field as text; this finds the header and accounts for each row."""

import codecs
import csv
from contextlib import suppress
from typing import NamedTuple

from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F

from outfold import OutfoldError
from outfold.core.errors import listed
from outfold.engine.columns import own
from outfold.jobs import csv_types
from outfold.jobs.csv_types import Roles
from outfold.jobs.job import Csv
from outfold.jobs.terminal import log

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 50
_TOTAL = r"(?i)^\s*(grand )?(totals?|sum):?\s*$"
_UNDECODED = "[\ufffd\x00]"


class Layout(NamedTuple):
    separator: str
    names: list[str]
    padded: bool  # whether a space follows every separator


def read(spark: SparkSession, path: str, options: Csv, roles: Roles) -> DataFrame:
    """The typed columns, and the working columns `file` and `row`, which counts from the header."""
    try:
        codecs.lookup(options.encoding)
    except LookupError:
        raise OutfoldError(f"`csv.encoding` is {options.encoding!r}. Use a name such as windows-1252.") from None

    def reader(line_end: str, **more: str) -> DataFrameReader:
        return spark.read.options(multiLine=True, encoding=options.encoding, lineSep=line_end, **more)

    # Spark would take the first line's ending for all of them, and a file that was appended to has two kinds.
    top = reader("\n", sep="\x01", quote="").schema("line string").csv(path).select(F.substring("line", 1, 100_000))
    lines = [(line or "").rstrip("\r") for (line,) in top.head(_LINES_ABOVE_HEADER)]
    line_end = "\r" if lines and "\r" in lines[0] else "\n"
    layout = _layout([piece for line in lines for piece in line.split("\r")][:_LINES_ABOVE_HEADER], options, roles)
    fields = [f"c{at}" for at in range(len(layout.names))]
    parser = reader(line_end, sep=layout.separator, escape=options.escape, columnNameOfCorruptRecord="ragged")
    parser = parser.option("ignoreLeadingWhiteSpace", layout.padded)
    parsed = parser.schema(", ".join(f"{name} string" for name in [*fields, "ragged"])).csv(path)
    blank = ~F.concat_ws("", *fields, "ragged").rlike(f'[^\\s"\\x{{{ord(layout.separator):x}}}]')
    records = parsed.where(~blank if len(fields) > 1 else F.lit(True)).select(
        F.transform(F.array(*fields), _without_returns).alias("cells"),
        "ragged",
        F.col("_metadata.file_path").alias("file"),
        F.monotonically_increasing_id().alias("at"),
    )
    with suppress(PySparkException):
        records.unpersist().persist()
    body = _below_header(records, layout, options)
    columns = csv_types.typed(body, layout.names, layout.separator, options, roles)
    return body.select(*columns, F.col("file").alias(own("file")), F.col("row").alias(own("row")))


def _without_returns(cell: Column) -> Column:
    return F.nullif(F.rtrim(F.replace(cell, F.lit("\r\n"), F.lit("\n")), F.lit("\r")), F.lit(""))


def _layout(lines: list[str], options: Csv, roles: Roles) -> Layout:
    """The header is the line that holds most of the columns that the job names, however it has to be split."""
    if not any(map(str.strip, lines)):
        raise OutfoldError("the input is empty: it has no header and no rows. Check the file.")
    if any("\x00" in line for line in lines):
        raise OutfoldError(_encoding(options, "NUL bytes"))
    candidates = [_split(_name(line), separator) for line in lines for separator in options.separator or _SEPARATORS]
    wanted = {name.lower() for name in roles.all}
    layout = max(candidates, key=lambda each: (len(wanted & {name.lower() for name in each.names}), len(each.names)))
    if any("\ufffd" in name for name in layout.names):
        raise OutfoldError(_encoding(options, listed(layout.names)))
    if not wanted & {name.lower() for name in layout.names}:
        raise OutfoldError(
            f"no line at the top of the input names any of {listed(roles.all)}; the first is {lines[0][:120]!r}. "
            "Add a header, correct the names, or set `csv.separator`."
        )
    return layout


def _split(line: str, separator: str) -> Layout:
    padded = 0 < line.count(separator) == line.count(f"{separator} ")
    names = next(csv.reader([line], delimiter=separator, skipinitialspace=padded), [])
    return Layout(separator, [*map(_name, names)], padded)


def _name(field: str) -> str:
    return field.removeprefix("\ufeff").strip(" ")


def _encoding(options: Csv, found: str) -> str:
    return (
        f"the input is not {options.encoding} text: it holds {found}. Save it as UTF-8, or set `csv.encoding`, "
        "for example to windows-1252 or UTF-16."
    )


def _below_header(records: DataFrame, layout: Layout, options: Csv) -> DataFrame:
    """Every file must have the header. What stands above it is a title, and all that stands below is data."""
    names = F.transform("cells", lambda cell: F.trim(F.replace(F.coalesce(cell, F.lit("")), F.lit("\ufeff"))))
    is_header = names == F.lit(layout.names)
    headers = records.groupBy("file").agg(
        F.min(F.when(is_header, F.col("at"))).alias("header"), F.min("at").alias("first"), F.max("at").alias("last")
    )
    above = F.col("header") - F.col("first")
    headless = F.min(F.when(F.coalesce(above > _LINES_ABOVE_HEADER, F.lit(True)), F.col("file")))
    without, titles = headers.agg(headless, F.sum(above)).collect()[0]
    if without:
        raise OutfoldError(f"{without} lacks the header {listed(layout.names)}. Give every file the same header.")
    if titles:
        log(f"Skipped {titles} line(s) above the header.")
    body = records.join(headers.hint("broadcast"), "file", how="inner").withColumn("row", F.col("at") - F.col("header"))
    body = body.where((F.col("row") > 0) & ~is_header)
    _refuse_broken(body, layout, options)
    return body


def _refuse_broken(body: DataFrame, layout: Layout, options: Csv) -> None:
    count, last = len(layout.names), F.element_at("cells", -1)
    joined: Column = F.array_join("cells", layout.separator, "")
    separators = F.length(last) - F.length(F.replace(last, F.lit(layout.separator)))
    swallowed = last.rlike("(?s)\n.*\n$") & (separators >= count - 1)
    totals = (F.col("at") == F.col("last")) & F.col("cells")[0].rlike(_TOTAL) & F.exists("cells", F.isnull)
    fault = (
        F.when(joined.rlike(_UNDECODED), "undecoded")
        .when(F.col("ragged").isNotNull(), "ragged")
        .when(swallowed, "quote")
        .when(totals, "totals")
    )
    faulty = body.select(
        "file", "row", fault.alias("fault"), F.substring(F.coalesce("ragged", joined), 1, 120).alias("text")
    )
    for found in faulty.where(F.col("fault").isNotNull()).orderBy("file", "row").head(1):
        where = f"row {found.row:,} of {found.file}"
        raise OutfoldError(
            {
                "undecoded": _encoding(options, f"{found.text!r} in {where}"),
                "ragged": f"{where} lacks the header's {count} fields: {found.text.strip()!r}. Remove a footer, "
                "quote fields that hold the separator, or set `csv.separator` or `csv.escape`.",
                "quote": f"{where} opens a quote that never closes: {found.text!r}. Close it, or set `csv.escape`.",
                "totals": f"{where} looks like a row of totals: {found.text!r}. Remove it, or if it is data move it.",
            }[found.fault]
        )
