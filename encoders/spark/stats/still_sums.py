"""Adding to a spine's sums those of the rows that `sync` did not read, which count alike at all of its cuts."""

from collections.abc import Callable

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.aggregates.sums import Sums
from outfold.spark.engine import broadcasts, joins
from outfold.spark.engine.columns import own
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs.rows import Rows
from outfold.spark.stats import thinning
from outfold.spark.stats.groupings import by_grouping, renumbered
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
    keys, level = [*map(rows.key, groupings)], F.struct("grouping", "level")
    asking = by_grouping(rows.df.select(F.array(*keys).alias("keys")))
    is_small = broadcasts.size(rows.count * len(groupings), 0, 0) < workspace.budget
    asked = thinning.in_levels_of(still, level, asking, level, is_small)
    levels = workspace.keep(asked.groupBy("grouping", "level").agg(*(F.sum(name).alias(name) for name in names)))

    def picks(of_level: joins.ReadColumn) -> dict[str, Column]:
        return {name: F.coalesce(of_level(measure), F.lit(0.0)) for measure, name in names.items()}

    def with_still(grouping: Grouping) -> Sums:
        at, moving = groupings.index(grouping), sums_of(grouping).measures
        return Sums({measure: value + F.col(own(names[measure], at)) for measure, value in moving.items()})

    counts = dict(map(tuple, levels.groupBy("grouping").count().collect()))
    sizes = [counts.get(at, 0) for at in range(len(keys))]
    tables = [
        joins.LevelTable("still", key, size, size * _BYTES_OF_A_LEVEL) for key, size in zip(keys, sizes, strict=True)
    ]
    share = 1 / len(rows.still)
    return joins.joined(frame, levels, tables, picks, len(names), workspace, share), with_still
