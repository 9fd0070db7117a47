"""Bringing each level's numbers to its rows: by broadcast while the budget lasts, and then by shuffle."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.engine import broadcasts
from outfold.engine.columns import by_name, col, named, own
from outfold.engine.long_form import AT, KEY, LongForm
from outfold.engine.workspace import Workspace

MOST_JOINS = 64  # past this, one join serves all sides, in long form
_JOINS_PER_STAGE = 5
_ANY_NUMBER_OF_PARTITIONS = 2**31 - 1


class LevelTable(NamedTuple):
    """One set of levels, and the `key` by which a row finds its own among them."""

    label: str
    key: Column
    levels: int
    text_bytes: int


# What a row keeps of its level's columns, given by name. It may read the row's working columns too.
Picks = Callable[[Callable[[str], Column]], Mapping[str, Column]]


def joined(
    df: DataFrame,
    source: DataFrame,
    sides: Sequence[LevelTable],
    picks: Picks,
    numbers: int,
    workspace: Workspace,
    share: float = 1,
) -> DataFrame:
    """Every row of `df` once, with `own(name, side)` for each side and each of the `picks`.

    `source` begins with `side`, an index into `sides`, and `level`, and holds so many `numbers` for each level.
    Its columns, and a `hash`, are null for a row whose level it lacks.
    """
    sizes = [broadcasts.size(side.levels, side.text_bytes, numbers) for side in sides]
    if len(sides) > MOST_JOINS and not df.isStreaming:
        plan = broadcasts.Plan.of([sum(sizes)], workspace.budget * share, workspace.page)
        workspace.steps += plan.described([f"all {len(sides)} in long form"], [sum(side.levels for side in sides)])
        levels = _levels(source, range(len(sides))).hint("broadcast" if plan.tables else "merge")
        return _in_long_form(df, sides, levels, picks)
    plan = broadcasts.Plan.of(sizes, workspace.budget * share, workspace.page)
    workspace.steps += plan.described([side.label for side in sides], [side.levels for side in sides])

    table_of: dict[int, DataFrame] = {}
    for table in plan.tables:
        levels = _levels(source, table) if len(table) == 1 else _built_once(_levels(source, table))
        table_of |= dict.fromkeys(table, levels.hint("broadcast"))

    # Shuffles come first, while the rows are still narrow.
    for at in plan.shuffled:
        df = _join(df, sides[at].key, at, _levels(source, [at]).hint("merge"), picks, workspace)
    if len(table_of) > _JOINS_PER_STAGE and not df.isStreaming:
        return _in_stages(df, sides, table_of, picks, workspace)
    for at, levels in table_of.items():
        df = _join(df, sides[at].key, at, levels, picks, workspace)
    return df


def _hash(level: Column, side: Column | int) -> Column:
    """Equal texts have equal hashes only on the same side, so sides can share a table."""
    return F.xxhash64(level).bitwiseXOR(side)


def _levels(source: DataFrame, sides: Sequence[int]) -> DataFrame:
    hashed = _hash(F.col("level"), F.col("side")).alias("hash")
    return source.where(F.col("side").isin(*sides)).select(hashed, *source.columns[1:])


def _built_once(levels: DataFrame) -> DataFrame:
    """Adaptive execution builds a broadcast over a cache anew for every join, but one over a subquery once."""
    spark, gathered = levels.sparkSession, levels.agg(F.collect_list(F.struct("*")))

    def spread(gathered: DataFrame) -> DataFrame:
        table = spark.range(0, 1, 1, 1).select(gathered.scalar().alias("all")).select(F.inline("all"))
        return table.select(table.columns)  # asking for them sends the plan

    try:
        return spread(gathered)
    except Exception:  # any other failure comes up again below
        # Connect's client cannot put a plan of more than some 45 steps into a subquery, but it can name one.
        return spread(by_name(gathered))


def _in_stages(
    df: DataFrame, sides: Sequence[LevelTable], table_of: Mapping[int, DataFrame], picks: Picks, workspace: Workspace
) -> DataFrame:
    """Many joins make one generated method too long for the JIT compiler, so they run a few at a time.

    Each stage copies the row. The input's columns and the keys travel as two values, which copy as plain bytes.
    """
    row, keys = own("row"), own("keys")
    working = _working(df)
    given = F.struct(*(col(name) for name in df.columns if name not in working))
    df = df.select(given.alias(row), F.array(*(side.key for side in sides)).alias(keys), *working)
    for done, (at, table) in enumerate(table_of.items()):
        if done % _JOINS_PER_STAGE == 0:
            df = df.coalesce(_ANY_NUMBER_OF_PARTITIONS)  # moves no rows, but ends the stage
        df = _join(df, F.col(keys)[at], at, table, picks, workspace)
    return df.coalesce(_ANY_NUMBER_OF_PARTITIONS).select(f"{row}.*", "*").drop(row, keys)


def _in_long_form(df: DataFrame, sides: Sequence[LevelTable], levels: DataFrame, picks: Picks) -> DataFrame:
    form = LongForm([side.key for side in sides], [*map(F.col, _working(df))])
    pieces, picked = _matched(form.pieces(df), F.col(KEY), F.col(AT), levels, picks)
    return form.gathered(df, pieces, picked)


def _join(df: DataFrame, key: Column, at: int, levels: DataFrame, picks: Picks, workspace: Workspace) -> DataFrame:
    """The picks are worked out at once, so that no row drags a whole array through the later joins."""
    matched, picked = _matched(df, key, at, levels, picks)
    kept = {own(name, at): value for name, value in picked.items()}
    return workspace.chained(matched.select("*", *named(kept)).drop(*_renamed(levels)), operators=4)


def _matched(
    df: DataFrame, key: Column, side: Column | int, levels: DataFrame, picks: Picks
) -> tuple[DataFrame, Mapping[str, Column]]:
    def of_level(name: str) -> Column:
        return F.col(own("level", name))

    # The hash finds the level, and the text confirms it, so a collision cannot mix two levels up. As a bare
    # equality the text would join the key, and Spark would give up its much faster table of longs.
    level = of_level("level")
    confirmed = F.coalesce(level == key, level.isNull() & key.isNull())
    same = (_hash(key, side) == of_level("hash")) & confirmed
    return df.join(levels.toDF(*_renamed(levels)), same, how="left"), picks(of_level)


def _renamed(levels: DataFrame) -> list[str]:
    return [own("level", name) for name in levels.columns]


def _working(df: DataFrame) -> list[str]:
    return [name for name in df.columns if name.startswith(own())]
