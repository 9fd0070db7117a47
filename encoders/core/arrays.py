"""A local column as an Arrow array that has lost none of its values. The fit and `Lookup` both read columns so."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from outfold.core import bins, keys
from outfold.core.errors import OutfoldError

ArrowColumn: TypeAlias = pa.Array | pa.ChunkedArray
AnyColumn: TypeAlias = pd.Series | ArrowColumn

LIST_TYPES = (list, tuple, set, frozenset, np.ndarray)

_NO_ARROW_TYPE = (pa.ArrowException, OverflowError, TypeError, ValueError)
_WRITTEN_AS_TEXT = ("arrow.uuid", "pandas.interval", "pandas.period")
_KINDS = {
    "text": (pa.types.is_string, pa.types.is_large_string),
    "whole": (pa.types.is_integer, pa.types.is_decimal),
    "float": (pa.types.is_floating,),
    "boolean": (pa.types.is_boolean,),
    "date": (pa.types.is_date,),
    "time": (pa.types.is_timestamp,),
}
_STAND_INS = {
    "null": pa.string(),
    "string_view": pa.large_string(),
    "halffloat": pa.float32(),
    "date64[ms]": pa.date32(),
}


def as_array(column: AnyColumn) -> pa.Array:
    """UUIDs, intervals, periods and values that no one Arrow type holds come as their text."""
    array = _of_series(column) if isinstance(column, pd.Series) else column
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if not is_written_as_text(array.type):
        return array
    if pa.types.is_dictionary(array.type):  # decoded first, a null interval of whole numbers would gain ends in pandas
        return as_array(array.dictionary).take(array.indices)
    codes, distinct = pd.factorize(array.to_pandas())
    return _as_text(distinct).take(pa.array(codes, mask=codes < 0))


def as_table(columns: Mapping[str, np.ndarray]) -> pa.Table:
    """NaN is null."""
    return pa.table({name: _with_nulls(values) for name, values in columns.items()})


def _with_nulls(values: np.ndarray) -> pa.Array:
    """Arrow's own `from_pandas` takes ten times as long to find the NaNs."""
    if values.dtype.kind != "f":
        return pa.array(values)
    validity = np.packbits(~np.isnan(values), bitorder="little")
    buffers = [pa.py_buffer(validity), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def kind_of(dtype: pa.DataType) -> str | None:
    """The family of types whose values are turned into text alike, or None if they have no text."""
    dtype = _without_dictionary(dtype)
    dtype = _STAND_INS.get(str(dtype), dtype)
    for kind, tests in _KINDS.items():
        if any(is_of_kind(dtype) for is_of_kind in tests):
            return kind
    return None


def plain(values: ArrowColumn) -> ArrowColumn:
    """With no dictionary and in one of a few types. Times are in microseconds and UTC."""
    dtype = values.type
    if pa.types.is_dictionary(dtype):
        if isinstance(values, pa.Array):
            return plain(values.dictionary).take(values.indices)
        return pa.chunked_array([*map(plain, values.chunks or [pa.array([], dtype.value_type)])])
    if not pa.types.is_timestamp(dtype):
        return values.cast(_STAND_INS[str(dtype)]) if str(dtype) in _STAND_INS else values
    if dtype.unit == "ns":
        values = pc.floor_temporal(values.cast(pa.timestamp("ns")), unit="microsecond")
    return values.cast(pa.timestamp("us", "UTC"))


def doubles(values: ArrowColumn) -> ArrowColumn:
    if pa.types.is_decimal(values.type):  # Arrow's own cast may miss the nearest double
        values = values.cast(pa.string())
    return values.cast(pa.float64(), safe=False)


def numbers(values: ArrowColumn, as_printed: bool = False) -> np.ndarray:
    """Of plain values, with NaN for null and for text that is no number. `true` is 1.

    For bins they are read `as_printed`: a short float counts as it prints, and the text `true` is a word.
    """
    if kind_of(values.type) != "text" and not (as_printed and values.type == pa.float32()):
        return np.asarray(doubles(values))
    coded = pc.dictionary_encode(as_array(values), null_encoding="encode")
    texts = coded.dictionary.cast(pa.string())
    is_number = pc.match_substring_regex(texts, bins.NUMBER, ignore_case=True)
    parsed = doubles(pc.if_else(is_number, pc.utf8_ltrim(pc.utf8_trim_whitespace(texts), "+"), None))
    if not as_printed:
        truths = pc.index_in(pc.utf8_lower(texts), pa.array(["false", "true"]))
        parsed = pc.coalesce(parsed, doubles(truths))
    return np.asarray(parsed.take(coded.indices))


def is_list(dtype: pa.DataType) -> bool:
    """By name, because pyarrow 14 has no list views."""
    return str(dtype).startswith(("list", "large_list", "fixed_size_list"))


def joined_lists(column: pa.Array) -> pa.Array:
    """One text for each list, by which it is hashed. Null elements are left out."""
    elements = as_whole(plain(pc.list_flatten(column))).cast(pa.string())
    row_of_element = np.repeat(np.arange(len(column)), pc.list_value_length(column).fill_null(0))
    offsets = np.searchsorted(row_of_element[elements.is_valid()], np.arange(len(column) + 1))
    joined = pc.binary_join(pa.ListArray.from_arrays(offsets, elements.drop_null()), "\x1f")
    return pc.if_else(column.is_valid(), joined, None)


def as_whole(values: ArrowColumn) -> ArrowColumn:
    """Floats become whole numbers, so that NaN is null and -0.0 is 0. The checks refuse those that lose by it."""
    if not pa.types.is_floating(values.type):
        return values
    return pc.if_else(pc.less(pc.abs(values), 2.0**63), values, None).cast(pa.int64(), safe=False)


def is_written_as_text(dtype: pa.DataType) -> bool:
    return getattr(_without_dictionary(dtype), "extension_name", None) in _WRITTEN_AS_TEXT


def _without_dictionary(dtype: pa.DataType) -> pa.DataType:
    return dtype.value_type if pa.types.is_dictionary(dtype) else dtype


def _of_series(column: pd.Series) -> ArrowColumn:
    if isinstance(column.dtype, pd.SparseDtype):
        return _of_series(column.sparse.to_dense())
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.categories.dtype == object:
        used = column.cat.remove_unused_categories()
        codes = used.cat.codes.to_numpy()
        return as_array(pd.Series(used.cat.categories, dtype=object)).take(pa.array(codes, mask=codes < 0))
    if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
        return _of_objects(column.to_numpy())
    try:
        return pa.array(column, from_pandas=True)
    except _NO_ARROW_TYPE:
        raise OutfoldError(f"a {column.dtype} has no text. Cast it to a string.") from None


def _of_objects(values: np.ndarray) -> pa.Array:
    """Arrow takes a column's type from its first values, and bends the others to it: a time after a date loses its
    hours, and a 5 becomes a day in 1970. So where the types differ, its array counts only if it gives them all back.
    """
    values = values.copy()
    values[pd.isna(values)] = None
    types = {*map(type, values)} - {type(None)}
    with suppress(*_NO_ARROW_TYPE):
        if types == {list}:  # which need not be copied
            return pa.array(values, from_pandas=True)
        if types and types <= set(LIST_TYPES):
            return pa.array([None if value is None else [*value] for value in values], from_pandas=True)
        if len(types) <= 1 and np.datetime64 not in types:
            return pa.array(values)
        scalars = [*map(_without_numpy, values)]
        array = pa.array(scalars)
        if array.to_pylist() == scalars:
            return array
    if types <= set(LIST_TYPES):  # whose items are of several types
        return pa.array([None if items is None else [*map(keys.text, items)] for items in values])
    return _as_text(values)


def _without_numpy(value: Any) -> Any:
    if isinstance(value, np.datetime64):
        return keys.plain_time(value)
    if isinstance(value, np.floating):
        return bins.number(value)
    return value.item() if isinstance(value, np.generic) else value


def _as_text(values: Iterable[Any]) -> pa.Array:
    return pa.array(map(keys.text, values), pa.string())
