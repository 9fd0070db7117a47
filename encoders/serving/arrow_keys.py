"""The text of levels for a whole pandas or Arrow column, by the rules of `core/keys.py` and `matching.py`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from outfold.core import arrays, bins, keys
from outfold.core.arrays import AnyColumn, as_array
from outfold.core.errors import OutfoldError
from outfold.serving import matching
from outfold.serving.matching import Matcher, Rule


def stored_text(column: AnyColumn, matcher: Matcher) -> pa.Array:
    """Each value's text, as the fit stored it."""
    if isinstance(column, pd.Series):  # whose values may be of several types, each with a rule of its own
        if isinstance(column.dtype, pd.CategoricalDtype):
            used = column.cat.remove_unused_categories()
            codes = used.cat.codes.to_numpy()
            return stored_text(pd.Series(used.cat.categories), matcher).take(pa.array(codes, mask=codes < 0))
        if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
            return pa.array(map(matcher.text, column), pa.string())
    with matching.naming(matcher.column):
        array = as_array(column)
        try:
            if matcher.edges is not None:
                return _binned(array, matcher)
            texts = plain_text(array)
        except (pa.ArrowNotImplementedError, pa.ArrowTypeError):
            raise OutfoldError(f"a {array.type} has no text. Cast it to a string.") from None
    rule = matcher.rule(arrays.kind_of(array.type) or "text")
    if rule == matching.UNCHANGED or _spares(rule, texts):
        return texts
    distinct = texts.dictionary_encode()
    rewritten = [matcher.rewritten(text, rule) for text in distinct.dictionary.to_pylist()]
    return pa.array(rewritten, pa.string()).take(distinct.indices)


def _binned(array: pa.Array, matcher: Matcher) -> pa.Array:
    values = arrays.plain(array)
    is_numeric = arrays.kind_of(values.type) in ("text", "whole", "float", "boolean")
    numbers = arrays.numbers(values, as_printed=True) if is_numeric else np.full(len(values), np.nan)
    for value in values.filter(pa.array(np.isnan(numbers))).unique().to_pylist():
        bins.number(value)  # which refuses all but null and NaN
    return pa.array(matcher.bin_labels).take(bin_indices(numbers, matcher.edges or ()))


def bin_indices(numbers: np.ndarray, edges: Sequence[float]) -> pa.Array:
    return pa.array(np.searchsorted(edges, numbers, side="right"), mask=np.isnan(numbers))


def plain_text(array: pa.Array) -> pa.Array:
    """`keys.text` of each value."""
    dtype = array.type
    if pa.types.is_dictionary(dtype):
        return plain_text(array.dictionary).take(array.indices)
    if dtype in (pa.string(), pa.large_string(), pa.null(), pa.bool_()) or pa.types.is_integer(dtype):
        return array.cast(pa.string())
    distinct = pc.dictionary_encode(array)
    values = distinct.dictionary.to_numpy() if pa.types.is_floating(dtype) else distinct.dictionary.to_pylist()
    return pa.array(map(keys.text, values), pa.string()).take(distinct.indices)


def _spares(rule: Rule, texts: pa.Array) -> bool:
    """A quick way to see that a rule changes none of the texts, as with ids that arrive as strings."""
    if rule != Rule(renames=rule.renames, number=rule.number):
        return False
    touched = pc.is_in(texts, pa.array([*rule.renames], pa.string()))
    if rule.number:
        touched = pc.or_(touched, pc.match_substring_regex(texts, r"^([+0]|-0)|\."))
    return not pc.any(touched).as_py()


def key(parts: Sequence[pa.Array]) -> pa.Array:
    return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*map(_escaped, parts), keys.SEPARATOR)


def _escaped(part: pa.Array) -> pa.Array:
    for character, escape in keys.ESCAPES:
        part = pc.replace_substring(part, character, escape)
    return part.fill_null(keys.NULL)
