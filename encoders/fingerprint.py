"""A short text that tells one set of rows from another, whatever their order."""

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from . import text, times
from .columns import col
from .spec import Spec


def of_rows(schema: T.StructType, spec: Spec) -> Column:
    """An aggregate. With an id, the ids and labels tell a batch; without one, it takes every plain column."""
    plain = sorted(field.name for field in schema if isinstance(field.dataType, T.AtomicType))
    late = getattr(spec.scheme, "label_time", None)
    others = [spec.target, *filter(None, [late])] if spec.id else plain
    return _summed([*(text.text(schema[name]) for name in spec.id), *(_widened(schema[name]) for name in others)])


def of_everything(schema: T.StructType) -> Column:
    """An aggregate that any changed value changes."""
    plain = (T.NumericType, T.StringType, T.BooleanType, T.BinaryType, *times.TYPES)
    return _summed(
        [col(field.name) if isinstance(field.dataType, plain) else col(field.name).cast("string") for field in schema]
    )


def _summed(values: list[Column]) -> Column:
    # xxhash64 skips a null, so each value is followed by whether it is one.
    hashed = F.xxhash64(*(part for value in values for part in (value, value.isNull())))
    # A sum, unlike xor, keeps repeated rows. Pieces of 22 bits cannot overflow it.
    pieces = [F.sum(F.shiftright(hashed, bits).bitwiseAND(2**22 - 1)) for bits in (0, 22)]
    return F.concat_ws("-", F.count("*"), *map(F.hex, pieces))


def _widened(field: T.StructField) -> Column:
    """The same value hashes alike as an int, a long, a double or a boolean."""
    column = col(field.name)
    if isinstance(field.dataType, T.NumericType | T.BooleanType):
        return column.cast("double")
    return column if isinstance(field.dataType, (T.StringType, *times.TYPES)) else column.cast("string")
