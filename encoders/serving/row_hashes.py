"""A 64-bit hash for each row of a local frame. Pickled scikit-learn encoders hold these, so they must not change.

A value hashes alike in every kind of frame, and as a number of any type, because a copy may have become an array.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.util import hash_array

from outfold.core import keys
from outfold.core.arrays import is_list, joined_lists, kind_of
from outfold.core.errors import OutfoldError
from outfold.core.local_frames import LocalFrame

ODD = np.uint64(0x9E3779B97F4A7C15)


def combined(first: np.ndarray, *others: np.ndarray) -> np.ndarray:
    for hashes in others:
        first = (first ^ (first >> np.uint64(29))) * ODD + hashes
    return first


def can_hash(frame: LocalFrame, name: str) -> bool:
    with suppress(OutfoldError, pa.ArrowException):
        return _of_values(frame.column(name)[:1]) is not None
    return False


def of_columns(frame: LocalFrame, names: Sequence[str]) -> np.ndarray:
    """A column that has no plain values, such as one of dicts, counts for nothing."""
    hashes = np.zeros(len(frame), np.uint64)
    for name in names:
        with suppress(OutfoldError, pa.ArrowException):
            hashes = combined(hashes, _of_values(frame.column(name)))
    return hashes


def of_index(index: pd.Index) -> np.ndarray:
    frame = LocalFrame.demand(index.set_names([*range(index.nlevels)]).to_frame(index=False))
    return of_columns(frame, frame.names)


def of_positions(count: int, first: int = 0) -> np.ndarray:
    return hash_array(np.arange(first, first + count, dtype=float))


def _of_values(values: pa.Array) -> np.ndarray:
    """Null and NaN hash to 0."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if is_list(values.type):
        values = joined_lists(values)
    if kind_of(values.type) in ("whole", "float", "boolean"):
        numbers = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        hashes = hash_array(numbers + 0.0)  # -0.0 + 0.0 is 0.0
        is_rounded = np.abs(numbers) >= keys.EXACT_DOUBLE
        if pa.types.is_integer(values.type) and is_rounded.any():
            hashes[is_rounded] = hash_array(values.filter(is_rounded).to_numpy())
        return np.where(np.isnan(numbers), np.uint64(0), hashes)
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    distinct = pc.dictionary_encode(values.cast(pa.large_string()))
    hashes = hash_array(distinct.dictionary.to_numpy(zero_copy_only=False), categorize=False)
    return np.append(hashes, np.uint64(0))[distinct.indices.fill_null(-1).to_numpy()]
