"""Bringing each level's numbers to its rows: by broadcast while the budget lasts, and then by shuffle."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from .columns import named, own
from .workspace import MB, Workspace

_BYTES_PER_LEVEL = 96  # the hash table's slots and a row's fixed part
_SMALL = 16 * MB
_JOINS_PER_STAGE = 5
_ANY_NUMBER_OF_PARTITIONS = 2**31 - 1


class Side(NamedTuple):
    """One set of levels, and the `key` by which a row finds its own among them."""

    label: str
    key: Column
    levels: int
    text_bytes: int
    picks: Mapping[str, Column] = {}  # worked out right after the join, so that no row drags a whole array along


def joined(
    df: DataFrame, source: DataFrame, sides: Sequence[Side], numbers: int, workspace: Workspace, share: float = 1
) -> DataFrame:
    """Every row of `df` once, with `own(column, side)` for each side and each further column of `source`.

    `source` begins with `side`, an index into `sides`, and `level`, and holds so many `numbers` for each level.
    They are null for a row whose level it lacks.
    """
    sizes = [side.text_bytes + side.levels * (_BYTES_PER_LEVEL + 8 * numbers) for side in sides]
    tables = _broadcasts(sizes, workspace.budget * share, workspace.page)
    table_of = {at: table for table in tables for at in table}
    for at, side in enumerate(sides):
        how = "broadcast" if at in table_of else "shuffle"
        workspace.steps.append(f"{side.label}: {how} join, {side.levels:,} levels, {sizes[at] / MB:,.0f} MB")
    held = sum(workspace.page + sum(sizes[at] for at in table) for table in tables)
    workspace.steps.append(
        f"broadcast tables: {len(tables)}, about {held / MB:,.0f} MB on the driver and each executor"
    )

    # Shuffles come first, while the rows are still narrow.
    for at in sorted({*range(len(sides))} - {*table_of}):
        df = _join(df, sides[at], at, source.where(F.col("side") == at).hint("merge"))
    for done, (at, table) in enumerate(table_of.items()):
        if done and done % _JOINS_PER_STAGE == 0 and not df.isStreaming:
            # Moves no rows, but ends the generated method before it grows too long for the JIT compiler.
            df = df.coalesce(_ANY_NUMBER_OF_PARTITIONS)
        df = _join(df, sides[at], at, source.where(F.col("side").isin(table)).hint("broadcast"))
    return df


def _broadcasts(sizes: Sequence[int], budget: float, page: float) -> list[list[int]]:
    """The sides in each broadcast table, smallest first for as long as they fit.

    A table reserves a whole page however little it holds. So the small sides share one, which Spark builds once.
    """
    tables: list[list[int]] = []
    for at in sorted(range(len(sizes)), key=sizes.__getitem__):
        shares = bool(tables) and sizes[at] < _SMALL
        budget -= sizes[at] + (0 if shares else page)
        if budget < 0:
            break
        if shares:
            tables[0].append(at)
        else:
            tables.append([at])
    return tables


def _join(df: DataFrame, wanted: Side, at: int, levels: DataFrame) -> DataFrame:
    key, side, level = wanted.key, F.col(own("side", at)), F.col(own("level", at))
    # The hash finds the level, and the text confirms it, so a collision cannot mix two levels up. Equal texts
    # hash alike, so the side that is mixed into the hash must then be equal too. Written with `==`, the text
    # would join the key, and Spark would give up its much faster table of longs.
    same_hash = F.xxhash64(key).bitwiseXOR(at) == F.xxhash64(level).bitwiseXOR(side)
    same_text = level.between(key, key) | (level.isNull() & key.isNull())
    levels = levels.toDF(*(own(name, at) for name in levels.columns))
    return df.join(levels, same_hash & same_text, how="left").select("*", *named(wanted.picks))
