"""Events along a timeline, and those of their running totals that are few enough for the driver to hold."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from ..rows import Rows
from .buckets import Buckets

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


class Opening(NamedTuple):
    """The sum of a split level's events in the buckets before this one."""

    level: str | None
    bucket: int
    balance: Balance


class Ledger(NamedTuple):
    rows: Rows
    events: Sequence[Event]
    words: Sequence[str]

    def before(self, stops: Sequence[int]) -> Iterator[tuple[int, Balance]]:
        """The sum over all levels at each of the rising `stops`."""
        return self._balances(self._entries().groupBy("at").agg(*self._sums()).collect(), stops)

    def openings(self, grains: Sequence[tuple[str, ...]], buckets: Buckets) -> list[list[Opening]]:
        """Those of each grain."""
        openings: list[list[Opening]] = [[] for _ in grains]
        split = [
            F.when(buckets.is_hot(at, level), F.struct(F.lit(at).alias("grain"), level.alias("level")))
            for at, level in enumerate(map(self.rows.key, grains))
            if buckets.hot[at]
        ]
        if not split:
            return openings
        entries = self._entries(F.array(*split).alias("split")).select("*", F.inline("split"))
        entries = entries.where(F.col("grain").isNotNull()).withColumn("at", buckets.index("at"))
        changes = defaultdict(list)
        for row in entries.groupBy("grain", "level", "at").agg(*self._sums()).collect():
            changes[row.grain, row.level].append(row)
        for (grain, level), its in changes.items():
            openings[grain] += [Opening(level, *each) for each in self._balances(its, range(len(buckets)))]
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
