"""Frames that hold the levels of all groupings together, told apart by `grouping`, an index into `tally.groupings`."""

from collections.abc import Callable, Mapping, Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.spark.engine.columns import named, pick, stacked
from outfold.spark.inputs import key_columns
from outfold.spark.inputs.rows import Rows
from outfold.spec.plan import Grouping, Tally

_NO_GROUPING = -1


def by_grouping(df: DataFrame) -> DataFrame:
    """A row with `grouping` and `level` for each of the `keys`, which are the frame's first column."""
    # Without `outer`, Spark would build the keys twice, to see that there are any.
    return df.select(F.posexplode_outer("keys").alias("grouping", "level"), *df.columns[1:])


def renumbered(df: DataFrame, old: Sequence[Grouping], new: Sequence[Grouping]) -> DataFrame:
    """With `grouping` as an index into the `new` groupings. It is below 0 for one that they lack."""
    indices = [new.index(columns) if columns in new else _NO_GROUPING for columns in old]
    return df.withColumn("grouping", pick(indices, F.col("grouping")))


def in_each_level(
    rows: Rows, groupings: Sequence[Grouping], select: Callable[[DataFrame, Column], DataFrame]
) -> DataFrame:
    """What `select` makes of the rows, once for each `grouping` and `level` that a row is in.

    It is given the rows and their `keys`, which must be the first column that it gives.
    """
    lists, parts = rows.plan.lists, []
    for column in [None, *lists]:
        indices = []
        for index, grouping in enumerate(groupings):
            if column == next((name for name in grouping if name in lists), None):
                indices.append(index)
        if indices:
            view = rows.of_list(column)
            keys = F.array(*(view.key(groupings[index]) for index in indices)).alias("keys")
            part = by_grouping(select(view.df, keys))
            parts.append(part.withColumn("grouping", pick(indices, F.col("grouping"))) if lists else part)
    return stacked(parts)


def with_parent(
    children: DataFrame,
    tally: Tally,
    tier: int,
    source: DataFrame,
    renamed: Mapping[str, str],
    also: Sequence[str] = (),
) -> DataFrame:
    """Bring the `renamed` columns of `source` from each level's parent at a `tier`, where 0 is the farthest.

    The columns in `also` must be equal too.
    """
    parent_groupings = []
    for grouping in tally.groupings:
        parent = grouping[: tier + 1]
        parent_groupings.append(tally.groupings.index(parent) if parent in tally.groupings else _NO_GROUPING)

    join_keys = {f"parent_{name}": F.col(name) for name in ("grouping", "level", *also)}
    brought = {new: F.col(old) for old, new in renamed.items()}
    parents = source.where(F.col("grouping").isin(parent_groupings)).select(*named(join_keys | brought))
    is_parent = [
        F.col("parent_grouping") == pick(parent_groupings, F.col("grouping")),
        F.col("parent_level").eqNullSafe(key_columns.leading(F.col("level"), tier + 1)),
        *(F.col(f"parent_{name}") == F.col(name) for name in also),
    ]
    return children.join(parents, is_parent, how="left").drop(*join_keys)
