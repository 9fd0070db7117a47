"""A short text that tells one set of rows from another, whatever their order."""

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.engine.columns import ROW_POSITION, col
from outfold.inputs import key_columns, time_columns
from outfold.spec import Spec


def of_rows(schema: T.StructType, spec: Spec) -> Column:
    """An aggregate over the rows."""
    return _summed(row_hash(schema, spec))


def id_hash(schema: T.StructType, spec: Spec) -> Column:
    """64 bits from the text of a row's id."""
    return F.xxhash64(key_columns.key(schema, spec.id))


def row_hash(schema: T.StructType, spec: Spec) -> Column:
    """With an id, the id and the label tell a row; without one, it takes every plain column."""
    plain = sorted(field.name for field in schema if isinstance(field.dataType, T.AtomicType))
    plain = [name for name in plain if name != ROW_POSITION]
    others = spec.label_columns if spec.id else plain
    return _hashed(
        [*(key_columns.text(schema[name]) for name in spec.id), *(_widened(schema[name]) for name in others)]
    )


def of_everything(schema: T.StructType) -> Column:
    """An aggregate that any changed value changes."""
    plain = (T.NumericType, T.StringType, T.BooleanType, T.BinaryType, *time_columns.TYPES)
    values = [
        col(field.name) if isinstance(field.dataType, plain) else col(field.name).cast("string") for field in schema
    ]
    return _summed(_hashed(values))


def _hashed(values: list[Column]) -> Column:
    # xxhash64 skips a null, so each value is followed by whether it is one.
    return F.xxhash64(*(part for value in values for part in (value, value.isNull())))


def pieces(hashed: Column) -> list[Column]:
    """What a row adds. A sum, unlike xor, keeps repeated rows, and pieces of 22 bits cannot overflow it."""
    return [F.shiftright(hashed, bits).bitwiseAND(2**22 - 1) for bits in (0, 22)]


def written(count: Column, summed_pieces: list[Column]) -> Column:
    return F.concat_ws("-", count, *map(F.hex, summed_pieces))


def _summed(hashed: Column) -> Column:
    return written(F.count("*"), [F.sum(piece) for piece in pieces(hashed)])


def _widened(field: T.StructField) -> Column:
    """The same value hashes alike as an int, a long, a double or a boolean."""
    column = col(field.name)
    if isinstance(field.dataType, T.NumericType | T.BooleanType):
        return column.cast("double")
    return column if isinstance(field.dataType, (T.StringType, *time_columns.TYPES)) else column.cast("string")
