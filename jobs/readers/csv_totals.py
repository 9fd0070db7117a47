"""A last row of totals, which a spreadsheet adds and which would be stored as a level."""

import math
import re

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from outfold import OutfoldError
from outfold.jobs.readers import shapes
from outfold.jobs.readers.csv_layout import Layout
from outfold.jobs.readers.listing import InputFiles
from outfold.jobs.roles import Roles
from outfold.spark.engine.differences import text_to_double

_TOTAL = r"(?i)^\s*(grand )?(totals?|sum):?\s*$"
_MAYBE_TOTAL = r"(?i)^\s*((grand |sub-?)?(total[es]?|sum(me|a)?)|gesamt(summe|ergebnis)?|totaal|all)( g.n.ral)?:?\s*$"
_MOST_FILES_JUDGED = 50
_FEWEST_SUMMED = 2


def refuse_totals(body: DataFrame, files: InputFiles, layout: Layout, roles: Roles) -> None:
    """`Total` is also the name of a firm, so the rest of the row has to bear the word out."""
    has_word = F.exists("cells", lambda cell: cell.rlike(_MAYBE_TOTAL))
    is_suspect = (has_word | F.col("cells")[0].isNull()).alias("is_suspect")
    last_rows = body.where("is_last").select("file", "row", "cells", is_suspect)
    measures = [index for index, name in enumerate(layout.names) if name in (*roles.targets, *roles.numbers)]
    # Sorted and not filtered, because the embedded engine fails on a lambda in a filter.
    suspects_first = last_rows.orderBy(F.desc("is_suspect"), "file").head(_MOST_FILES_JUDGED)
    for last in (row for row in suspects_first if row.is_suspect):
        is_half_empty = re.search(_TOTAL, last.cells[0] or "") and None in last.cells
        if is_half_empty or _judge_by_rows_above(body, last, measures):
            text = layout.separator.join(cell or "" for cell in last.cells)
            raise OutfoldError(
                f"row {last.row:,} of {files.name(last.file)} looks like a row of totals: {text[:120]!r}. "
                "Remove it, or if it is data, move it up."
            )


def _judge_by_rows_above(body: DataFrame, last: Row, measures: list[int]) -> bool:
    """Whether the row's target or weight is the sum of those above, or with a new word is unlike all of them."""
    above = body.where((F.col("file") == last.file) & (F.col("row") < last.row))
    words = [index for index, cell in enumerate(last.cells) if re.search(_MAYBE_TOTAL, cell or "")]
    word_is_known = F.lit(True)
    if words:
        first = words[0]
        word_is_known = F.col("cells")[first] == F.lit(last.cells[first])
    for index in measures:
        if last.cells[index] is None or index in words:
            continue
        cell, written = F.col("cells")[index], F.lit(last.cells[index])
        found = above.agg(
            _number(written).alias("value"),
            F.count(_number(cell)).alias("numbers"),
            F.sum(_number(cell)).alias("sum"),
            F.max(_number(cell)).alias("highest"),
            F.min(_number(cell)).alias("lowest"),
            F.count(cell).alias("filled"),
            F.bool_or(word_is_known).alias("word_is_known"),
        ).collect()[0]
        if found.value is None or found.filled < _FEWEST_SUMMED:
            continue
        has_new_word = not found.word_is_known
        if not found.numbers:  # a count below labels that are words
            return has_new_word
        is_outlying = not found.lowest <= found.value <= found.highest
        is_sum = math.isclose(found.value, found.sum, rel_tol=1e-6, abs_tol=1e-9)
        if (is_sum and is_outlying) or (has_new_word and (is_sum or is_outlying)):
            return True
    return False


def _number(cell: Column) -> Column:
    """With either decimal mark: this only has to tell a total from a row."""
    value = F.trim(cell)
    with_point = F.when(value.rlike(shapes.number(".", ",")), F.translate(value, ",", ""))
    with_comma = F.when(value.rlike(shapes.number(",", ".")), F.translate(value, ",.", "."))
    return text_to_double(F.coalesce(with_point, with_comma))
