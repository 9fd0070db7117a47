"""Bringing each level's numbers to its rows: by broadcast while the budget lasts, and then by shuffle."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from .columns import col, named, own
from .workspace import MB, Workspace

_BYTES_PER_LEVEL = 96  # the hash table's slots and a row's fixed part
_SMALL = 16 * MB
_SHARED = 48 * MB  # a shared table passes through a single row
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
    table_of = {at: levels for table in tables for levels in [_table(source, table)] for at in table}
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
    if len(table_of) > _JOINS_PER_STAGE and not df.isStreaming:
        return _in_stages(df, sides, table_of)
    for at, table in table_of.items():
        df = _join(df, sides[at], at, table)
    return df


def _in_stages(df: DataFrame, sides: Sequence[Side], table_of: Mapping[int, DataFrame]) -> DataFrame:
    """Many joins make one generated method too long for the JIT compiler, so they run a few at a time.

    Each stage copies the row. The input's columns and the keys travel as two values, which copy as plain bytes.
    """
    row, keys = own("row"), own("keys")
    working = [name for name in df.columns if name.startswith(own())]
    given = F.struct(*(col(name) for name in df.columns if name not in working))
    df = df.select(given.alias(row), F.array(*(side.key for side in sides)).alias(keys), *working)
    for done, (at, table) in enumerate(table_of.items()):
        if done % _JOINS_PER_STAGE == 0:
            df = df.coalesce(_ANY_NUMBER_OF_PARTITIONS)  # moves no rows, but ends the stage
        df = _join(df, sides[at]._replace(key=F.col(keys)[at]), at, table)
    return df.coalesce(_ANY_NUMBER_OF_PARTITIONS).select(f"{row}.*", "*").drop(row, keys)


def _table(source: DataFrame, sides: Sequence[int]) -> DataFrame:
    levels = source.where(F.col("side").isin(*sides))
    if len(sides) > 1:
        # Adaptive execution builds a broadcast over a cache anew for every join, but one over a subquery once.
        gathered = levels.agg(F.collect_list(F.struct("*"))).scalar()
        levels = source.sparkSession.range(0, 1, 1, 1).select(gathered.alias("all")).select(F.inline("all"))
    return levels.hint("broadcast")


def _broadcasts(sizes: Sequence[int], budget: float, page: float) -> list[list[int]]:
    """The sides in each broadcast table, smallest first for as long as they fit.

    A table reserves a whole page however little it holds. So the small sides share one, which Spark builds once.
    """
    tables: list[list[int]] = []
    for at in sorted(range(len(sizes)), key=sizes.__getitem__):
        shares = bool(tables) and sizes[at] < _SMALL and sum(sizes[each] for each in tables[-1]) < _SHARED
        budget -= sizes[at] + (0 if shares else page)
        if budget < 0:
            break
        if shares:
            tables[-1].append(at)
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
