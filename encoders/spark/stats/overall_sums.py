"""Running sums by level together with those over all levels, which the prior comes from."""

from collections.abc import Sequence

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.aggregates.measures import reads_overall
from outfold.spark.engine.columns import own
from outfold.spark.engine.differences import from_arrow
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs.rows import Rows
from outfold.spark.stats.events import accumulated, advanced, as_rows
from outfold.spark.stats.packing import ReadAccumulator
from outfold.spark.stats.running_sums import ROOT, RunningSums
from outfold.spark.stats.running_window import PlainSums
from outfold.spec.plan import Grouping, Tally, groupings_of


def add_with_overall(
    frame: DataFrame,
    rows: Rows,
    tallies: Sequence[Tally],
    position: Column,
    summer: PlainSums,
    workspace: Workspace,
    all_positions: Sequence[int] | None = None,
) -> tuple[DataFrame, dict[Grouping, ReadAccumulator]]:
    """The sums of the tallies' groupings and of `ROOT`. `all_positions` are all that can occur, where those are few."""
    ends = (all_positions[0], all_positions[-1]) if all_positions else None
    running = RunningSums(rows, position, summer, ends=ends)
    groupings = groupings_of(tallies)
    needs_overall = any(map(reads_overall, tallies))
    if needs_overall and not all_positions:
        return running.add_sums(frame, [*groupings, ROOT], workspace)

    frame, readers = running.add_sums(frame, groupings, workspace)
    if needs_overall and all_positions:
        frame = _join_overall(frame, rows.summed.once_each.df, summer, position, all_positions)
    return frame, readers | {ROOT: lambda accumulator: F.col(_overall(accumulator))}


def _join_overall(
    frame: DataFrame, rows: DataFrame, summer: PlainSums, position: Column, positions: Sequence[int]
) -> DataFrame:
    """With few positions, the sums over all levels make a small table, and need no shuffle of the rows."""
    names, key = summer.accumulators, own("position")
    by_position = as_rows(rows, summer.events, names).groupBy("at")
    changes = by_position.agg(*(accumulated(name, name).alias(name) for name in names)).collect()
    changes.sort(key=lambda change: change.at, reverse=True)

    table, totals = [], dict.fromkeys(names, 0)
    for place in positions:
        while changes and changes[-1].at < place:
            change = changes.pop()
            totals = {name: advanced(name, totals[name], change[name]) for name in names}
        table.append({key: place} | {_overall(name): totals[name] for name in names})
    overall = from_arrow(frame.sparkSession, pa.Table.from_pylist(table))
    return frame.join(overall.hint("broadcast"), position == F.col(key), how="left").drop(key)


def _overall(accumulator: str) -> str:
    return own("overall", accumulator)
