"""A column of lists as levels, with one for each item."""

import pyarrow as pa

from outfold.core.arrays import ArrowColumn, as_array, is_list, kind_of
from outfold.core.errors import OutfoldError
from outfold.guards import refusals
from outfold.local.columns import Coded, Column
from outfold.local.levels import Levels, normalized
from outfold.serving.arrow_items import Pieces
from outfold.serving.matching import naming


def cut(name: str, column: ArrowColumn, split: str) -> Pieces:
    if not is_list(column.type):
        column = Column.of(name, column).values
    elif kind_of(column.type.value_type) in ("time", None):
        raise OutfoldError(refusals.no_items(name, str(column.type)))
    with naming(name):
        return Pieces.of(as_array(column), split)


def as_levels(name: str, pieces: Pieces, normalize: bool) -> Levels:
    def text_of(distinct: pa.Array) -> pa.Array:
        texts = Column.of(name, distinct).text()
        return normalized(texts) if normalize else texts

    coded = pieces.as_items(text_of)
    return Levels.of(Coded(coded.distinct, coded.codes), coded.checked_layout(name))
