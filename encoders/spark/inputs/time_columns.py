"""Time columns as microseconds since 1970, whatever Spark's time zone is."""

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.core.errors import OutfoldError
from outfold.core.instants import DAY, LATEST, NUMBER
from outfold.guards import refusals
from outfold.spark.engine.columns import col
from outfold.spark.engine.timestamps import iso_micros, wall_clock_micros
from outfold.spark.inputs.validation import Fault

TYPES = (T.TimestampType, T.TimestampNTZType, T.DateType)

# pandas types a column of nothing but NaN so. It holds no times, and any number in it is `unreadable`.
_FLOATS = (T.FloatType, T.DoubleType)


def is_time(schema: T.StructType, name: str | None, unit: int | None = None) -> bool:
    """Whether there is such a column, and `micros` can read it."""
    readable = (T.StringType, *TYPES, T.NumericType) if unit else (T.StringType, *TYPES)
    return any(field.name == name and isinstance(field.dataType, readable) for field in schema)


def micros(field: T.StructField, unit: int | None = None) -> Column:
    """A number, or its text, counts in the `unit`, which is so many microseconds."""
    column, kind = col(field.name), field.dataType
    if unit and isinstance(kind, T.NumericType):
        return _in_unit(column, unit)
    if unit and isinstance(kind, T.StringType):
        return F.when(column.rlike(NUMBER), _in_unit(column, unit)).otherwise(iso_micros(column))
    if isinstance(kind, T.TimestampType):
        return F.unix_micros(column)
    if isinstance(kind, T.TimestampNTZType):
        return wall_clock_micros(column)
    if isinstance(kind, T.DateType):
        return F.unix_date(column).cast("long") * DAY
    if isinstance(kind, T.StringType | T.NullType):
        return iso_micros(column.cast("string"))
    if isinstance(kind, _FLOATS):
        return F.lit(None).cast("long")
    raise OutfoldError(refusals.not_times(field.name, kind.simpleString()))


def _in_unit(number: Column, unit: int) -> Column:
    scaled = number.cast("double") * float(unit)
    return F.when(F.abs(scaled) < float(LATEST), F.rint(scaled).cast("long"))  # NaN is above every number


def position(field: T.StructField) -> Column:
    """A row's position in the order of a column, or null where the column gives it none."""
    column, kind = col(field.name), field.dataType
    if isinstance(kind, _FLOATS):
        return F.nanvl(column.cast("double"), F.lit(None))
    if isinstance(kind, T.DecimalType):
        return column
    return column.cast("long") if isinstance(kind, T.IntegralType | T.BooleanType) else micros(field)


def unplaced(time: T.StructField, unit: int | None) -> list[Fault]:
    """The values that give a row no cut."""
    return [unreadable("time", time, unit), Fault("time", time.name, micros(time, unit).isNull(), refusals.NO_CUT)]


def unreadable(role: str, field: T.StructField, unit: int | None = None) -> Fault:
    if unit and isinstance(field.dataType, T.NumericType):
        is_number = col(field.name).isNotNull() & ~F.isnan(col(field.name).cast("double"))
        return Fault(role, field.name, is_number & micros(field, unit).isNull(), refusals.OUT_OF_RANGE)
    if isinstance(field.dataType, _FLOATS):
        is_number = col(field.name).isNotNull() & ~F.isnan(col(field.name))
        return Fault(role, field.name, is_number, refusals.NUMBER_FOR_TIME)
    where = col(field.name).isNotNull() & micros(field, unit).isNull()
    return Fault(role, field.name, where, refusals.NOT_ISO)
