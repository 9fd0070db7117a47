"""The text of a level or an id, as Spark expressions. `core/keys.py` is the same in plain Python."""

import re
from collections.abc import Iterable, Sequence

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.core import keys
from outfold.core.errors import OutfoldError
from outfold.guards import refusals
from outfold.spark.engine.columns import col
from outfold.spark.engine.timestamps import iso_text
from outfold.spark.inputs import time_columns
from outfold.spark.inputs.validation import Fault

_DECLARED_TYPE = "__CHAR_VARCHAR_TYPE_STRING"  # Spark reads a CHAR column as a string, with its type in this metadata
_KINDS = {
    "text": (T.StringType, T.CharType, T.VarcharType, T.NullType),
    "whole": (T.IntegralType, T.DecimalType),
    "float": (T.FloatType, T.DoubleType),
    "boolean": (T.BooleanType,),
    "date": (T.DateType,),
    "time": (T.TimestampType, T.TimestampNTZType),
}


def has_text(field: T.StructField) -> bool:
    return any(isinstance(field.dataType, types) for types in _KINDS.values())


def kind(field: T.StructField) -> str:
    """The family of types whose values are turned into text alike."""
    for name, types in _KINDS.items():
        if isinstance(field.dataType, types):
            return name
    raise OutfoldError(refusals.no_text(field.name, field.dataType.simpleString()))


def stored_kind(field: T.StructField) -> str:
    """The kind that a version's header records. It keeps a `CHAR` column's width, to which Spark pads its values."""
    declared = (field.metadata or {}).get(_DECLARED_TYPE, field.dataType.simpleString())
    return declared if re.fullmatch(r"char\(\d+\)", declared) else kind(field)


def text(field: T.StructField, item: Column | None = None) -> Column:
    """Of the column, or of an `item` of the field's type."""
    column, family, dtype = col(field.name) if item is None else item, kind(field), field.dataType
    if family == "float":
        return F.when(F.abs(column) < 2.0**63, column.cast("long")).cast("string")  # NaN is above every number
    if isinstance(dtype, T.DecimalType):
        return column.cast("decimal(38, 0)").cast("string")
    if family == "time":
        return iso_text(time_columns.micros(field))
    if getattr(dtype, "collation", "UTF8_BINARY") != "UTF8_BINARY":
        return column.cast("binary").cast("string")
    return column.cast("string")


def may_be_inexact(field: T.StructField) -> bool:
    return kind(field) == "float" or getattr(field.dataType, "scale", 0) > 0


def is_inexact(number: Column, dtype: T.DataType) -> Column:
    """A fraction has no text, nor has a float past the whole numbers that it can hold."""
    if isinstance(dtype, T.DecimalType):
        return number != F.floor(number)
    exact = keys.EXACT_FLOAT if isinstance(dtype, T.FloatType) else keys.EXACT_DOUBLE
    return ~F.isnan(number) & ((F.abs(number) >= exact) | (number != F.rint(number)))


def inexact(role: str, schema: T.StructType, names: Iterable[str]) -> list[Fault]:
    fields = filter(may_be_inexact, (schema[name] for name in names))
    return [Fault(role, field.name, is_inexact(col(field.name), field.dataType), keys.NOT_WHOLE) for field in fields]


def unusable(role: str, schema: T.StructType, name: str) -> list[Fault]:
    """The values that cannot say which row, group or fold this is."""
    missing = text(schema[name]).isNull() if kind(schema[name]) == "float" else col(name).isNull()
    return [*inexact(role, schema, [name]), Fault(role, name, missing, refusals.needed_as(role))]


def escaped(part: Column) -> Column:
    for character, escape in keys.ESCAPES:
        part = F.replace(part, F.lit(character), F.lit(escape))
    return F.coalesce(part, F.lit(keys.NULL))


def key(schema: T.StructType, names: Sequence[str]) -> Column:
    return joined([text(schema[name]) for name in names])


def joined(parts: Sequence[Column]) -> Column:
    """A single text stands for itself. Several are escaped and joined, so that no two lists collide."""
    return parts[0] if len(parts) == 1 else F.concat_ws(keys.SEPARATOR, *map(escaped, parts))


def unescaped(part: Column) -> Column:
    restored = F.when(part != keys.NULL, part)  # Spark 3.5.3 fails on `nullif` inside a lambda
    for character, escape in reversed(keys.ESCAPES):
        restored = F.replace(restored, F.lit(escape), F.lit(character))
    return restored


def leading(joined: Column, parts: int) -> Column:
    """The key of the first `parts` columns of a longer key: that of a parent."""
    head = F.substring_index(joined, keys.SEPARATOR, parts)
    return unescaped(head) if parts == 1 else head
