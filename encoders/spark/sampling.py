"""Samples of a Spark frame, brought to the driver as Arrow tables."""

from collections.abc import Sequence
from functools import cached_property

import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from outfold.spark.engine.columns import col, own
from outfold.spark.engine.differences import collect_arrow

_TICKET = own("ticket")


class Sampler:
    def __init__(self, df: DataFrame, columns: Sequence[str]) -> None:
        self._df, self._columns = df, columns

    @cached_property
    def count(self) -> int:
        return self._df.count()

    def first(self, most: int) -> pa.Table:
        return self._collect(self._df.limit(most))

    def rows(self, most: int) -> pa.Table:
        """All the rows, or about so many at random."""
        fraction = most / max(self.count, most)
        return self._collect(self._df.sample(fraction=fraction, seed=0).limit(2 * most))

    def evenly(self, most: int, label: str) -> pa.Table:
        """About so many rows at most, with up to an equal part of the places for each value of a column of labels."""
        value = F.xxhash64(col(label))  # which null has too
        sizes = self._df.groupBy(value).count().collect()
        chances = {hashed: min(most / len(sizes) / size, 1.0) for hashed, size in sizes}
        return self._collect(self._df.sampleBy(value, chances, seed=0))

    def whole_levels(self, most: int, grouping: Sequence[str]) -> pa.Table:
        """Every row of some random levels, up to `most` rows. A level with more than that is never drawn."""
        # Each level draws a ticket, and the lowest tickets are taken for as long as their rows fit.
        ticketed = self._df.withColumn(_TICKET, F.xxhash64(*map(col, grouping)))
        sizes = ticketed.groupBy(_TICKET).count().where(F.col("count") <= most)
        in_turn = Window.partitionBy(F.lit(0)).orderBy(_TICKET).rowsBetween(Window.unboundedPreceding, 0)
        so_far = F.sum("count").over(in_turn)
        drawn = sizes.orderBy(_TICKET).limit(most).withColumn("so_far", so_far).where(F.col("so_far") <= most)
        return self._collect(ticketed.join(F.broadcast(drawn), _TICKET, how="left_semi"))

    def distinct(self, name: str, most: int) -> pa.Array:
        """Up to so many of a column's values, however rare they are."""
        return collect_arrow(self._df.select(col(name)).distinct().limit(most))[0].combine_chunks()

    def never_repeats(self, name: str) -> bool:
        """Nor is it ever null."""
        return self._df.agg(F.count_distinct(col(name))).collect()[0][0] == self.count

    def _collect(self, drawn: DataFrame) -> pa.Table:
        return collect_arrow(drawn.select(*map(col, self._columns)))
