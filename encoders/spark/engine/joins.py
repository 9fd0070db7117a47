"""Bringing each level's numbers to its rows: by broadcast while the budget lasts, and then by shuffle."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.spark.engine import broadcasts
from outfold.spark.engine.columns import BUNDLE, Passengers, by_name, named, own, view_of
from outfold.spark.engine.long_form import AT, KEY, LongForm
from outfold.spark.engine.workspace import Workspace

MOST_JOINS = 64  # past this, one join serves all the level tables, in long form
_JOINS_PER_STAGE = 5
_ANY_NUMBER_OF_PARTITIONS = 2**31 - 1


class LevelTable(NamedTuple):
    """One set of levels, and the `key` by which a row finds its own among them."""

    label: str
    key: Column
    levels: int
    text_bytes: int


ReadColumn = Callable[[str], Column]  # from a column's name in the source to its value for the row's level
Picks = Callable[[ReadColumn], Mapping[str, Column]]  # what a row keeps. It may read the row's working columns too


def joined(
    df: DataFrame,
    source: DataFrame,
    tables: Sequence[LevelTable],
    picks: Picks,
    numbers: int,
    workspace: Workspace,
    share: float = 1,
) -> DataFrame:
    """Every row of `df` once, with `own(name, index)` for the index of each level table and each of the `picks`.

    `source` holds all the level tables. Its first column is an index into `tables`, its second is `level`, and the
    rest hold so many `numbers`. Its columns, and a `hash`, are null for a row whose level it lacks.
    """
    sizes = [broadcasts.size(table.levels, table.text_bytes, numbers) for table in tables]
    budget = workspace.budget * share

    if len(tables) > MOST_JOINS and not df.isStreaming:
        plan = broadcasts.BroadcastPlan.of([sum(sizes)], budget, workspace.page)
        level_count = sum(table.levels for table in tables)
        workspace.steps += plan.described([f"all {len(tables)} in long form"], [level_count])
        levels = _hashed_levels(source, range(len(tables))).hint("broadcast" if plan.broadcasts else "merge")
        return _in_long_form(df, tables, levels, picks)

    plan = broadcasts.BroadcastPlan.of(sizes, budget, workspace.page)
    workspace.steps += plan.described([table.label for table in tables], [table.levels for table in tables])

    # Shuffles come first, while the rows are still narrow.
    for index in plan.shuffled:
        levels = _hashed_levels(source, [index]).hint("merge")
        df = _join_one(df, tables[index].key, index, levels, picks, workspace)

    broadcast_of: dict[int, DataFrame] = {}  # by the level table's index
    for indices in plan.broadcasts:
        levels = _hashed_levels(source, indices)
        if len(indices) > 1:
            levels = _built_once(levels)
        broadcast_of |= dict.fromkeys(sorted(indices), levels.hint("broadcast"))

    if len(broadcast_of) > _JOINS_PER_STAGE and not df.isStreaming:
        return _in_stages(df, tables, broadcast_of, picks, workspace)
    for index, levels in broadcast_of.items():
        df = _join_one(df, tables[index].key, index, levels, picks, workspace)
    return df


def _hash(level: Column, index: Column | int) -> Column:
    """Equal texts have equal hashes only within one level table, so several tables can share a broadcast."""
    return F.xxhash64(level).bitwiseXOR(index)


def _hashed_levels(source: DataFrame, indices: Sequence[int]) -> DataFrame:
    """The rows of some level tables, with a `hash` in place of their table's index."""
    index, *others = source.columns
    hashed = _hash(F.col("level"), F.col(index)).alias("hash")
    return source.where(F.col(index).isin(*indices)).select(hashed, *others)


def _built_once(levels: DataFrame) -> DataFrame:
    """The same rows, by way of a scalar subquery that gathers them into one array.

    Adaptive execution builds a broadcast over a cache anew for every join, but one over a subquery once.
    """

    def spread(rows: Column) -> DataFrame:
        one_row = levels.sparkSession.range(0, 1, 1, 1)
        inlined = one_row.select(rows.alias("all")).select(F.inline("all"))
        return inlined.select(inlined.columns)  # asking for them sends the plan

    gathered = levels.agg(F.collect_list(F.struct("*")))
    if not hasattr(type(levels), "scalar"):  # before Spark 4, only SQL can write a subquery
        return spread(F.expr(f"(SELECT * FROM {view_of(gathered)})"))
    try:
        return spread(gathered.scalar())
    except Exception:  # any other failure comes up again below
        # Connect's client cannot put a plan of more than some 45 steps into a subquery, but it can name one.
        return spread(by_name(gathered).scalar())


def _in_stages(
    df: DataFrame,
    tables: Sequence[LevelTable],
    broadcast_of: Mapping[int, DataFrame],
    picks: Picks,
    workspace: Workspace,
) -> DataFrame:
    """Many joins make one generated method too long for the JIT compiler, so they run a few at a time.

    Each stage copies the row. The input's columns and the keys travel as two values, which copy as plain bytes.
    """
    keys, working = own("keys"), _working_columns(df)
    passengers = Passengers.of([name for name in df.columns if name not in working])
    all_keys = F.array(*(table.key for table in tables))
    df = df.select(*passengers.packed, all_keys.alias(keys), *working)
    for joins_done, (index, levels) in enumerate(broadcast_of.items()):
        if joins_done % _JOINS_PER_STAGE == 0:
            df = _in_new_stage(df)
        df = _join_one(df, F.col(keys)[index], index, levels, picks, workspace)
    return _in_new_stage(df).select(*passengers.unpacked, "*").drop(BUNDLE, keys)


def _in_new_stage(df: DataFrame) -> DataFrame:
    """This moves no rows, but it ends the stage of generated code."""
    return df.coalesce(_ANY_NUMBER_OF_PARTITIONS)


def _in_long_form(df: DataFrame, tables: Sequence[LevelTable], levels: DataFrame, picks: Picks) -> DataFrame:
    form = LongForm([table.key for table in tables], [F.col(name) for name in _working_columns(df)])
    pieces = _beside_own_level(form.cut(form.marked(df)), F.col(KEY), F.col(AT), levels)
    return form.gathered(df, pieces, picks(_of_level))


def _join_one(
    df: DataFrame, key: Column, index: int, levels: DataFrame, picks: Picks, workspace: Workspace
) -> DataFrame:
    """The picks are worked out at once, so that no row drags a whole array through the later joins."""
    matched = _beside_own_level(df, key, index, levels)
    picked = {own(name, index): value for name, value in picks(_of_level).items()}
    with_picked = matched.select("*", *named(picked))
    return workspace.chained(with_picked.drop(*_working_names(levels)), operators=4)


def _beside_own_level(df: DataFrame, key: Column, index: Column | int, levels: DataFrame) -> DataFrame:
    # The hash finds the level, and the text confirms it, so a collision cannot mix two levels up. As a bare
    # equality the text would join the key, and Spark would give up its much faster table of longs.
    level = _of_level("level")
    same_hash = _hash(key, index) == _of_level("hash")
    same_text = F.coalesce(level == key, level.isNull() & key.isNull())
    return df.join(levels.toDF(*_working_names(levels)), same_hash & same_text, how="left")


def _of_level(name: str) -> Column:
    return F.col(own("level", name))


def _working_names(levels: DataFrame) -> list[str]:
    return [own("level", name) for name in levels.columns]


def _working_columns(df: DataFrame) -> list[str]:
    return [name for name in df.columns if name.startswith(own())]
