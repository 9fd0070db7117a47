"""A level's latest few times, found among the rows that the running window has already sorted.

A *visit* is the rows of one level that share a time, and of which at least one has a label that counts. The first such
row *opens* it. Where visits become visible in their own order, each row adds its own label, and the row that opens a
visit also takes out the visit so many before it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from outfold.spark.engine import row_by_row
from outfold.spark.engine.columns import own
from outfold.spark.stats import trailing_sums
from outfold.spark.stats.events import Event
from outfold.spark.stats.interleaving import POSITION
from outfold.spark.stats.latest_times import LatestTimes, of_tally
from outfold.spark.stats.running_sums import Shuffle
from outfold.spark.stats.trailing_sums import PARTITION, Frame

_TIME = own("time")
_ORDER = (POSITION, _TIME)


@dataclass(frozen=True)
class Visits:
    latest_times: Sequence[LatestTimes]  # of each source

    @classmethod
    def of(cls, latest_times: Sequence[LatestTimes], shuffle: Shuffle) -> "Visits | None":
        """None if there are none to find, or if no one task meets all of a level's visits in turn."""
        if not latest_times or shuffle.has_hot_levels or not all(each.come_in_turn for each in latest_times):
            return None
        return cls(latest_times) if row_by_row.runs(shuffle.rows.df) else None

    @property
    def brought_along(self) -> dict[str, Column]:
        """The working columns that the input's rows take into the shuffle."""
        columns = {_TIME: self.latest_times[0].time}
        for source, latest in enumerate(self.latest_times):
            (label,) = latest.events
            columns |= {_counts(source): latest.counts, _at(source): label.at}
            columns |= {_own(source, name): amount for name, amount in label.amounts.items()}
        return columns

    @property
    def order(self) -> Column:
        """Nearly that of the positions, but finer."""
        return F.coalesce(_TIME, POSITION)

    @property
    def frames(self) -> list[Frame]:
        return [*trailing_sums.events_by_frame(self._events)]

    def with_amounts(self, rows: DataFrame) -> DataFrame:
        """The shuffled rows, with the working columns of the `frames`."""
        return rows.withColumns(self._totals_before).withColumns(trailing_sums.inline_amounts(self._events))

    @property
    def _totals_before(self) -> dict[str, Column]:
        """In a row that opens a visit, the totals of the level's earlier visits. They are null in any other row."""
        earlier = Window.partitionBy(*PARTITION).orderBy(*_ORDER).rowsBetween(Window.unboundedPreceding, -1)
        totals = {}
        for source, latest in enumerate(self.latest_times):
            counts = F.col(_counts(source))
            previous_visit = F.max(F.when(counts, F.col(_TIME))).over(earlier)
            opens = counts & ~previous_visit.eqNullSafe(F.col(_TIME))
            for name in latest.packing.accumulators:
                total = F.coalesce(F.sum(_own(source, name)).over(earlier), F.lit(0))
                totals[_before(source, name)] = F.when(opens, total)
        return totals

    @cached_property
    def _events(self) -> list[Event]:
        events = []
        for source, latest in enumerate(self.latest_times):
            amounts = {}
            for tally in latest.tallies:
                for name in latest.packing.accumulators:
                    pushed_out = _visit(_before(source, name), back=tally.horizon.times)
                    amounts[of_tally(name, tally)] = F.col(_own(source, name)) - pushed_out
            events.append(Event(F.col(_at(source)), amounts, latest.events[0].ahead))
        return events


def _visit(before: str, back: int) -> Column:
    """In a row that opens a visit, the total of the one so many `back`. It is 0 in any other row."""

    def total_before(back: int) -> Column:
        return row_by_row.lag_past_nulls(before, back, PARTITION, _ORDER) if back else F.col(before)

    visit = F.when(F.col(before).isNotNull(), total_before(back - 1) - total_before(back))
    return F.coalesce(visit, F.lit(0))


def _counts(source: int) -> str:
    return own("label_counts", source)


def _at(source: int) -> str:
    return own("label_at", source)


def _own(source: int, accumulator: str) -> str:
    return own("label", source, accumulator)


def _before(source: int, accumulator: str) -> str:
    return own("before_visit", source, accumulator)
