"""Times in a CSV: ISO, or one other spelling that the job gives or that the values leave beyond doubt."""

import re

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.jobs.readers import shapes
from outfold.spark.engine import timestamps

_SPELLINGS = [f"{date}[ H:mm[:ss]]" for date in shapes.DATE_SPELLINGS]
_SAMPLE = 5_000


def parsed(value: Column, pattern: str | None) -> Column:
    """Null where the value is neither ISO nor of the pattern. With no zone, it is UTC."""
    iso = F.timestamp_micros(timestamps.iso_micros(value))
    if not pattern:
        return iso
    if not _reads_a_zone(pattern):  # Spark would take the session's
        value, pattern = F.concat(value, F.lit(" Z")), f"{pattern} X"
    return F.coalesce(F.try_to_timestamp(value, F.lit(pattern)), iso)


def _reads_a_zone(pattern: str) -> bool:
    without_quoted_text = re.sub("'[^']*'", "", pattern)
    return re.search("[VzOXxZ]", without_quoted_text) is not None


def find_spelling(values: DataFrame) -> str | None:
    """The only pattern that reads a sample of the column `value`. 13/03/2025 has one, and 01/03/2025 has two."""
    value = F.col("value")
    sample = values.where(value.isNotNull()).orderBy(F.xxhash64(value)).limit(_SAMPLE)
    reads_all = [F.bool_and(parsed(value, each).isNotNull()) for each in _SPELLINGS]
    fits = sample.agg(*reads_all).collect()[0]
    fitting = [each for each, fit in zip(_SPELLINGS, fits, strict=True) if fit]
    return fitting[0] if len(fitting) == 1 else None
