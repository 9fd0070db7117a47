"""Time columns as microseconds since 1970, whatever Spark's time zone is."""

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from .clock import DAY
from .columns import col
from .errors import OutfoldError
from .faults import Fault

_CLOCK = r"[T ]\d{1,2}:\d{2}(:\d{2}(\.\d+)?)?"
ISO_LOCAL = rf"^\d{{4}}-\d{{1,2}}-\d{{1,2}}({_CLOCK})?$"
ISO_ZONED = rf"^\d{{4}}-\d{{1,2}}-\d{{1,2}}{_CLOCK} ?(Z|UTC|[+-]\d{{2}}(:?\d{{2}})?)$"
TYPES = (T.TimestampType, T.TimestampNTZType, T.DateType)


def epoch() -> Column:
    return F.lit("1970-01-01").cast("timestamp_ntz")


def micros(field: T.StructField) -> Column:
    column, kind = col(field.name), field.dataType
    if isinstance(kind, T.TimestampType):
        return F.unix_micros(column)
    if isinstance(kind, T.TimestampNTZType):
        return wall_clock_micros(column)
    if isinstance(kind, T.DateType):
        return F.unix_date(column).cast("long") * DAY
    if isinstance(kind, T.StringType | T.NullType):
        return iso_micros(column.cast("string"))
    raise OutfoldError(
        f"time column {field.name!r} is a {kind.simpleString()}. Cast it to a timestamp or a date, "
        "for example with timestamp_seconds."
    )


def wall_clock_micros(column: Column) -> Column:
    return F.timestamp_diff("MICROSECOND", epoch(), column)


def iso_micros(text: Column) -> Column:
    """Null where the text is not an ISO date or time."""
    zoned = F.unix_micros(text.try_cast("timestamp"))
    local = wall_clock_micros(text.try_cast("timestamp_ntz"))
    return F.when(text.rlike(ISO_ZONED), zoned).when(text.rlike(ISO_LOCAL), local)


def unreadable(role: str, field: T.StructField) -> Fault:
    where = col(field.name).isNotNull() & micros(field).isNull()
    return Fault(role, field.name, where, "which is not an ISO time. Parse it with to_timestamp first")
