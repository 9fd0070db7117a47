"""Events along a timeline, and those of their running totals that are few enough for the driver to hold."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from outfold.inputs.rows import Rows
from outfold.stats.buckets import Buckets

Balance = dict[str, int]  # of each word


class Event(NamedTuple):
    """`words` count for every position after `at`, or for none where that is null.

    Most events lie a fixed distance `ahead` of their own row's position. Those ride on the row, and a window
    frame that trails by that distance adds them up. The rest join the shuffle as rows of their own.
    """

    at: Column
    words: Mapping[str, Column]
    ahead: int | None = None
    strays: bool = False  # whether some may lie at another distance

    def adds(self, word: str) -> Column:
        return self.words[word] if word in self.words else F.lit(0).cast("long")


class BucketOffset(NamedTuple):
    """The sum of a split level's events in the buckets before this one."""

    level: str | None
    bucket: int
    balance: Balance


class EventTotals(NamedTuple):
    rows: Rows
    events: Sequence[Event]
    words: Sequence[str]

    def before(self, stops: Sequence[int]) -> Iterator[tuple[int, Balance]]:
        """The sum over all levels at each of the rising `stops`."""
        return self._balances(self._entries().groupBy("at").agg(*self._sums()).collect(), stops)

    def openings(self, groupings: Sequence[tuple[str, ...]], buckets: Buckets) -> list[list[BucketOffset]]:
        """Those of each grouping."""
        openings: list[list[BucketOffset]] = [[] for _ in groupings]
        split = [
            F.when(buckets.is_hot(at, level), F.struct(F.lit(at).alias("grouping"), level.alias("level")))
            for at, level in enumerate(map(self.rows.key, groupings))
            if buckets.hot[at]
        ]
        if not split:
            return openings
        entries = self._entries(F.array(*split).alias("split")).select("*", F.inline("split"))
        entries = entries.where(F.col("grouping").isNotNull()).withColumn("at", buckets.index("at"))
        changes = defaultdict(list)
        for row in entries.groupBy("grouping", "level", "at").agg(*self._sums()).collect():
            changes[row.grouping, row.level].append(row)
        for (grouping, level), its in changes.items():
            openings[grouping] += [BucketOffset(level, *each) for each in self._balances(its, range(len(buckets)))]
        return openings

    def _entries(self, *carried: Column) -> DataFrame:
        each = [
            F.struct(event.at.alias("at"), *(event.adds(word).alias(word) for word in self.words))
            for event in self.events
        ]
        return self.rows.df.select(*carried, F.inline(F.array(*each))).where(F.col("at").isNotNull())

    def _sums(self) -> list[Column]:
        return [F.sum(word).alias(word) for word in self.words]

    def _balances(self, changes: Iterable[Row], stops: Iterable[int]) -> Iterator[tuple[int, Balance]]:
        """Each stop, with the sum of the changes `at` an earlier place."""
        waiting, balance = sorted(changes, key=lambda row: -row.at), dict.fromkeys(self.words, 0)
        for stop in stops:
            while waiting and waiting[-1].at < stop:
                change = waiting.pop()
                balance = {word: value + change[word] for word, value in balance.items()}
            yield stop, balance
