"""A 64-bit hash for each row of a local frame. Pickled scikit-learn encoders hold these, so they must not change.

A value hashes alike in every kind of frame, and as a number of any type, because a copy may have become an array.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.util import hash_array

from outfold.core import keys
from outfold.core.arrays import is_list, joined_lists, kind_of
from outfold.core.errors import OutfoldError
from outfold.core.local_frames import LocalFrame

_ODD = np.uint64(0x9E3779B97F4A7C15)
_STRETCH = 32  # rows, a power of two


def combined(hashes: Sequence[np.ndarray]) -> np.ndarray:
    result = hashes[0]
    for each in hashes[1:]:
        result = (result ^ (result >> np.uint64(29))) * _ODD + each
    return result


def can_hash(frame: LocalFrame, name: str) -> bool:
    try:
        _of_values(frame.column(name)[:1])
    except (OutfoldError, pa.ArrowException):
        return False
    return True


def of_columns(frame: LocalFrame, names: Sequence[str]) -> np.ndarray:
    """A column that has no plain values, such as one of dicts, counts for nothing."""
    hashes = [np.zeros(len(frame), np.uint64)]
    for name in names:
        try:
            hashes.append(_of_values(frame.column(name)))
        except (OutfoldError, pa.ArrowException):
            continue
    return combined(hashes)


def of_index(index: pd.Index | None) -> np.ndarray | None:
    """None if there is no index, or if it only numbers the rows from 0."""
    if index is None or index.equals(pd.RangeIndex(len(index))):
        return None
    levels = pd.DataFrame({at: index.get_level_values(at) for at in range(index.nlevels)})
    frame = LocalFrame.of(levels)
    assert frame is not None
    return of_columns(frame, frame.names)


def of_positions(count: int, first: int = 0) -> np.ndarray:
    return _of_values(pa.array(np.arange(first, first + count)))


def of_stretches(rows: np.ndarray) -> np.ndarray:
    """A hash of each stretch of neighbouring rows, by its first row. The last few rows start none."""
    stretches, length = rows, 1
    while length < _STRETCH and len(stretches) > length:
        stretches = combined([hash_array(stretches[:-length]), stretches[length:]])
        length *= 2
    return stretches


def find_runs(run: np.ndarray, rows: np.ndarray) -> list[int]:
    """Where the whole `run` starts among the `rows`, each time that it does."""
    wanted, within = run.tobytes(), rows.tobytes()
    starts = []
    at = within.find(wanted)
    while at >= 0:
        starts.append(at // rows.itemsize)
        at = within.find(wanted, at + len(wanted))
    return starts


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
