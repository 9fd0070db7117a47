"""Bringing each level's numbers to its rows: by broadcast while the budget lasts, and then by shuffle."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.spark.engine import broadcasts, comet, row_by_row
from outfold.spark.engine.columns import ROW_POSITION, named, own
from outfold.spark.engine.differences import beside_few
from outfold.spark.engine.embedded import is_embedded
from outfold.spark.engine.long_form import AT, KEY, LongForm
from outfold.spark.engine.row_by_row import Passengers
from outfold.spark.engine.side_by_side import ROW_NUMBER, side_by_side
from outfold.spark.engine.subqueries import built_once
from outfold.spark.engine.workspace import Workspace

MOST_JOINS = 64  # past this, one join serves all the level tables, in long form
_JOINS_PER_STAGE = 5
_MOST_JOINS_IN_A_CHAIN = 14  # on the embedded engine
_JOINS_SIDE_BY_SIDE = 10
_ANY_NUMBER_OF_PARTITIONS = 2**31 - 1


class LevelTable(NamedTuple):
    """One set of levels, and the `key` by which a row finds its own among them."""

    label: str
    key: Column
    levels: int
    text_bytes: int


class Probe(NamedTuple):
    """A row's search for one level in the level table of this index."""

    table: int
    key: Column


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
    if is_embedded(df):
        workspace.steps += [f"{table.label}: hash join, {table.levels:,} levels" for table in tables]
        return _on_text(df, source, tables, picks, workspace)

    sizes, probes = _sizes(tables, numbers), _one_each(tables)
    budget = workspace.budget * share

    if len(tables) > MOST_JOINS and not df.isStreaming:
        plan = broadcasts.Plan.of([sum(sizes)], budget, workspace.page)
        level_count = sum(table.levels for table in tables)
        workspace.steps += plan.described([f"all {len(tables)} in long form"], [level_count])
        levels = _hashed_levels(source, range(len(tables))).hint("broadcast" if plan.broadcasts else "merge")
        return _in_long_form(df, tables, levels, picks)

    labels, level_counts = [table.label for table in tables], [table.levels for table in tables]
    plan = broadcasts.Plan.one_each(sizes, workspace.page)
    if plan.held <= budget and comet.runs(df):
        workspace.steps += plan.described(labels, level_counts)
        return _natively(df, source, tables, picks, workspace)

    plan = broadcasts.Plan.of(sizes, budget, workspace.page)
    workspace.steps += plan.described(labels, level_counts)

    # Shuffles come first, while the rows are still narrow.
    for index in plan.shuffled:
        levels = _hashed_levels(source, [index]).hint("merge")
        df = _join_one(df, probes[index], index, levels, picks, workspace)
    return _by_broadcast(df, source, probes, plan, picks, workspace)


def probed(
    df: DataFrame,
    source: DataFrame,
    tables: Sequence[LevelTable],
    more: Sequence[Probe],
    picks: Picks,
    numbers: int,
    workspace: Workspace,
) -> DataFrame | None:
    """What `joined` gives, and the picks of `more` probes, whose indices follow those of the tables.

    It is None unless one broadcast of each table can serve all of its probes.
    """
    probes = [*_one_each(tables), *more]
    if len(probes) > MOST_JOINS or not row_by_row.runs(df):
        return None
    plan = broadcasts.Plan.of(_sizes(tables, numbers), workspace.budget, workspace.page)
    if plan.shuffled or not all(plan.is_shareable(probe.table) for probe in more):
        return None
    workspace.steps += plan.described([table.label for table in tables], [table.levels for table in tables])
    return _by_broadcast(df, source, probes, plan, picks, workspace)


def _sizes(tables: Sequence[LevelTable], numbers: int) -> list[int]:
    return [broadcasts.size(table.levels, table.text_bytes, numbers) for table in tables]


def _one_each(tables: Sequence[LevelTable]) -> list[Probe]:
    return [Probe(index, table.key) for index, table in enumerate(tables)]


def _on_text(
    df: DataFrame, source: DataFrame, tables: Sequence[LevelTable], picks: Picks, workspace: Workspace
) -> DataFrame:
    """The embedded engine joins on text as quickly as on a hash, and has no broadcasts to plan."""
    levels, picked = _text_levels(source), picks(_of_level)
    if len(tables) > 2 and not workspace.outlives_frames:  # a small frame spends most of its time in planning
        levels = workspace.keep(levels)

    def join(rows: DataFrame, index: int, key: Column) -> DataFrame:
        return _join_on_text(rows, key, index, levels.where(_of_level("table") == index), picked)

    def join_some(indices: range, numbered: DataFrame) -> DataFrame:
        keys = {own("key", index): tables[index].key for index in indices}
        rows = numbered.select(ROW_NUMBER, *working, *named(keys))
        for index in indices:
            rows = join(rows, index, F.col(own("key", index)))
        return rows.drop(*working, *keys)

    if len(tables) > _MOST_JOINS_IN_A_CHAIN:
        working, indices = _working_columns(df), range(len(tables))
        groups = [indices[at : at + _JOINS_SIDE_BY_SIDE] for at in indices[::_JOINS_SIDE_BY_SIDE]]
        return workspace.hold(side_by_side(df, [partial(join_some, group) for group in groups]))
    for index, table in enumerate(tables):
        df = workspace.chained(join(df, index, table.key), operators=4)
    return df


def _natively(
    df: DataFrame, source: DataFrame, tables: Sequence[LevelTable], picks: Picks, workspace: Workspace
) -> DataFrame:
    """Comet builds a hash table in every task, so no join is given more levels than its own."""
    levels, picked = _text_levels(source), picks(_of_level)
    for index, table in enumerate(tables):
        of_table = comet.as_native_input(levels.where(_of_level("table") == index))
        df = workspace.chained(_join_on_text(df, table.key, index, of_table, picked), operators=4)
    return df


def _text_levels(source: DataFrame) -> DataFrame:
    """Under working names, and with a `hash` that only says that a level was found."""
    index, *others = source.columns
    names = [own("level", name) for name in ("table", "hash", *others)]
    return source.select(index, F.lit(0), *others).toDF(*names)


def _join_on_text(df: DataFrame, key: Column, index: int, levels: DataFrame, picked: Mapping[str, Column]) -> DataFrame:
    matched = beside_few(df, levels, _of_level("level").eqNullSafe(key))
    return _with_picked(matched, picked, index).drop(*levels.columns)


def _with_picked(matched: DataFrame, picked: Mapping[str, Column], index: int) -> DataFrame:
    return matched.select("*", *named({own(name, index): value for name, value in picked.items()}))


def _hash(level: Column, index: Column | int) -> Column:
    """Equal texts have equal hashes only within one level table, so several tables can share a broadcast."""
    return F.xxhash64(level).bitwiseXOR(index)


def _hashed_levels(source: DataFrame, indices: Sequence[int]) -> DataFrame:
    """The rows of some level tables, with a `hash` in place of their table's index."""
    index, *others = source.columns
    hashed = _hash(F.col("level"), F.col(index)).alias("hash")
    return source.where(F.col(index).isin(*indices)).select(hashed, *others)


def _by_broadcast(
    df: DataFrame, source: DataFrame, probes: Sequence[Probe], plan: broadcasts.Plan, picks: Picks, workspace: Workspace
) -> DataFrame:
    """For the probes of the tables that the plan broadcasts."""
    broadcast_of: dict[int, DataFrame] = {}  # by the probe's index
    for tables in plan.broadcasts:
        indices = [index for index, probe in enumerate(probes) if probe.table in tables]
        levels = _hashed_levels(source, tables)
        if len(indices) > 1:
            levels = built_once(levels)
        broadcast_of |= dict.fromkeys(indices, levels.hint("broadcast"))

    if len(broadcast_of) > _JOINS_PER_STAGE and not df.isStreaming:
        return _in_stages(df, probes, broadcast_of, picks, workspace)
    for index, levels in broadcast_of.items():
        df = _join_one(df, probes[index], index, levels, picks, workspace)
    return df


def _in_stages(
    df: DataFrame,
    probes: Sequence[Probe],
    broadcast_of: Mapping[int, DataFrame],
    picks: Picks,
    workspace: Workspace,
) -> DataFrame:
    """Many joins make one generated method too long for the JIT compiler, so they run a few at a time.

    Each stage copies the row. The input's columns and the keys travel as two values, which copy as plain bytes.
    """
    keys, working = own("keys"), _working_columns(df)
    passengers = Passengers.of([name for name in df.columns if name not in working])
    all_keys = F.array(*(probe.key for probe in probes))
    df = df.select(*passengers.packed, all_keys.alias(keys), *working)
    for joins_done, (index, levels) in enumerate(broadcast_of.items()):
        if joins_done % _JOINS_PER_STAGE == 0:
            df = _in_new_stage(df)
        df = _join_one(df, probes[index]._replace(key=F.col(keys)[index]), index, levels, picks, workspace)
    return _in_new_stage(df).select(*passengers.unpacked, "*").drop(row_by_row.BUNDLE, keys)


def _in_new_stage(df: DataFrame) -> DataFrame:
    """This moves no rows, but it ends the stage of generated code."""
    return df.coalesce(_ANY_NUMBER_OF_PARTITIONS)


def _in_long_form(df: DataFrame, tables: Sequence[LevelTable], levels: DataFrame, picks: Picks) -> DataFrame:
    form = LongForm([table.key for table in tables], [F.col(name) for name in _working_columns(df)])
    pieces = _beside_own_level(form.pieces(df), F.col(KEY), F.col(AT), levels)
    return form.gathered(df, pieces, picks(_of_level))


def _join_one(
    df: DataFrame, probe: Probe, index: int, levels: DataFrame, picks: Picks, workspace: Workspace
) -> DataFrame:
    """The picks are worked out at once, so that no row drags a whole array through the later joins."""
    matched = _beside_own_level(df, probe.key, probe.table, levels)
    with_picked = _with_picked(matched, picks(_of_level), index)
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
    return [name for name in df.columns if name.startswith(own()) and name != ROW_POSITION]
