"""Adding to a spine's sums those of the rows that `sync` did not read, which count alike at all of its cuts."""

from collections.abc import Callable

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.aggregates.sums import Sums
from outfold.spark.engine import joins
from outfold.spark.engine.columns import own
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs.rows import Rows
from outfold.spark.stats import thinning
from outfold.spark.stats.groupings import renumbered
from outfold.spec.plan import Grouping, Plan, Tally

SumsOf = Callable[[Grouping], Sums]
_BYTES_OF_A_LEVEL = 32


def added(
    frame: DataFrame, rows: Rows, tally: Tally, sums_of: SumsOf, workspace: Workspace
) -> tuple[DataFrame, SumsOf]:
    """The tally may have only some of its groupings here, as the items of a list do."""
    groupings, stored = [*tally.groupings, ()], [*Plan.of(rows.spec).tallies[tally.index].groupings, ()]
    still = renumbered(rows.still[tally.index], stored, groupings)
    names = {measure: f"still{tally.index}_{measure}" for measure in still.columns[2:]}

    # Only the levels that the spine asks for are added up, and brought to it.
    asked = thinning.asked_for(still, rows, groupings, workspace.budget)
    levels = workspace.keep(asked.groupBy("grouping", "level").agg(*(F.sum(name).alias(name) for name in names)))

    def picks(of_level: joins.ReadColumn) -> dict[str, Column]:
        return {name: F.coalesce(of_level(measure), F.lit(0.0)) for measure, name in names.items()}

    def with_still(grouping: Grouping) -> Sums:
        at, moving = groupings.index(grouping), sums_of(grouping).measures
        return Sums({measure: value + F.col(own(names[measure], at)) for measure, value in moving.items()})

    counts = dict(map(tuple, levels.groupBy("grouping").count().collect()))
    tables = []
    for at, columns in enumerate(groupings):
        count = counts.get(at, 0)
        tables.append(joins.LevelTable("still", rows.key(columns), count, count * _BYTES_OF_A_LEVEL))
    share = 1 / len(rows.still)
    return joins.joined(frame, levels, tables, picks, len(names), workspace, share), with_still
