"""Running sums in which each row's weight halves with its age.

A running sum cannot rescale itself as it goes, so a long history is cut into *epochs*. Each event is added to two
pairs of epochs, staggered by one, and is weighted from the start of each. A row reads the pair that ends with the epoch
of its level's newest event. What that leaves out weighs less than 2⁻¹⁵⁰ of that event.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.aggregates.sums import Sums
from outfold.spark.engine.columns import one_row_each, own
from outfold.spark.stats import decay, interleaving
from outfold.spark.stats.decay import Decay
from outfold.spark.stats.events import Event
from outfold.spark.stats.interleaving import BUCKET, LEVEL, POSITION, so_far
from outfold.spark.stats.packing import Packing, ReadAccumulator
from outfold.spark.stats.running_sums import Shuffle

_HALF_LIVES_IN_AN_EPOCH = 150  # two epochs' growth still leaves room for the square of a label of 1e100

_MOMENT = "moment"  # among the accumulators: the time of the newest event, at which the others stand
_TIME, _NEWEST = own("event_time"), own("newest")


@dataclass(frozen=True)
class DecayedSums:
    """For one source, and so for one set of events, under any number of half lives."""

    events: Sequence[Event]  # with the amounts of all the packings
    time: Column  # from which a row's age is counted
    extent: tuple[int, int]  # the earliest and the latest time
    packings: Sequence[tuple[Packing, Decay]]  # plain ones
    merges_events = False

    @property
    def accumulators(self) -> list[str]:
        return [_MOMENT, *self._decays]

    def sums(self, at: int, of_level: ReadAccumulator, of_all: ReadAccumulator, cut: Column) -> Sums:
        packing, its_decay = self.packings[at]
        return Sums(its_decay.at_cut(packing.unpack(of_level).measures, of_level(_MOMENT), of_all(_MOMENT), cut))

    @property
    def _decays(self) -> dict[str, tuple[str, Decay]]:
        """The measure and the decay of each accumulator."""
        decays: dict[str, tuple[str, Decay]] = {}
        for packing, its_decay in self.packings:
            decays |= {slot.accumulator: (measure, its_decay) for measure, (slot,) in packing.slots.items()}
        return decays

    def added_to(self, frame: DataFrame, shuffle: Shuffle, names: Mapping[str, str]) -> DataFrame:
        amounts = {own(accumulator): each for accumulator, each in self._decays.items()}
        merge = partial(decay.merged, keys=[LEVEL, BUCKET], moment=_TIME, sums=amounts)
        together = interleaving.interleaved(frame, self._event_rows(shuffle), shuffle, merge)
        together = together.withColumn(_NEWEST, F.max(_TIME).over(so_far()))

        sums = {names[_MOMENT]: F.col(_NEWEST)}
        for accumulator, (measure, its_decay) in self._decays.items():
            sums[names[accumulator]] = self._running_sum(F.col(own(accumulator)), measure, its_decay)
        return interleaving.rows_of(frame, together, sums)

    def _event_rows(self, shuffle: Shuffle) -> DataFrame:
        """A row that weighs nothing has no events, so it is never the newest."""
        records = []
        for event in self.events:
            records.append({POSITION: event.at} | {own(name): event.amounts[name] for name in self._decays})
        events = one_row_each(shuffle.rows.df, records, shuffle.level.alias(LEVEL), self.time.alias(_TIME))
        (weight,) = self.packings[0][0].slots["n"]
        return events.where(F.col(POSITION).isNotNull() & (F.col(own(weight.accumulator)) != 0))

    def _running_sum(self, amount: Column, measure: str, its_decay: Decay) -> Column:
        """As it stands at the newest event."""
        earliest, latest = self.extent
        epoch = _HALF_LIVES_IN_AN_EPOCH * its_decay.half_life

        def since(start: Column, *within: Column) -> Column:
            summed = F.sum(its_decay.moved(measure, amount, F.col(_TIME), to=start)).over(so_far(*within))
            return its_decay.moved(measure, summed, start, to=F.col(_NEWEST))

        if measure == "rows" or latest - earliest < 2 * epoch:
            return since(F.lit(earliest))
        starts = [F.col(_NEWEST) - F.pmod(F.col(_NEWEST) + stagger, F.lit(2 * epoch)) for stagger in (0, epoch)]
        first, second = (since(start, start) for start in starts)
        return F.when(starts[0] < starts[1], first).otherwise(second)
