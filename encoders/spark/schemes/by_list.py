"""Lists of levels under any scheme: an item sees what a row with that one level would see."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from pyspark.sql import Column

from outfold.spark.inputs.rows import Rows
from outfold.spark.stats import pooling
from outfold.spark.stats.visible import VisibleSums


def for_rows_and_items(rows: Rows, positions: Sequence[Column], find: Callable[[Rows], VisibleSums]) -> VisibleSums:
    """What `find` gives for the rows, and for the items of each list. It depends on the `positions` and the levels."""
    if not rows.plan.lists:
        return find(rows)
    plain = rows.of_list(None)
    frame, visible, *_ = find(plain) if plain.plan.tallies else VisibleSums(rows.df, {})
    of_lists = []
    for column in rows.plan.lists:
        digest = digest_of(rows, column, positions)
        items = find(replace(rows, df=rows.df.withColumn(pooling.DIGEST, digest)).of_list(column))
        of_lists.append(pooling.Items(column, items.frame, digest))
        visible = {**visible, **items.visible}
    return VisibleSums(frame, visible, of_lists)


def digest_of(rows: Rows, column: str, positions: Sequence[Column]) -> Column:
    standpoint = [*positions, *(rows.key([name]) for name in rows.plan.beside(column))]
    if rows.spec.noise:
        standpoint.append(rows.key(rows.spec.id))
    return pooling.digest_of(rows.df.schema[column], standpoint)
