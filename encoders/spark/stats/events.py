"""Events along a timeline, and those of their running totals that are few enough for the driver to hold."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from outfold.spark.engine.columns import one_row_each, total
from outfold.spark.inputs.rows import Rows
from outfold.spark.stats.buckets import Buckets

Totals = dict[str, int]  # of each accumulator

_PEAK = "peak_"


def peak(name: str) -> str:
    """The name of an accumulator that keeps the greatest of its amounts in place of their sum. None is below 0."""
    return _PEAK + name


def accumulated(accumulator: str, amounts: str) -> Column:
    """An aggregate of a column."""
    return F.max(amounts) if accumulator.startswith(_PEAK) else F.sum(amounts)


def combined(accumulator: str, amounts: Sequence[Column]) -> Column:
    return reduce(F.greatest, amounts) if accumulator.startswith(_PEAK) else total(amounts)


class Event(NamedTuple):
    """Each row's `amounts` count for every position after `at`, or for none where that is null.

    Most events lie at one of a few fixed distances `ahead` of their own row's position. Those are *inline*: they stay
    on the row, and a window frame that trails by that distance adds them up. The rest are *detached*, and join the
    shuffle as rows of their own.
    """

    at: Column
    amounts: Mapping[str, Column]  # by accumulator
    ahead: Sequence[int] = ()
    may_detach: bool = False  # whether some may lie at another distance
    meaning: Mapping[str, Hashable] = {}  # by accumulator. Inline amounts of one meaning are equal in every row

    def amount(self, accumulator: str) -> Column:
        return self.amounts[accumulator] if accumulator in self.amounts else F.lit(0).cast("long")


def accumulators_in(events: Iterable[Event]) -> list[str]:
    return [*dict.fromkeys(name for event in events for name in event.amounts)]


class BucketOffset(NamedTuple):
    """The totals of a hot level's events in the buckets before this one."""

    level: str | None
    bucket: int
    totals: Totals


class EventTotals(NamedTuple):
    rows: Rows
    events: Sequence[Event]
    accumulators: Sequence[str]

    def collect_before(self, positions: Sequence[int]) -> Iterator[tuple[int, Totals]]:
        """The totals over all levels before each of the rising `positions`."""
        changes = self._one_row_each().groupBy("at").agg(*self._sums()).collect()
        return self._accumulated(changes, positions)

    def collect_offsets(self, keys: Sequence[Column], buckets: Buckets) -> list[list[BucketOffset]]:
        """For each grouping, whose levels are one of the `keys`, the offset of every bucket of its hot levels."""
        offsets: list[list[BucketOffset]] = [[] for _ in keys]
        hot_levels, levels = [], []
        for grouping, level in enumerate(keys):
            if buckets.hot[grouping]:
                hot_levels.append(F.when(buckets.is_hot(grouping, level), grouping))
                levels.append(level)
        if not hot_levels:
            return offsets

        events = self._one_row_each(F.array(*hot_levels).alias("hot"), F.array(*levels).alias("levels"))
        of_groupings = [{"grouping": F.col("hot")[at], "level": F.col("levels")[at]} for at in range(len(levels))]
        events = one_row_each(events, of_groupings, "at", *self.accumulators)
        by_bucket = events.where(F.col("grouping").isNotNull()).withColumn("at", buckets.index("at"))
        changes_by_level = defaultdict(list)
        for row in by_bucket.groupBy("grouping", "level", "at").agg(*self._sums()).collect():
            changes_by_level[row.grouping, row.level].append(row)

        for (grouping, hot_level), changes in changes_by_level.items():
            for bucket, totals in self._accumulated(changes, range(len(buckets))):
                offsets[grouping].append(BucketOffset(hot_level, bucket, totals))
        return offsets

    def _one_row_each(self, *carried: Column) -> DataFrame:
        """A row for each event that happens, with `at`, its amounts and the `carried` columns of its own row."""
        records = []
        for event in self.events:
            records.append({"at": event.at} | {each: event.amount(each) for each in self.accumulators})
        return one_row_each(self.rows.df, records, *carried).where(F.col("at").isNotNull())

    def _sums(self) -> list[Column]:
        return [accumulated(name, name).alias(name) for name in self.accumulators]

    def _accumulated(self, changes: Iterable[Row], places: Iterable[int]) -> Iterator[tuple[int, Totals]]:
        """Each of the rising places, with the sum of the changes `at` an earlier one."""
        latest_first = sorted(changes, key=lambda change: -change.at)
        totals = dict.fromkeys(self.accumulators, 0)
        for place in places:
            while latest_first and latest_first[-1].at < place:
                change = latest_first.pop()
                totals = {name: _after(name, value, change[name]) for name, value in totals.items()}
            yield place, totals


def _after(accumulator: str, value: int, change: int) -> int:
    return max(value, change) if accumulator.startswith(_PEAK) else value + change
