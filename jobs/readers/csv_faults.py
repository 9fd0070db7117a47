"""Records of a CSV that cannot be one row: wrongly decoded, with the wrong number of fields, or run together."""

import re

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from outfold import OutfoldError
from outfold.jobs.job import Csv
from outfold.jobs.readers import csv_text
from outfold.jobs.readers.csv_layout import Layout
from outfold.jobs.readers.listing import InputFiles
from outfold.jobs.roles import Roles

_UNDECODED = "[\ufffd\x00]"
_LINE_BREAK = "[\r\n]"
_NUMBER_OR_TIME = r'^\s*"?[+-]?[0-9][0-9.,:/ TZ+-]*"?\s*$'
_LINES_JUDGED = 20
_SHOWN = 120  # characters of a record


def count_sound_rows(body: DataFrame, files: InputFiles, layout: Layout, options: Csv, roles: Roles) -> int:
    """The number of rows, if all are sound. Otherwise the first that is not is refused."""
    joined = F.array_join("cells", layout.separator, "")
    fault = (
        F.when(joined.rlike(_UNDECODED), "undecoded")
        .when(joined.rlike(_LINE_BREAK) & _has_stray_quote(layout, options, roles), "quote")
        .when(F.col("ragged").isNotNull(), "ragged")
    )
    broken_cell = F.get(F.filter("cells", lambda cell: cell.rlike(_LINE_BREAK)), 0)
    judged = body.withColumns({"fault": fault, "broken_cell": broken_cell})
    details = F.struct(
        "file",
        "row",
        "fault",
        F.substring(F.coalesce("ragged", joined), 1, _SHOWN).alias("text"),
        F.substring("broken_cell", 1, 1_000).alias("broken_cell"),
    )
    rows, first = judged.agg(F.count("*"), F.min(F.when(F.col("fault").isNotNull(), details))).collect()[0]
    if first:
        raise _explain(first, files, layout, options)
    return rows


def _has_stray_quote(layout: Layout, options: Csv, roles: Roles) -> Column:
    """Whether the line breaks in a record's cells are ends of rows, which a lone quote has run together."""
    if options.multiline is not None:
        return F.lit(not options.multiline)
    last_cell = F.element_at("cells", -1)
    open_to_the_end = F.col("is_last") & last_cell.rlike(r"\n\z")
    if layout.names[-1] not in roles.all:  # it then does harm only if it has taken in rows
        open_to_the_end &= F.size(_fields(last_cell, layout)) >= max(len(layout.names), 2)
    return open_to_the_end | _lines_are_rows(layout)


def _lines_are_rows(layout: Layout) -> Column:
    """Whether the record's lines, split as if it had no quotes, look like the rows of this file.

    A quote that closes many lines later is valid CSV, so only the look of the lines can tell it from an address.
    """
    width = len(layout.names)
    lines = _lines(layout)
    first, later = F.get(lines, 0), F.slice(lines, 2, _LINES_JUDGED)
    first_fields = _fields(first, layout)
    has_numbers = F.exists(first_fields, _is_number_or_time)

    def is_as_wide(line: Column) -> Column:
        return (F.size(_fields(line, layout)) == width) & ~_is_prose(line, layout)

    def is_like_first(line: Column) -> Column:
        pairs = F.arrays_zip(first_fields.alias("above"), _fields(line, layout).alias("below"))
        both_numbers = F.exists(pairs, lambda pair: _is_number_or_time(pair.above) & _is_number_or_time(pair.below))
        shares_a_number = F.coalesce(both_numbers, F.lit(False))
        reads_as_text = _has_space_after_separator(first, layout) | _has_space_after_separator(line, layout)
        return is_as_wide(line) & F.when(has_numbers, shares_a_number).otherwise(~reads_as_text)

    most_are_like_first = 2 * F.size(F.filter(later, is_like_first)) >= F.size(later)
    several_and_all_as_wide = (F.size(later) >= 2) & F.forall(later, is_as_wide)
    return (F.size(first_fields) >= width) & (F.size(later) > 0) & (most_are_like_first | several_and_all_as_wide)


def _lines(layout: Layout) -> Column:
    """The record's first lines that are not blank, without the separators that were rightly quoted."""

    def unquoted(cell: Column) -> Column:
        return F.when(cell.rlike(_LINE_BREAK), cell).otherwise(F.translate(cell, layout.separator, " "))

    text = F.array_join(F.transform("cells", unquoted), layout.separator, "")
    lines = F.slice(F.split(text, f"{_LINE_BREAK}+", _LINES_JUDGED + 2), 1, _LINES_JUDGED + 1)
    return F.filter(lines, lambda line: line.rlike(r"\S"))


def _is_number_or_time(field: Column) -> Column:
    return field.rlike(_NUMBER_OR_TIME)


def _fields(line: Column, layout: Layout) -> Column:
    return F.split(line, _separator_pattern(layout), -1)


def _separator_pattern(layout: Layout) -> str:
    return f"\\x{{{ord(layout.separator):x}}}"


def _has_space_after_separator(line: Column, layout: Layout) -> Column:
    return F.lit(False) if layout.padded else line.contains(f"{layout.separator} ")


def _is_prose(line: Column, layout: Layout) -> Column:
    """A space follows every comma of a sentence, and in this file's rows it does not."""
    return _has_space_after_separator(line, layout) & ~line.rlike(f"{_separator_pattern(layout)}[^ ]")


def _explain(found: Row, files: InputFiles, layout: Layout, options: Csv) -> OutfoldError:
    where = f"row {found.row:,} of {files.name(found.file)}"
    if found.fault == "undecoded":
        return csv_text.wrong_encoding(options, f"{found.text!r} in {where}")
    if found.fault == "ragged":
        return OutfoldError(
            f"{where} lacks the header's {len(layout.names)} fields: {found.text.strip()!r}. Remove a footer, "
            "quote fields that hold the separator, or set `csv.separator`, `csv.quote` or `csv.escape`."
        )
    opened = re.split(_LINE_BREAK, found.broken_cell)[0].removeprefix(options.quote)
    line = _find_line(files.reader.read_text(found.file), options.quote + opened)
    if line:
        where, text = f"{where}, on line {line.number:,},", line.text
    else:
        text = re.split(_LINE_BREAK, found.text.strip())[0]
    return OutfoldError(
        f"{where} opens a quote that never closes on its line, and so takes in the rows below: {text[:_SHOWN]!r}. "
        "Close it, or set `csv.quote: none` if quotes are plain text in this file, or `csv.escape`. "
        "If the field does span these lines, set `csv.multiline: true`."
    )


def _find_line(text: DataFrame, ending: str) -> Row | None:
    """The `number` and `text` of the file's first line that ends so, as an editor counts them."""
    lines = text.withColumn("position", F.monotonically_increasing_id())
    for found in lines.where(F.col("value").endswith(ending)).orderBy("position").head(1):
        return Row(number=lines.where(F.col("position") <= found.position).count(), text=found.value)
    return None
