"""Running sums over only a level's latest few times.

A row's time counts until it is *pushed out*: until so many later times of its level have become visible. That moment
is found on a narrow table, and then the row is one that begins and ends like any other.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from outfold.aggregates.outputs import EARLIEST
from outfold.aggregates.sums import Sums
from outfold.spark.engine.columns import named, one_row_each
from outfold.spark.stats.events import Event, as_rows
from outfold.spark.stats.packing import Packing, ReadAccumulator
from outfold.spark.stats.running_sums import Shuffle
from outfold.spec.plan import Tally

_MOMENT = "moment"  # a row's own time


@dataclass(frozen=True)
class LatestTimes:
    """For the tallies of one source that have `times` and read a label."""

    tallies: Sequence[Tally]
    packing: Packing  # of the events' amounts
    events: Sequence[Event]  # as if no row were ever pushed out
    time: Column
    counts: Column  # whether the row weighs anything

    @property
    def accumulators(self) -> list[str]:
        return [of_tally(name, tally) for tally in self.tallies for name in self.packing.accumulators]

    def sums(self, tally: Tally, read: ReadAccumulator) -> Sums:
        return self.packing.unpack(lambda accumulator: read(of_tally(accumulator, tally)))

    def changes(self, shuffle: Shuffle) -> DataFrame | None:
        """How the accumulators of a `level` change `at` each position. None if no tally reads the shuffle's levels."""
        rows = shuffle.rows_for([aggregate.feature.path for tally in self.tallies for aggregate in tally.aggregates])
        if rows is None:
            return None
        steps, may_be_late = self._steps(rows, shuffle), self.tallies[0].source.label_time
        changes = self._in_any_order(steps) if may_be_late else self._in_turn(steps)
        return changes.groupBy("level", "at").agg(*_sums(self.accumulators))

    def _in_turn(self, steps: DataFrame) -> DataFrame:
        """Each time pushes out the one so many before it."""
        by_time = Window.partitionBy("level").orderBy(_MOMENT)
        changes = {}
        for tally in self.tallies:
            for name in self.packing.accumulators:
                pushed_out = F.coalesce(F.lag(name, tally.horizon.times).over(by_time), F.lit(0))
                changes[of_tally(name, tally)] = F.col(name) - pushed_out
        return steps.select("level", "at", *named(changes))

    def _in_any_order(self, steps: DataFrame) -> DataFrame:
        """A label that comes late may have been pushed out before it is known, and then it never counts."""
        nothing = dict.fromkeys(self.accumulators, F.lit(0).cast("long"))
        records = []
        for tally in self.tallies:
            pushed_out = F.col(_pushed_out(tally.horizon.times))
            ever_counts = pushed_out.isNull() | (F.col("at") < pushed_out)
            amounts = {of_tally(name, tally): F.col(name) for name in self.packing.accumulators}
            taken_away = {name: -amount for name, amount in amounts.items()}
            records.append({"at": F.when(ever_counts, F.col("at"))} | nothing | amounts)
            records.append({"at": F.when(ever_counts, pushed_out)} | nothing | taken_away)
        return one_row_each(self._with_ends(steps), records, "level").where(F.col("at").isNotNull())

    def _steps(self, rows: DataFrame, shuffle: Shuffle) -> DataFrame:
        """The events' amounts by `level`, by their rows' `moment` and by where they are `at`."""
        carried = shuffle.level.alias("level"), F.when(self.counts, self.time).alias(_MOMENT)
        events = as_rows(rows, self.events, self.packing.accumulators, *carried).where(F.col(_MOMENT).isNotNull())
        if not shuffle.has_hot_levels:  # one shuffle then serves all the steps
            events = events.repartition("level")
        return events.groupBy("level", _MOMENT, "at").agg(*_sums(self.packing.accumulators))

    def _with_ends(self, steps: DataFrame) -> DataFrame:
        """With the position at which each step's time is pushed out of each tally, or null if it never is."""
        all_times, at = [tally.horizon.times for tally in self.tallies], F.col("at")

        # K later times are visible as soon as one of them is, together with K - 1 that are later still.
        later = Window.partitionBy("level").orderBy("back").rangeBetween(Window.unboundedPreceding, -1)
        steps = steps.withColumn("back", -F.col(_MOMENT)).withColumn(_pushed_out(1), F.min(at).over(later))
        for times in range(2, max(all_times) + 1):
            fewer = F.col(_pushed_out(times - 1))
            with_the_later = F.when(fewer.isNotNull(), F.greatest(at, fewer))
            steps = steps.withColumn(_pushed_out(times), F.min(with_the_later).over(later))
        return steps


def rank(tally: Tally, keys: Sequence[str]) -> Column:
    """Among rows with a `moment`: 1 at the time that the tally reads first, 2 at the next, and so on."""
    moment = F.col("moment")
    in_turn = moment.asc() if tally.horizon.times == EARLIEST else moment.desc()
    return F.dense_rank().over(Window.partitionBy(*keys).orderBy(in_turn))


def within_times(df: DataFrame, tally: Tally, keys: Sequence[str]) -> DataFrame:
    """For each of the `keys`, only the rows whose `moment` is among the tally's times."""
    ranked = df.withColumn("rank", rank(tally, keys))
    return ranked.where(F.col("rank") <= abs(tally.horizon.times)).drop("rank")


def of_tally(accumulator: str, tally: Tally) -> str:
    return f"{accumulator}t{tally.index}"


def _pushed_out(times: int) -> str:
    return f"pushed_out{times}"


def _sums(names: Sequence[str]) -> list[Column]:
    return [F.sum(name).alias(name) for name in names]
