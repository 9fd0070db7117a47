"""The items of a whole column of lists, by the rules of `spec/lists.py`. The fit in process and `Lookup` share this."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from outfold.core.arrays import AnyColumn, as_array, is_list, plain
from outfold.core.errors import OutfoldError
from outfold.core.sort_keys import high, low, sorted_with_index
from outfold.guards.refusals import NOT_A_LIST
from outfold.serving import arrow_keys
from outfold.serving.matching import Matcher
from outfold.spec import lists
from outfold.spec.lists import Pool

_WORD_BREAK = "[" + "".join(rf"\x{ord(character):02x}" for character in lists.WORD_BREAKS) + "]+"
_SHORT = 40  # up to so many pieces, comparing each with all before it in its row is faster than a sort


@dataclass(frozen=True, eq=False)
class Items:
    """Which items belong to which row. They stand row by row."""

    starts: np.ndarray  # each row's first item, and last the number of items

    @classmethod
    def of_sizes(cls, sizes: np.ndarray) -> "Items":
        return cls(np.concatenate([[0], np.cumsum(sizes)]))

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    @cached_property
    def row(self) -> np.ndarray:
        """Of each item."""
        return self.spread(np.arange(len(self.sizes), dtype=np.int32))

    def spread(self, of_row: np.ndarray) -> np.ndarray:
        """For each item, what its row has."""
        return np.repeat(of_row, self.sizes)

    def span(self, rows: slice) -> slice:
        """The items of a stretch of rows."""
        return slice(int(self.starts[rows.start]), int(self.starts[rows.stop]))

    def within(self, rows: slice) -> "Items":
        """Those of a stretch of rows, as if there were no others."""
        return Items(self.starts[rows.start : rows.stop + 1] - self.starts[rows.start])

    def of_rows(self, rows: np.ndarray) -> np.ndarray:
        """The items of these rows, in their order."""
        chosen = Items.of_sizes(self.sizes.take(rows))
        items = chosen.spread((self.starts.take(rows) - chosen.starts[:-1]).astype(np.int32))
        items += np.arange(len(items), dtype=np.int32)
        return items

    def pooled(self, values: np.ndarray, pool: Pool) -> np.ndarray:
        """One value for each row, which has at least one item. NaN is passed over, unless the row has nothing else."""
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
    layout: Items  # in which a row may have none

    @classmethod
    def of(cls, column: pa.Array, split: str) -> "Pieces":
        if not is_list(column.type):
            column = _cut(arrow_keys.plain_text(column), split)
        sizes = pc.list_value_length(column).fill_null(0).to_numpy()
        return cls(plain(pc.list_flatten(column)), Items.of_sizes(sizes))

    def of_rows(self, rows: slice) -> "Pieces":
        return Pieces(self.values[self.layout.span(rows)], self.layout.within(rows))

    def as_items(self, text_of: Callable[[pa.Array], pa.Array]) -> "CodedItems":
        """In the order of each row's list. `text_of` gets distinct pieces."""
        pieces = pc.dictionary_encode(self.values, null_encoding="encode")
        texts = pc.dictionary_encode(_unless_empty(text_of(_unless_empty(pieces.dictionary))))
        null = len(texts.dictionary)
        codes = texts.indices.fill_null(null).take(pieces.indices).to_numpy()

        layout = self.layout
        is_dropped = (codes == null) | _repeats(codes, layout)
        dropped = np.bincount(layout.row.take(np.flatnonzero(is_dropped)), minlength=len(layout.sizes))
        sizes = layout.sizes - dropped
        codes = codes[~is_dropped]

        is_empty = sizes == 0
        if not is_empty.any():
            return CodedItems(sizes, texts.dictionary, codes)
        with_null = pa.concat_arrays([texts.dictionary, pa.nulls(1, texts.dictionary.type)])
        places_of_empty = np.cumsum(sizes)[is_empty]
        return CodedItems(sizes + is_empty, with_null, np.insert(codes, places_of_empty, null))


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


def _repeats(codes: np.ndarray, layout: Items) -> np.ndarray:
    """Whether each piece's row has had its code before."""
    longest = layout.sizes.max(initial=0)
    is_repeat = np.zeros(len(codes), bool)
    if longest <= _SHORT:
        for back in range(1, longest):
            is_repeat[back:] |= _repeats_earlier(codes, layout.row, back)
        return is_repeat

    # By code and then by position, a repeat stands right after what it repeats.
    by_code = sorted_with_index(codes)
    pieces = low(by_code)
    follows_its_like = _repeats_earlier(high(by_code), layout.row.take(pieces), back=1)
    repeats = pieces[1:][follows_its_like]
    is_repeat[repeats] = True
    return is_repeat


def _repeats_earlier(codes: np.ndarray, rows: np.ndarray, back: int) -> np.ndarray:
    """For each piece after the first `back`, whether it repeats the one so many places before it."""
    has_same_code = codes[back:] == codes[:-back]
    is_in_same_row = rows[back:] == rows[:-back]
    return has_same_code & is_in_same_row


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
