"""An Arrow column of times as microseconds since 1970, by the rules of `instants.micros`."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from outfold.core import instants
from outfold.core.arrays import ArrowColumn, as_array, doubles, kind_of, plain


def micros(column: ArrowColumn, unit: int | None = None) -> pa.Array:
    """Null where a value is null or no time. A number is a time only in a `unit`, of so many microseconds."""
    values, kind = as_array(plain(column)), kind_of(column.type)
    if kind in ("date", "time"):
        return values.cast(pa.timestamp("us")).cast(pa.int64())
    if kind == "text":
        return _of_texts(values, unit)
    if not unit or kind not in ("whole", "float"):
        return pa.nulls(len(values), pa.int64())
    scaled = pc.multiply(doubles(values), float(unit))
    in_range = pc.if_else(pc.less(pc.abs(scaled), float(instants.LATEST)), scaled, None)
    return pc.round(in_range).cast(pa.int64())


def _of_texts(texts: pa.Array, unit: int | None) -> pa.Array:
    """Arrow's own cast is many times as fast. It takes the usual forms, if all the texts have a zone or none has."""
    if pc.all(pc.match_substring_regex(texts, instants.ISO)).as_py():
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                texts[:1].cast(pa.timestamp("us", zone))  # since a cast that fails is slow, and goes on to the end
                return texts.cast(pa.timestamp("us", zone)).cast(pa.int64())
    coded = pc.dictionary_encode(texts)
    parsed = [instants.parse(text, unit) for text in coded.dictionary.to_pylist()]
    return pa.array(parsed, pa.int64()).take(coded.indices)
