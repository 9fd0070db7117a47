"""Columns that are lists of levels: arrays, text with a separator, and free text."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from outfold.spec import lists
from outfold.suggesting.samples import plain

_SEPARATORS = ("|", ";", ",")
_FEWEST_SEPARATED = 0.2  # of the rows
_FEWEST_WORDS = 3  # in a row, on average


class Items(NamedTuple):
    """A pair of `row` and `item` for each item of each list."""

    split: str | None  # None for arrays
    row: np.ndarray
    item: np.ndarray  # numbered from 0

    @property
    def distinct(self) -> int:
        return int(self.item.max()) + 1


def of_arrays(arrays: pa.Array) -> Items | None:
    dtype = plain(arrays[:0].flatten()).type
    return _items(None, arrays) if pa.types.is_string(dtype) or pa.types.is_integer(dtype) else None


def of_texts(texts: pa.Array, levels: int, repeating_share: float) -> Items | None:
    """A separator makes lists if it leaves far fewer levels than the whole texts have. Names with commas do not."""
    for separator in _SEPARATORS:
        if (pc.mean(pc.match_substring(texts, separator)).as_py() or 0) >= _FEWEST_SEPARATED:
            items = _split(texts, separator)
            if items and 2 * items.distinct <= levels:
                return items
    if repeating_share > 0.5 or (pc.mean(pc.count_substring(texts, " ")).as_py() or 0) < _FEWEST_WORDS - 1:
        return None
    return _split(texts, "words")


def _split(texts: pa.Array, split: str) -> Items | None:
    pieces = [lists.pieces(text, split) if text else None for text in texts.to_pylist()]
    return _items(split, pa.array(pieces, pa.list_(pa.string())))


def _items(split: str | None, arrays: pa.Array) -> Items | None:
    """None unless most items recur, and no list is longer than a fit allows."""
    encoded = pc.dictionary_encode(plain(arrays.flatten()), null_encoding="encode")
    item = encoded.indices.to_numpy()
    if not len(item) or pc.max(pc.list_value_length(arrays)).as_py() > lists.MOST_ITEMS:
        return None
    if np.mean(np.bincount(item)[item] > 1) < 0.5:
        return None
    return Items(split, pc.list_parent_indices(arrays).to_numpy(), item)
