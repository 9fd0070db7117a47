"""A uniform sample of a table, with the few facts about the whole table that a sample would miss."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from outfold.core import limits
from outfold.core.errors import OutfoldError, listed
from outfold.core.local_frames import LocalFrame
from outfold.core.names import repeated

ROWS_AT_A_TIME = 65_536
MOST_READ = 5_000_000
_MOST_ROWS = 100_000
_MOST_CELLS = 5_000_000
_ID_WORDS = {"id", "uuid", "guid", "key", "index"}


class Sample(NamedTuple):
    table: pa.Table
    rows: int  # how many it was drawn from
    # For each column, from all those rows: every value if it has few, and else one of each odd kind, null too.
    telltales: Mapping[str, pa.Array]
    ids: Collection[str]  # the columns that are named like an id, and are never null or repeated


def words_of(name: str) -> list[str]:
    """`CustomerID` and `customer_id` both have the words `customer` and `id`."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def draw(pieces: Iterable[pa.Table], shapes: Sequence[str] = (), also_id: str | None = None) -> Sample:
    """Reads up to `MOST_READ` rows. Of a text column, the telltales include a value with and without each shape."""
    random, rows = np.random.default_rng(0), 0
    kept: list[pa.Table] = []
    tickets = np.empty(0)
    telltales: dict[str, pa.Array] = {}
    id_parts: dict[str, list[pa.Array]] = {}
    for piece in pieces:
        refuse_repeated_names(piece.column_names)
        for name in piece.column_names:
            column = plain(piece[name])
            telltales[name] = _with_telltales(telltales.get(name), column, shapes)
            if _may_be_id(name, also_id) and not pa.types.is_nested(column.type):
                id_parts.setdefault(name, []).append(column)
        # Each row draws a ticket, and the lowest tickets stay.
        rows += len(piece)
        tickets = np.concatenate([tickets, random.random(len(piece))])
        staying = np.sort(np.argsort(tickets)[: _size(piece.num_columns)])
        kept, tickets = [pa.concat_tables([*kept, piece]).take(staying)], tickets[staying]
        if rows >= MOST_READ:
            break
    if not rows:
        raise OutfoldError("the input has no rows. Check its location and any filter.")
    ids = [name for name, parts in id_parts.items() if pc.count_distinct(pa.chunked_array(parts)).as_py() == rows]
    return Sample(kept[0], rows, telltales, ids)


def draw_from_frame(frame: Any, target: str, also_id: str | None = None) -> Sample:
    local = LocalFrame.of(frame)
    if local is not None:
        return draw(_pieces(local), also_id=also_id)
    if not type(frame).__module__.startswith("pyspark"):
        raise OutfoldError(f"the rows are a {type(frame).__name__}. Pass a pandas, Polars, Arrow or Spark frame.")
    return _draw_from_spark(frame, target, also_id)


def plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """In one piece, with no dictionary, and with text of one type."""
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_dictionary(array.type):
        return plain(array.dictionary).take(array.indices)
    if isinstance(array, pa.ExtensionArray):
        return plain(array.storage)
    if str(array.type) in ("large_string", "string_view", "null"):
        return array.cast(pa.string())
    return array.cast(pa.float32()) if pa.types.is_float16(array.type) else array


def refuse_repeated_names(names: Sequence[str]) -> None:
    twice = repeated(name.lower() for name in names)
    if twice:
        raise OutfoldError(f"the input has more than one column called {listed(twice)}. Rename or drop one.")


def _size(columns: int) -> int:
    return min(_MOST_ROWS, _MOST_CELLS // max(columns, 1))


def _may_be_id(name: str, also_id: str | None) -> bool:
    return name.lower() == (also_id or "").lower() or not _ID_WORDS.isdisjoint(words_of(name))


def _pieces(frame: LocalFrame) -> Iterator[pa.Table]:
    if len(frame) > MOST_READ:
        frame = frame.taken(np.sort(np.random.default_rng(0).choice(len(frame), MOST_READ, replace=False)))
    columns = {}
    for name in frame.names:
        column = frame.column(name)
        columns[name] = column if pa.types.is_integer(getattr(column.type, "value_type", pa.null())) else plain(column)
    table = pa.table(columns)
    for start in range(0, len(table), 4 * ROWS_AT_A_TIME):
        yield table.slice(start, 4 * ROWS_AT_A_TIME)


def _with_telltales(so_far: pa.Array | None, column: pa.Array, shapes: Sequence[str]) -> pa.Array:
    if pa.types.is_nested(column.type):
        return column[:0]
    distinct = pc.unique(column if so_far is None else pa.concat_arrays([so_far, column]))
    marks = [pc.is_null(distinct, nan_is_null=True)]
    if pa.types.is_floating(distinct.type):
        marks.append(pc.and_(pc.not_equal(distinct, pc.floor(distinct)), pc.is_finite(distinct)))
    if pa.types.is_string(distinct.type):
        marks += [pc.match_substring_regex(distinct, shape) for shape in shapes]
    positions = set(range(min(len(distinct), limits.CLASSES + 2)))
    for mark in marks:
        positions |= {pc.index(mark, True).as_py(), pc.index(mark, False).as_py()}
    return distinct.take(pa.array(sorted(positions - {-1}), pa.int64()))


def _draw_from_spark(df: Any, target: str, also_id: str | None) -> Sample:
    from pyspark.sql import functions as F

    from outfold.spark.engine.columns import col
    from outfold.spark.engine.differences import collect_arrow

    refuse_repeated_names(df.columns)
    rows, size = df.count(), _size(len(df.columns))
    sample = draw(
        [collect_arrow(df.sample(fraction=min(1.0, size / max(rows, 1)), seed=0).limit(2 * size))], (), also_id
    )
    telltales = dict(sample.telltales)
    if target in telltales:  # a rare label must not be missed
        labels = collect_arrow(df.select(col(target)).distinct().limit(limits.CLASSES + 2))
        telltales[target] = _with_telltales(telltales[target], plain(labels[0]), ())
    ids = [name for name in sample.ids if df.agg(F.count_distinct(col(name))).collect()[0][0] == rows]
    return Sample(sample.table, rows, telltales, ids)
