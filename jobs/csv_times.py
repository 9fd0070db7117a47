"""Times in a CSV: ISO, or one other spelling that the job gives or that the values leave beyond doubt."""

import re

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.engine import timestamps

_DATES = ("yyyy/M/d", "d.M.yyyy", "d/M/yyyy", "M/d/yyyy", "d MMM yyyy", "d-MMM-yyyy", "MMM d, yyyy")
_SPELLINGS = [f"{date}[ H:mm[:ss]]" for date in _DATES]
_SAMPLE = 5_000


def parsed(value: Column, pattern: str | None) -> Column:
    """Null where the value is neither ISO nor of the pattern. With no zone, it is UTC."""
    iso = F.timestamp_micros(timestamps.iso_micros(value))
    if not pattern:
        return iso
    if not re.search("[VzOXxZ]", re.sub("'[^']*'", "", pattern)):
        return F.coalesce(F.try_to_timestamp(F.concat(value, F.lit(" Z")), F.lit(f"{pattern} X")), iso)
    return F.coalesce(F.try_to_timestamp(value, F.lit(pattern)), iso)


def spelling(values: DataFrame) -> str | None:
    """The only pattern that reads a sample of the column `value`. 13/03/2025 has one, and 01/03/2025 has two."""
    value = F.col("value")
    sample = values.where(value.isNotNull()).orderBy(F.xxhash64(value)).limit(_SAMPLE)
    fits = sample.agg(*(F.bool_and(parsed(value, each).isNotNull()) for each in _SPELLINGS)).collect()[0]
    fitting = [each for each, fit in zip(_SPELLINGS, fits, strict=True) if fit]
    return fitting[0] if len(fitting) == 1 else None
