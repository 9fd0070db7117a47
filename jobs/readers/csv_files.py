"""CSV as people save it. Spark reads every field as text, and each row is accounted for before it is typed."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold import OutfoldError
from outfold.core.errors import listed
from outfold.core.names import repeated
from outfold.jobs.job import Csv
from outfold.jobs.readers import csv_faults, csv_text, csv_totals, csv_types, letter_case
from outfold.jobs.readers.csv_layout import BYTE_ORDER_MARK, Layout
from outfold.jobs.readers.listing import InputFiles
from outfold.jobs.readers.origins import FILE, ROW
from outfold.jobs.roles import Roles
from outfold.jobs.terminal import log

_NAME_COLUMNS = ("text", "whole", "numbers")  # among the options


def read(files: InputFiles, options: Csv, roles: Roles) -> tuple[DataFrame, int]:
    """The typed rows with the working columns `FILE` and `ROW`, and their count."""
    layout = csv_text.choose_layout(files.reader.read_top(files, options), options, roles.all)
    records = files.reader.keep(_records(files, layout, options))
    body = _find_body(records, files, layout)
    layout = layout._replace(names=letter_case.matched(layout.names, roles.all))
    by_option = {key: tuple(letter_case.matched(getattr(options, key), layout.names)) for key in _NAME_COLUMNS}
    options = options.model_copy(update=by_option)
    rows = csv_faults.count_sound_rows(body, files, layout, options, roles)
    csv_totals.refuse_totals(body, files, layout, roles)
    columns = csv_types.settle_types(body, layout, options, roles)
    typed = body.select(*columns, F.col("file").alias(FILE), F.col("row").alias(ROW))
    return files.reader.seal(typed), rows


def _records(files: InputFiles, layout: Layout, options: Csv) -> DataFrame:
    """Each record but the blank: its `cells`, its text if `ragged`, its `file`, `position` and `is_header`."""
    fields = [f"c{index}" for index in range(len(layout.names))]
    parsed = files.reader.read_records(files, layout, options, fields)
    cells = F.transform(F.array(*fields), _without_returns)
    records = parsed.select(cells.alias("cells"), "ragged", "file", "position")
    return records.withColumn("is_header", F.transform("cells", _as_name) == F.lit(layout.names))


def _without_returns(cell: Column) -> Column:
    """A cell of a Windows file as any other file gives it. An empty one is null."""
    plain = F.when(cell.contains("\r"), F.regexp_replace(cell, r"\r(\n)|\r+\z", "$1")).otherwise(cell)
    return F.when(plain != "", plain)


def _find_body(records: DataFrame, files: InputFiles, layout: Layout) -> DataFrame:
    """The records below each file's header, with their `row` from 1 and `is_last`. What stands above is a title."""
    is_header, position = F.col("is_header"), F.col("position")
    in_lower_case = F.transform("cells", lambda cell: F.lower(_as_name(cell)))
    is_like_header = in_lower_case == F.transform(F.lit(layout.names), lambda name: F.lower(name))
    # Another file may spell the header in another case. Below it, such a line is a row.
    begins_file = is_header if repeated(name.lower() for name in layout.names) else is_like_header
    bounds = records.groupBy("file").agg(
        F.min(position).alias("first"),
        F.min(F.when(begins_file, position)).alias("header"),
        F.max(position).alias("last"),
    )
    title_lines = F.col("header") - F.col("first")
    lacks_header = F.col("header").isNull() | (title_lines > csv_text.LINES_ABOVE_HEADER)
    headless, titles = bounds.agg(F.min(F.when(lacks_header, F.col("file"))), F.sum(title_lines)).collect()[0]
    if headless:
        raise OutfoldError(
            f"{files.name(headless)} lacks the header {listed(layout.names)}. Give every file the same header, "
            "or if it is no part of the input, give a pattern that leaves it out."
        )
    if titles:
        log(f"Skipped {titles} line(s) above the header.")
    placed = records.join(bounds.hint("broadcast"), "file", how="inner").withColumns(
        {"row": position - F.col("header"), "is_last": position == F.col("last")}
    )
    return placed.where((F.col("row") > 0) & ~is_header)  # files that were joined end to end repeat the header


def _as_name(cell: Column) -> Column:
    return F.trim(F.translate(F.coalesce(cell, F.lit("")), BYTE_ORDER_MARK, ""))
