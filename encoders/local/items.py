"""A column of lists as levels, with one for each item."""

import numpy as np
import pyarrow as pa

from outfold.core.arrays import is_list, kind_of
from outfold.core.errors import OutfoldError
from outfold.guards import refusals
from outfold.guards.refusals import WrongValue
from outfold.local.columns import Coded, Column
from outfold.local.faults import Faults
from outfold.local.levels import Levels, normalized
from outfold.local.work import blocks, gathered, in_parallel
from outfold.serving.arrow_items import CodedItems, Items, Pieces
from outfold.spec import lists

_ROWS_AT_ONCE = 2**17


def cut(name: str, column: pa.ChunkedArray, split: str) -> Pieces:
    if is_list(column.type):
        if kind_of(column.type.value_type) in ("time", None):
            raise OutfoldError(refusals.no_items(name, str(column.type)))
    else:
        whole = Column.of(name, column)
        faults = Faults()
        faults.note_inexact("feature", whole)
        faults.refuse()
        column = pa.chunked_array([whole.text()])
    try:
        return Pieces.of(column.combine_chunks(), split)
    except OutfoldError as error:
        raise OutfoldError(f"feature {name!r}: {error}") from None


def as_levels(name: str, pieces: Pieces, normalize: bool) -> Levels:
    def text_of(distinct: pa.Array) -> pa.Array:
        texts = Column.of(name, distinct).text()
        return normalized(texts) if normalize else texts

    def code(rows: slice) -> CodedItems:
        return pieces.of_rows(rows).as_items(text_of)

    parts = in_parallel(code, blocks(len(pieces.layout.sizes), _ROWS_AT_ONCE), len(pieces.values))
    sizes = np.concatenate([part.sizes for part in parts])
    _refuse_long_lists(name, pieces, sizes)
    return Levels.of(_coded_alike(parts), Items.of_sizes(sizes))


def _coded_alike(parts: list[CodedItems]) -> Coded:
    """Each part has numbered its own texts."""
    texts = Coded.of(pa.concat_arrays([part.distinct for part in parts]))
    ends = np.cumsum([len(part.distinct) for part in parts])
    new_codes = np.split(texts.codes, ends[:-1])
    codes = np.empty(sum(len(part.codes) for part in parts), np.int32)
    places = np.split(codes, np.cumsum([len(part.codes) for part in parts])[:-1])

    def renumber(at: int) -> None:
        places[at][:] = gathered(new_codes[at], parts[at].codes)

    in_parallel(renumber, range(len(parts)), len(codes))
    return Coded(texts.distinct, codes)


def _refuse_long_lists(name: str, pieces: Pieces, sizes: np.ndarray) -> None:
    too_long = np.flatnonzero(sizes > lists.MOST_ITEMS)
    if len(too_long):
        example = str(pieces.of_rows(slice(too_long[0], too_long[0] + 1)).values[:40].to_pylist())
        refusals.refuse_wrong_values([WrongValue("feature", name, example, len(too_long), lists.TOO_MANY)])
