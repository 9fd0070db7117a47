"""The items of a whole column of lists, by the rules of `spec/lists.py`. The fit in process and `Lookup` share this."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from outfold.core.arrays import AnyColumn, as_array, is_list, plain
from outfold.core.errors import OutfoldError
from outfold.guards.refusals import NOT_A_LIST, WrongValue
from outfold.serving import arrow_keys
from outfold.serving.matching import Matcher, naming
from outfold.spec import lists
from outfold.spec.lists import Pool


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

    def of_rows(self, rows: np.ndarray) -> np.ndarray:
        """The items of these rows, in their order."""
        chosen = Items.of_sizes(self.sizes.take(rows))
        items = chosen.spread((self.starts.take(rows) - chosen.starts[:-1]).astype(np.int32))
        items += np.arange(len(items), dtype=np.int32)
        return items

    def pooled(self, values: np.ndarray, pool: Pool | None) -> np.ndarray:
        """One value for each row, which has at least one item. NaN is passed over, unless the row has nothing else."""
        firsts = self.starts[:-1]
        if pool in ("min", "max"):
            return (np.fmin if pool == "min" else np.fmax).reduceat(values, firsts)
        is_null, counts = np.isnan(values), self.sizes
        if is_null.any():
            values, counts = np.where(is_null, 0.0, values), np.add.reduceat(~is_null, firsts)
        sums = np.add.reduceat(values, firsts)
        sums[counts == 0] = np.nan
        return sums if pool == "sum" else sums / counts


class CodedItems(NamedTuple):
    sizes: np.ndarray  # of each row's list
    distinct: pa.Array  # the items' texts
    codes: np.ndarray  # each item's index among those

    def checked_layout(self, column: str) -> Items:
        layout, is_long = Items.of_sizes(self.sizes), self.sizes > lists.MOST_ITEMS
        if is_long.any():
            first_items = self.distinct.take(self.codes[layout.starts[is_long.argmax()] :][:40]).to_pylist()
            raise OutfoldError(str(WrongValue("feature", column, str(first_items), is_long.sum(), lists.TOO_MANY)))
        return layout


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

    def as_items(self, text_of: Callable[[pa.Array], pa.Array]) -> "CodedItems":
        """In the order of each row's list. `text_of` gets distinct pieces."""
        pieces = pc.dictionary_encode(self.values, null_encoding="encode")
        texts = pc.dictionary_encode(_unless_empty(text_of(_unless_empty(pieces.dictionary))))
        null = len(texts.dictionary)
        codes = texts.indices.fill_null(null).take(pieces.indices).to_numpy()

        is_kept = (codes != null) & ~_repeats(codes, self.layout.row)
        sizes = np.bincount(self.layout.row[is_kept], minlength=len(self.layout.sizes))
        distinct, codes, is_empty = texts.dictionary, codes[is_kept], sizes == 0
        if is_empty.any():  # such a row has the null level
            distinct = pa.concat_arrays([distinct, pa.nulls(1, distinct.type)])
            codes = np.insert(codes, np.cumsum(sizes)[is_empty], null)
        return CodedItems(sizes + is_empty, distinct, codes)


def stored_items(column: AnyColumn, split: str, matcher: Matcher) -> tuple[Items, pa.Array]:
    """The items of a column that is to be served, with each one's text as the fit stored it."""
    with naming(matcher.column):
        pieces = Pieces.of(as_array(column), split)
    coded = pieces.as_items(partial(arrow_keys.stored_text, matcher=matcher))
    return coded.checked_layout(matcher.column), coded.distinct.take(coded.codes)


def _repeats(codes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Whether each piece's row has had its code before. The pieces stand by row, so the sort has little to do."""
    pairs = rows.astype(np.int64) << 32 | codes
    order = np.argsort(pairs, kind="stable")
    is_repeat = np.zeros(len(codes), bool)
    is_repeat[order[1:][np.diff(pairs.take(order)) == 0]] = True
    return is_repeat


def _cut(texts: pa.Array, split: str) -> pa.Array:
    if split == lists.ARRAY and texts.null_count < len(texts):
        raise OutfoldError(f"a value is {texts.drop_null()[0].as_py()!r}, {NOT_A_LIST}.")
    if split in lists.BREAKS:
        texts, split = pc.replace_substring_regex(texts, f"[{lists.literally(lists.BREAKS[split])}]+", ","), ","
    cut = pc.split_pattern(texts, split)
    return pa.ListArray.from_arrays(cut.offsets, pc.utf8_trim(cut.values, " "))


def _unless_empty(values: pa.Array) -> pa.Array:
    if values.type not in (pa.string(), pa.large_string()):
        return values
    return pc.if_else(pc.equal(values, ""), None, values)
