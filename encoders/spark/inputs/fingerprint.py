"""A short text that tells one set of rows from another, whatever their order."""

from collections.abc import Mapping, Sequence
from typing import Any

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.guards.local_fingerprint import PIECE_BITS, Outline
from outfold.spark.engine.columns import col
from outfold.spark.inputs import key_columns, list_columns, time_columns
from outfold.spark.inputs.target import number
from outfold.spec import Spec
from outfold.spec.plan import Plan
from outfold.spec.sources import Source


def of_rows(schema: T.StructType, spec: Spec, source: Source) -> Column:
    """An aggregate over the rows."""
    return _summed(row_hash(schema, spec, source))


def id_hash(schema: T.StructType, spec: Spec) -> Column:
    """64 bits from the text of a row's id."""
    return F.xxhash64(key_columns.key(schema, spec.id))


def row_hash(schema: T.StructType, spec: Spec, source: Source) -> Column:
    """With an id, the id and the label tell a row; without one, it takes every plain column."""
    plain = sorted(field.name for field in schema if isinstance(field.dataType, T.AtomicType))
    arrays = [name for name in Plan.of(spec).lists if name in schema.names and list_columns.is_array(schema[name])]
    others = source.label_columns if spec.id else sorted([*plain, *arrays])
    id_texts = [key_columns.text(schema[name]) for name in spec.id]
    other_values = [_widened(schema[name]) for name in others]
    return of_values([*id_texts, *other_values])


def outline_sums(schema: T.StructType, plan: Plan, source: Source, prefix: str) -> dict[str, Column]:
    """What each row adds to one target's outline, under names that start with `prefix`."""
    keys = plan.spec.id or plan.level_columns
    hashes = [_value_hash(schema[name]) for name in keys]
    if source.target:
        hashes.append(_label_hash(schema[source.target]))
    core = F.xxhash64(*hashes)
    summed = pieces(core)
    for name in _outlined_others(schema, plan, source):
        summed.append(pieces(F.xxhash64(core, _value_hash(schema[name])))[0])
    return {f"{prefix}_{at}": piece for at, piece in enumerate(summed)}


def outline_of(
    sums: Mapping[str, Any], rows: int, schema: T.StructType, plan: Plan, source: Source, prefix: str
) -> Outline:
    """From the totals of `outline_sums`."""
    names = _outlined_others(schema, plan, source)
    low, high, *others = (f"{sums[f'{prefix}_{at}'] or 0:X}" for at in range(2 + len(names)))
    return Outline(f"{rows}-{low}-{high}", dict(zip(names, others, strict=True)))


def needs_outline(plan: Plan, source: Source) -> bool:
    """Otherwise a target's fingerprint is of the id and the target alone, and so says all that an outline would."""
    return not plan.spec.id or bool(source.label_time)


def _outlined_others(schema: T.StructType, plan: Plan, source: Source) -> list[str]:
    plain = {field.name for field in schema if key_columns.has_text(field)}
    return [] if plan.spec.id else sorted(plain - {*plan.level_columns, str(source.target)})


def _value_hash(field: T.StructField) -> Column:
    if list_columns.is_array(field):
        return F.xxhash64(list_columns.as_text(field))
    is_float = key_columns.kind(field) == "float"
    return F.xxhash64(number(field) + 0.0 if is_float else _widened(field))


def _label_hash(field: T.StructField) -> Column:
    """A label hashes alike as a number and as that number's text."""
    if key_columns.kind(field) != "text":
        return _value_hash(field)
    return F.when(number(field).isNull(), _value_hash(field)).otherwise(F.xxhash64(number(field) + 0.0))


def of_columns(schema: T.StructType, names: Sequence[str]) -> Column:
    """An aggregate over these columns, which a local frame of the same values shares."""
    return _summed(hash_of(schema, names))


def hash_of(schema: T.StructType, names: Sequence[str]) -> Column:
    return of_values([_widened(schema[name]) for name in names])


def of_everything(schema: T.StructType) -> Column:
    """An aggregate that any changed value changes."""
    plain = (T.NumericType, T.StringType, T.BooleanType, T.BinaryType, *time_columns.TYPES)
    values = [
        col(field.name) if isinstance(field.dataType, plain) else col(field.name).cast("string") for field in schema
    ]
    return _summed(of_values(values))


def of_values(values: list[Column]) -> Column:
    # xxhash64 skips a null, so each value is followed by whether it is one.
    return F.xxhash64(*(part for value in values for part in (value, value.isNull())))


def pieces(hashed: Column) -> list[Column]:
    """What a row adds. A sum, unlike xor, keeps repeated rows, and pieces of 22 bits cannot overflow it."""
    return [F.shiftright(hashed, bits).bitwiseAND(2**PIECE_BITS - 1) for bits in (0, PIECE_BITS)]


def written(count: Column, summed_pieces: list[Column]) -> Column:
    return F.concat_ws("-", count, *map(F.hex, summed_pieces))


def _summed(hashed: Column) -> Column:
    return written(F.count("*"), [F.sum(piece) for piece in pieces(hashed)])


def _widened(field: T.StructField) -> Column:
    """The same value hashes alike as an int, a long, a double or a boolean."""
    column = col(field.name)
    if list_columns.is_array(field):
        return list_columns.as_text(field)
    if isinstance(field.dataType, T.NumericType | T.BooleanType):
        return column.cast("double")
    return column if isinstance(field.dataType, (T.StringType, *time_columns.TYPES)) else column.cast("string")
