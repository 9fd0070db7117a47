"""In memory, a grouping is an index into `tally.groupings`. In the table, it is a feature and a depth.

The grouping after the tally's last is the whole table, from which the prior comes. Its feature is null.
"""

from collections.abc import Callable

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.spark.engine.columns import pick
from outfold.spark.inputs.rows import Rows
from outfold.spark.stats.groupings import in_each_level
from outfold.spec.plan import Tally


def in_each(rows: Rows, tally: Tally, select: Callable[[DataFrame, Column], DataFrame]) -> DataFrame:
    """`in_each_level`, for the tally's groupings and the whole table."""
    return in_each_level(rows, [*tally.groupings, ()], select)


def is_whole_table(tally: Tally) -> Column:
    return F.col("grouping") == len(tally.groupings)


def stored(tally: Tally) -> dict[str, Column]:
    """`feature`, `depth` and `level`, from `grouping` and `level`."""
    features, depths = zip(*_homes(tally), strict=True)
    return {
        "feature": pick([*features], F.col("grouping")),
        "depth": pick([*depths], F.col("grouping")),
        "level": F.when(~is_whole_table(tally), F.col("level")),
    }


def restored(tally: Tally) -> dict[str, Column]:
    """`grouping` and `level`, from the stored columns. `grouping` is null on a tier that repeats an earlier one."""
    choices = []
    for index, (feature, depth) in enumerate(_homes(tally)):
        at_home = F.col("feature").eqNullSafe(F.lit(feature)) & F.col("depth").eqNullSafe(F.lit(depth))
        choices.append(F.when(at_home, index))
    level = F.when(F.col("feature").isNull(), "").otherwise(F.col("level"))
    return {"grouping": F.coalesce(*choices), "level": level}


def _homes(tally: Tally) -> list[tuple[str | None, int | None]]:
    """Each grouping is stored under the first feature and depth that has it."""
    first: dict[tuple[str, ...], tuple[str | None, int | None]] = {}
    for tier in tally.tiers:
        first.setdefault(tier.columns, (tier.feature, tier.depth))
    return [*first.values(), (None, None)]
