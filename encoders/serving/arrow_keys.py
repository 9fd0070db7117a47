"""The text of levels for a whole pandas or Arrow column, by the rules of `keys.py`."""

from collections.abc import Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from outfold.core import keys
from outfold.core.errors import OutfoldError


def text(name: str, column: pd.Series | pa.Array | pa.ChunkedArray) -> pa.Array:
    try:
        if isinstance(column, pd.Series):
            if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
                return pa.array(map(keys.text, column), pa.string())
            column = pa.array(column, from_pandas=True)
        return _text(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)
    except OutfoldError as error:
        raise OutfoldError(f"feature {name!r}: {error}") from None
    except pa.ArrowNotImplementedError:
        raise OutfoldError(f"feature {name!r} is of type {column.type}, which has no text. Cast it.") from None


def _text(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _text(column.dictionary).take(column.indices)
    if kind in (pa.string(), pa.large_string(), pa.null(), pa.bool_()) or pa.types.is_integer(kind):
        return column.cast(pa.string())
    distinct = pc.dictionary_encode(column)
    values = distinct.dictionary.to_numpy() if pa.types.is_floating(kind) else distinct.dictionary.to_pylist()
    return pa.array(map(keys.text, values), pa.string()).take(distinct.indices)


def key(parts: Sequence[pa.Array]) -> pa.Array:
    return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*map(_escaped, parts), keys.SEPARATOR)


def _escaped(part: pa.Array) -> pa.Array:
    for character, escape in keys.ESCAPES:
        part = pc.replace_substring(part, character, escape)
    return part.fill_null(keys.NULL)
