"""The items of a whole column of lists, by the rules of `spec/lists.py`. The fit in process and `Lookup` share this."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from outfold.core.arrays import AnyColumn, as_array, is_list
from outfold.core.errors import OutfoldError
from outfold.inputs.refusals import NOT_A_LIST
from outfold.serving import arrow_keys
from outfold.serving.matching import Matcher
from outfold.spec import lists
from outfold.spec.lists import Pool

_WORD_BREAK = "[" + "".join(rf"\x{ord(character):02x}" for character in lists.WORD_BREAKS) + "]+"


class Items(NamedTuple):
    """Which items belong to which row. They stand row by row, and every row has at least one."""

    row: np.ndarray  # of each item
    starts: np.ndarray  # each row's first item, and last the number of items

    @classmethod
    def of_sizes(cls, sizes: np.ndarray) -> "Items":
        return cls(np.repeat(np.arange(len(sizes)), sizes), np.concatenate([[0], np.cumsum(sizes)]))

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    def of_rows(self, rows: np.ndarray) -> np.ndarray:
        """The items of these rows, in their order."""
        sizes = self.sizes.take(rows)
        ends = np.cumsum(sizes)
        return (np.repeat(self.starts.take(rows) - (ends - sizes), sizes) + np.arange(ends[-1])).astype(np.int32)

    def pooled(self, values: np.ndarray, pool: Pool) -> np.ndarray:
        """One value for each row, from one for each item. NaN is passed over, unless the row has nothing else."""
        firsts = self.starts[:-1]
        if not len(firsts):
            return values
        if pool in ("min", "max"):
            return (np.fmin if pool == "min" else np.fmax).reduceat(values, firsts)
        is_null = np.isnan(values)
        if is_null.any():
            sums = np.add.reduceat(np.where(is_null, 0.0, values), firsts)
            counts = np.add.reduceat(~is_null, firsts, dtype=np.int64)
            sums[counts == 0] = np.nan
        else:
            sums, counts = np.add.reduceat(values, firsts), self.sizes
        return sums if pool == "sum" else sums / counts


class CodedItems(NamedTuple):
    sizes: np.ndarray  # of each row's list
    distinct: pa.Array  # the items' texts
    codes: np.ndarray  # each item's index among those


class Pieces(NamedTuple):
    """The elements of a column's lists, or what its texts are cut into."""

    values: pa.Array
    row: np.ndarray  # of each piece
    rows: int

    @classmethod
    def of(cls, column: pa.Array, split: str) -> "Pieces":
        if not is_list(column.type):
            column = _cut(arrow_keys.plain_text(column), split)
        sizes = pc.list_value_length(column).fill_null(0).to_numpy()
        values = pc.list_flatten(column)
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        return cls(values, np.repeat(np.arange(len(column), dtype=np.int32), sizes), len(column))

    def of_rows(self, rows: slice) -> "Pieces":
        first, last = self.row.searchsorted(np.array([rows.start, rows.stop], self.row.dtype))
        return Pieces(self.values[first:last], self.row[first:last] - rows.start, rows.stop - rows.start)

    def as_items(self, text_of: Callable[[pa.Array], pa.Array]) -> "CodedItems":
        """`text_of` gets distinct pieces."""
        pieces = pc.dictionary_encode(self.values, null_encoding="encode")
        texts = pc.dictionary_encode(_unless_empty(text_of(_unless_empty(pieces.dictionary))))
        null = len(texts.dictionary)
        codes = texts.indices.fill_null(null).to_numpy().take(pieces.indices.to_numpy())

        row, is_item = self.row, codes != null
        if not is_item.all():
            row, codes = row[is_item], codes[is_item]
        has_items = np.zeros(self.rows, bool)
        has_items[row] = True
        without_items = np.flatnonzero(~has_items)

        # Sorted as one long, a row's items stand together, and one that it repeats stands beside itself.
        pairs = np.empty((len(row) + len(without_items), 2), "<i4")
        pairs[: len(row), 0], pairs[: len(row), 1] = codes, row
        pairs[len(row) :, 0], pairs[len(row) :, 1] = null, without_items
        keys = pairs.view("<i8").ravel()
        keys.sort()
        is_first = np.ones(len(keys), bool)
        is_first[1:] = keys[1:] != keys[:-1]
        codes, row = keys[is_first].view("<i4").reshape(-1, 2).T

        distinct = pa.concat_arrays([texts.dictionary, pa.nulls(min(len(without_items), 1), texts.dictionary.type)])
        return CodedItems(np.bincount(row, minlength=self.rows), distinct, codes.astype(np.int32))


def stored_items(column: AnyColumn, split: str, matcher: Matcher) -> tuple[Items, pa.Array]:
    """The items of a column that is to be served, with each one's text as the fit stored it."""
    try:
        pieces = Pieces.of(as_array(column), split)
    except OutfoldError as error:
        raise matcher.refusal(error) from None
    sizes, distinct, codes = pieces.as_items(lambda values: arrow_keys.stored_text(values, matcher))
    items, texts = Items.of_sizes(sizes), distinct.take(codes)
    too_long = np.flatnonzero(sizes > lists.MOST_ITEMS)
    if len(too_long):
        raise matcher.refusal(f"a list holds {texts[items.starts[too_long[0]]].as_py()!r}, {lists.TOO_MANY}.")
    return items, texts


def _cut(texts: pa.Array, split: str) -> pa.Array:
    if split == lists.ARRAY and texts.null_count < len(texts):
        raise OutfoldError(f"a value is {texts.drop_null()[0].as_py()!r}, {NOT_A_LIST}.")
    if split == lists.WORDS:
        return pc.split_pattern(pc.replace_substring_regex(texts, _WORD_BREAK, " "), " ")
    cut = pc.split_pattern(texts, split)
    return pa.ListArray.from_arrays(cut.offsets, pc.utf8_trim(cut.values, " "))


def _unless_empty(values: pa.Array) -> pa.Array:
    if values.type not in (pa.string(), pa.large_string()):
        return values
    return pc.if_else(pc.equal(values, ""), None, values)
