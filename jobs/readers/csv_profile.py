"""What each column of a CSV holds. One pass over the distinct values gathers all that its type depends on."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.jobs.job import Csv
from outfold.jobs.readers import csv_times, shapes
from outfold.spark.engine.columns import named

# For each of these, a profile holds a value that lacks the shape.
_COMMON_SHAPES = {
    "whole": shapes.WHOLE,
    "point_number": shapes.number(".", ","),
    "comma_number": shapes.number(",", "."),
    "truth": shapes.TRUTH,
    "answer": shapes.ANSWER,
    "date": shapes.DATE,
    "exact_whole": shapes.EXACT_WHOLE,
    "exact_point_number": shapes.exact_number("."),
    "exact_comma_number": shapes.exact_number(","),
    "exact_time": shapes.EXACT_TIME,
}
# For each of these, it holds a value that has the shape.
_SIGNS = {
    "code": shapes.CODE,
    "rounded": shapes.ROUNDED,
    "zero_fraction": shapes.ZERO_FRACTION,
    "marked": "[.,]",
    "with_comma": ",",
}


@dataclass(frozen=True)
class Profile:
    """Apart from `missing_words` and `has_padding`, this is about the values that do not look missing, trimmed."""

    lowest: str | None = None
    highest: str | None = None
    distinct: int = 0
    distinct_whole: int = 0  # written as 7 or as 7.0
    missing_words: Sequence[str] = ()  # such as NA and None
    has_padding: bool = False
    misfits: dict[str, str | None] = field(default_factory=dict)
    signs: dict[str, str | None] = field(default_factory=dict)

    @property
    def has_values(self) -> bool:
        return self.distinct > 0

    @property
    def is_mostly_whole(self) -> bool:
        return 2 * self.distinct_whole >= self.distinct

    def all_are(self, shape: str) -> bool:
        """Also true of a column with no values."""
        return self.misfit(shape) is None

    def misfit(self, shape: str) -> str | None:
        return self.misfits.get(shape)

    def example(self, sign: str) -> str | None:
        return self.signs.get(sign)


def as_written(cell: Column, options: Csv) -> Column:
    """Null only where the job says that the text means null."""
    return F.when(~cell.isin(*options.null_values), cell) if options.null_values else cell


def as_value(written: Column) -> Column:
    """Trimmed, and null for every word that stands for a missing number."""
    return F.when(~F.trim(written).isin(*shapes.MISSING), F.trim(written))


def distinct_cells(body: DataFrame, options: Csv) -> DataFrame:
    """Each `column`'s distinct cells, as `written` and as a `value`."""
    cells = body.select(F.posexplode("cells").alias("column", "cell")).distinct()
    written = as_written(F.col("cell"), options)
    return cells.select("column", written.alias("written"), as_value(written).alias("value"))


def profile_columns(cells: DataFrame, time_format: str | None) -> dict[int, Profile]:
    """The profile of each column, by its index."""
    written, value = F.col("written"), F.col("value")

    def example(condition: Column) -> Column:
        return F.min(F.when(condition, value))

    misfits = {name: example(~value.rlike(shape)) for name, shape in _COMMON_SHAPES.items()}
    misfits["time"] = example(csv_times.parsed(value, time_format).isNull())
    signs = {name: example(value.rlike(shape)) for name, shape in _SIGNS.items()}
    found = cells.groupBy("column").agg(
        F.min(value).alias("lowest"),
        F.max(value).alias("highest"),
        F.count(value).alias("distinct"),
        F.count(F.when(value.rlike(f"{shapes.WHOLE}|{shapes.ZERO_FRACTION}"), value)).alias("distinct_whole"),
        F.sort_array(F.collect_set(F.when(value.isNull(), F.trim(written)))).alias("missing_words"),
        F.coalesce(F.bool_or(written != F.trim(written)), F.lit(False)).alias("has_padding"),
        F.struct(*named(misfits)).alias("misfits"),
        F.struct(*named(signs)).alias("signs"),
    )
    profiles = {}
    for row in found.collect():
        facts = row.asDict(recursive=True)
        index = facts.pop("column")
        profiles[index] = Profile(**facts)
    return profiles
