"""An Arrow column of times as microseconds since 1970, by the rules of `instants.micros`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from outfold.core import instants
from outfold.core.arrays import as_array, doubles, kind_of, plain


def micros(column: pa.Array | pa.ChunkedArray, unit: int | None = None) -> pa.Array:
    """Null where a value is null or no time. A number is a time only in a `unit`, of so many microseconds."""
    values, kind = as_array(plain(column)), kind_of(column.type)
    if kind in ("date", "time"):
        return values.cast(pa.timestamp("us")).cast(pa.int64())
    if kind == "text":
        texts = pc.dictionary_encode(values)
        return _of_texts(texts.dictionary, unit).take(texts.indices)
    if unit and kind in ("whole", "float"):
        return _of_numbers(values, unit)
    return pa.nulls(len(values), pa.int64())


def _of_numbers(numbers: pa.Array, unit: int) -> pa.Array:
    scaled = pc.multiply(doubles(numbers), float(unit))
    in_range = pc.if_else(pc.less(pc.abs(scaled), float(instants.LATEST)), scaled, None)
    return pc.round(in_range).cast(pa.int64())


def _of_texts(texts: pa.Array, unit: int | None) -> pa.Array:
    if not unit:
        return _of_iso(texts)
    is_number = pc.match_substring_regex(texts, instants.NUMBER)
    return pc.coalesce(_of_iso(texts), _of_numbers(pc.if_else(is_number, texts, None), unit))


def _of_iso(texts: pa.Array) -> pa.Array:
    """Arrow's own cast takes fewer forms, and fails whole on one bad value."""
    parts = pc.extract_regex(texts, instants.ISO)

    def part(name: str) -> pa.Array:
        return pc.struct_field(parts, name).fill_null("")

    def number(name: str) -> np.ndarray:
        return pc.utf8_lpad(part(name), 1, "0").cast(pa.int64()).to_numpy()

    first_of_month = ((number("year") - 1970) * 12 + number("month") - 1).astype("datetime64[M]")
    date = first_of_month.astype("datetime64[D]") + (number("day") - 1).astype("timedelta64[D]")
    # Day 0, which text of another form has too, and 30 February both fall in another month.
    is_sound = date.astype("datetime64[M]") == first_of_month

    zone = number("zone_hour") * 60 + number("zone_minute")
    is_west = np.asarray(pc.equal(part("sign"), "-"))
    minutes = (date.astype(np.int64) * 24 + number("hour")) * 60 + number("minute") + np.where(is_west, zone, -zone)
    fraction = pc.utf8_rpad(part("fraction"), 6, "0").cast(pa.int64()).to_numpy()
    return pa.array((minutes * 60 + number("second")) * 1_000_000 + fraction, mask=~is_sound)
