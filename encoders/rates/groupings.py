"""In memory, a grouping is an index into `spec.groupings`. In the table, it is a feature and a depth.

The grouping after the spec's last is the whole table, from which the prior comes. Its feature is null.
"""

from pyspark.sql import Column
from pyspark.sql import functions as F

from outfold.engine.columns import pick
from outfold.inputs.rows import Rows
from outfold.spec import Spec


def keys_of(rows: Rows) -> Column:
    """A row's level in each grouping, as an array."""
    return F.array(*map(rows.key, [*rows.spec.groupings, ()]))


def is_whole_table(spec: Spec) -> Column:
    return F.col("grouping") == len(spec.groupings)


def stored(spec: Spec) -> dict[str, Column]:
    """`feature`, `depth` and `level`, from `grouping` and `level`."""
    features, depths = zip(*_homes(spec), strict=True)
    return {
        "feature": pick([*features], F.col("grouping")),
        "depth": pick([*depths], F.col("grouping")),
        "level": F.when(~is_whole_table(spec), F.col("level")),
    }


def restored(spec: Spec) -> dict[str, Column]:
    """`grouping` and `level`, from the stored columns. `grouping` is null on a tier that repeats an earlier one."""
    choices = []
    for index, (feature, depth) in enumerate(_homes(spec)):
        at_home = F.col("feature").eqNullSafe(F.lit(feature)) & F.col("depth").eqNullSafe(F.lit(depth))
        choices.append(F.when(at_home, index))
    return {"grouping": F.coalesce(*choices), "level": F.when(F.col("feature").isNull(), "").otherwise(F.col("level"))}


def _homes(spec: Spec) -> list[tuple[str | None, int | None]]:
    """Each grouping is stored under the first feature and depth that has it."""
    first = {tier.columns: (tier.feature, tier.depth) for tier in reversed(spec.tiers)}
    return [*(first[grouping] for grouping in spec.groupings), (None, None)]
