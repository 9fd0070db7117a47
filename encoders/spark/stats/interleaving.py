"""Running sums over events that are all rows of their own, and are sorted in among the rows that read them."""

from collections.abc import Callable, Mapping

from pyspark.sql import Column, DataFrame, Window, WindowSpec
from pyspark.sql import functions as F

from outfold.spark.engine.columns import col, named, own, stacked
from outfold.spark.stats.events import accumulated
from outfold.spark.stats.running_sums import Shuffle

LEVEL, BUCKET, POSITION = own("key"), own("bucket"), own("position")
_IS_EVENT = own("is_event")

Merge = Callable[[DataFrame], DataFrame]  # to one event for each `LEVEL` and `BUCKET`, which stands for all of theirs


def merging(accumulator_of: Mapping[str, str]) -> Merge:
    """The usual `Merge`, from the accumulator that each of the events' columns adds to."""
    totals = [accumulated(accumulator, name).alias(name) for name, accumulator in accumulator_of.items()]
    return lambda events: events.groupBy(LEVEL, BUCKET).agg(*totals)


def interleaved(frame: DataFrame, events: DataFrame, shuffle: Shuffle, merge: Merge) -> DataFrame:
    """The frame's rows together with the `events`, which have a `LEVEL` and a `POSITION`."""
    bucket = shuffle.bucket_of(LEVEL, POSITION)
    readers = frame.withColumns({LEVEL: shuffle.level_of_reader, POSITION: shuffle.position}).withColumn(BUCKET, bucket)
    events = events.withColumn(BUCKET, bucket)
    if shuffle.has_hot_levels:
        events = stacked([events, offsets(events, shuffle, merge)])
    return stacked([readers.withColumn(_IS_EVENT, F.lit(False)), events.withColumn(_IS_EVENT, F.lit(True))])


def so_far(*within: Column | str) -> WindowSpec:
    """For one of the frame's rows: the events of its level that lie strictly before it."""
    in_order = Window.partitionBy(LEVEL, BUCKET, *within).orderBy(POSITION, _IS_EVENT)
    return in_order.rowsBetween(Window.unboundedPreceding, Window.currentRow)


def rows_of(frame: DataFrame, together: DataFrame, sums: Mapping[str, Column]) -> DataFrame:
    """The frame's own rows again, with the `sums`."""
    summed = together.select(*map(col, frame.columns), _IS_EVENT, *named(sums))
    return summed.where(~F.col(_IS_EVENT)).drop(_IS_EVENT)


def with_sums(frame: DataFrame, events: DataFrame, shuffle: Shuffle, names: Mapping[str, str]) -> DataFrame:
    """The frame with each accumulator's plain running sum under its name. `events` hold its amounts as `own` ones."""
    together = interleaved(frame, events, shuffle, merging({own(accumulator): accumulator for accumulator in names}))
    sums = {}
    for accumulator, name in names.items():
        sums[name] = F.coalesce(accumulated(accumulator, own(accumulator)).over(so_far()), F.lit(0))
    return rows_of(frame, together, sums)


def offsets(events: DataFrame, shuffle: Shuffle, merge: Merge) -> DataFrame:
    """A hot level's merged events, once for each later bucket. They have no position, and so sort first there."""
    last = len(shuffle.buckets) - 1
    is_hot = shuffle.buckets.is_hot(shuffle.grouping, F.col(LEVEL))
    merged = merge(events.where(is_hot & (F.col(BUCKET) < last)))
    return merged.withColumn(BUCKET, F.explode(F.sequence(F.col(BUCKET) + 1, F.lit(last))))
