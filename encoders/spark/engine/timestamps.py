"""Conversions between wall clocks, text and microseconds since 1970 that no session time zone can move.

Spark's own `timestamp_diff` and `timestamp_add` pass a `timestamp_ntz` through the session's zone, which moves
the times in the hour that daylight saving skips. Spark 3.5 also lacks both in Python.
"""

from pyspark.sql import Column
from pyspark.sql import functions as F

from outfold.core.instants import DAY

_SECOND = 1_000_000
_MINUTE = 60 * _SECOND
_HOUR = 60 * _MINUTE
_NO_SECONDS = r"^([^:]*:\d{2})([^:].*)$"
_CLOCK = r"[T ]\d{1,2}:\d{2}(:\d{2}(\.\d+)?)?"
_ISO_DATE = r"^\d{4}-\d{1,2}-\d{1,2}$"
ISO_LOCAL = rf"^\d{{4}}-\d{{1,2}}-\d{{1,2}}({_CLOCK})?$"
ISO_ZONED = rf"^\d{{4}}-\d{{1,2}}-\d{{1,2}}{_CLOCK} ?(Z|UTC|[+-]\d{{2}}(:?\d{{2}})?)$"


def wall_clock_micros(wall_clock: Column) -> Column:
    """A `timestamp_ntz`, read as UTC."""
    days = F.unix_date(wall_clock.cast("date")).cast("long")
    minutes = (F.hour(wall_clock) * 60 + F.minute(wall_clock)).cast("long")
    seconds = F.date_part(F.lit("SECOND"), wall_clock)  # a decimal, which holds the fraction
    return days * DAY + minutes * _MINUTE + (seconds * _SECOND).cast("long")


def iso_micros(text: Column) -> Column:
    """Null where the text is not an ISO date or time. A time without a zone is UTC."""
    zoned = (
        F.when(text.rlike(_ISO_DATE), F.concat(text, F.lit("T00:00:00Z")))
        .when(text.rlike(ISO_LOCAL), F.concat(text, F.lit("Z")))
        .when(text.rlike(ISO_ZONED), text)
    )
    with_seconds = F.regexp_replace(zoned, _NO_SECONDS, "$1:00$2")  # Spark reads a zone only after the seconds
    return F.unix_micros(F.try_to_timestamp(with_seconds))


def iso_text(micros: Column) -> Column:
    """Microseconds since 1970, written as 2026-12-01T04:00:00.000000Z."""
    of_day = F.pmod(micros, F.lit(DAY))
    date = F.date_from_unix_date(((micros - of_day) / DAY).cast("int"))
    hour, minute, second = F.floor(of_day / _HOUR), F.floor(of_day / _MINUTE) % 60, F.floor(of_day / _SECOND) % 60
    return F.concat(
        date.cast("string"), F.format_string("T%02d:%02d:%02d.%06dZ", hour, minute, second, of_day % _SECOND)
    )
