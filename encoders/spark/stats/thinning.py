"""Leaving out early what a spine cannot see: the levels that it lacks, and the time between its positions."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.spark.engine import broadcasts
from outfold.spark.engine.columns import own
from outfold.spark.inputs.rows import Rows
from outfold.spark.stats.events import accumulated
from outfold.spark.stats.groupings import by_grouping
from outfold.spec.plan import Grouping

STOPS = own("stops")  # the rising positions at which the spine reads a row's level
_ASKED, _PASSED = own("asked"), own("stops_passed")


def in_levels_of(df: DataFrame, level: Column, spine: DataFrame, of_spine: Column, is_small: bool) -> DataFrame:
    """Only the rows whose `level` the spine has. Hashes are quicker to probe, and a collision only keeps more."""
    asked = spine.select(F.xxhash64(of_spine).alias(_ASKED)).distinct()
    return df.join(asked.hint("broadcast") if is_small else asked, F.xxhash64(level) == F.col(_ASKED), how="left_semi")


def asked_for(levels: DataFrame, spine: Rows, groupings: Sequence[Grouping], budget: float) -> DataFrame:
    """Of a frame by `grouping` and `level`, only the levels that the spine has."""
    asking = by_grouping(spine.df.select(F.array(*map(spine.key, groupings)).alias("keys")))
    is_small = broadcasts.size(spine.count * len(groupings), text_bytes=0, numbers=0) < budget
    level = F.struct("grouping", "level")
    return in_levels_of(levels, level, asking, level, is_small)


def with_stops(df: DataFrame, level: Column, spine: DataFrame, of_spine: Column, position: Column) -> DataFrame:
    """The same for a spine that can be broadcast, and each row gains its level's `STOPS`."""
    asked = spine.groupBy(F.xxhash64(of_spine).alias(_ASKED)).agg(F.sort_array(F.collect_set(position)).alias(STOPS))
    return df.join(asked.hint("broadcast"), F.xxhash64(level) == F.col(_ASKED), how="inner")


def merged_between_stops(events: DataFrame, accumulators: Sequence[str], most_stops: int) -> DataFrame:
    """The `level`'s events between two of its `STOPS` as one, so that no more are shuffled than the spine has rows."""
    # A binary search for the number of stops at or before each event, one bit of that number a step.
    passed = F.col(_PASSED)
    events = events.withColumn(_PASSED, F.lit(0))
    for bit in reversed(range(most_stops.bit_length())):
        further = passed + 2**bit
        events = events.withColumn(_PASSED, F.when(F.get(STOPS, further - 1) <= F.col("at"), further).otherwise(passed))

    # `at` is an aggregate and no key, or Spark would push a later filter on it down through every step of the search.
    totals = [accumulated(name, name).alias(name) for name in accumulators]
    return events.groupBy("level", _PASSED).agg(F.min("at").alias("at"), *totals).drop(_PASSED)
