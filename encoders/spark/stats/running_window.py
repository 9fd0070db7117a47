"""One grouping's running sums: a shuffle by level, and a window over each level's rows in the order of position.

Three kinds of row go through the window: the input's rows, with their inline events; a row for each detached event;
and a row for each bucket's offset. Only the input's rows come out. The accumulators are whole numbers, so an event that
takes a row out again leaves no trace of it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.spark.engine.columns import Passengers, named, one_row_each, own, stacked
from outfold.spark.stats import interleaving, thinning, trailing_sums
from outfold.spark.stats.events import Event, accumulators_in, as_rows
from outfold.spark.stats.interleaving import BUCKET, LEVEL, POSITION
from outfold.spark.stats.latest_times import LatestTimes
from outfold.spark.stats.running_sums import Shuffle
from outfold.spark.stats.thinning import STOPS
from outfold.spark.stats.trailing_sums import HASH, Frame

_IS_INPUT = own("is_input")


@dataclass(frozen=True)
class PlainSums:
    """The `Summer` for events that count in full for as long as they count."""

    events: Sequence[Event]  # the first has an `ahead`
    accumulators: Sequence[str]
    discrete: bool = True  # whether positions are longs
    latest_times: Sequence[LatestTimes] = ()  # whose accumulators change by events of the level, and not of a row

    @property
    def merges_events(self) -> bool:
        return not self.latest_times

    def added_to(self, frame: DataFrame, shuffle: Shuffle, names: Mapping[str, str]) -> DataFrame:
        changes = [latest.changes(shuffle) for latest in self.latest_times]
        of_levels = [events for events in changes if events is not None]
        if shuffle.level_in_spine is None:
            return RunningWindow(shuffle, self.events, self.discrete, of_levels).added_to(frame, names)

        # A spine's rows have no events to keep inline, so all are rows of their own.
        history = shuffle.rows.df
        stops = [F.col(STOPS)] if STOPS in history.columns else []
        events = as_rows(history, self.events, self.accumulators, shuffle.level.alias("level"), *stops)
        if stops:
            events = thinning.merged_between_stops(events, self.accumulators, shuffle.spine_rows)
        renamed = {"level": LEVEL, "at": POSITION} | {name: own(name) for name in names}
        events = stacked([events, *of_levels]).withColumnsRenamed(renamed)
        return interleaving.with_sums(frame, events, shuffle, names)


@dataclass(frozen=True)
class RunningWindow:
    shuffle: Shuffle
    events: Sequence[Event]  # the first has an `ahead`, and its window frame also sums the rows of other kinds
    discrete: bool  # whether positions are longs
    changes: Sequence[DataFrame]  # more events, each with a `level`, where it is `at`, and some accumulators

    def added_to(self, frame: DataFrame, names: Mapping[str, str]) -> DataFrame:
        passengers, others = self._passengers(frame), self._other_rows([*names])
        rows = self._presorted(stacked([self._input_rows(frame, passengers), *others]))

        frames = [*trailing_sums.events_by_frame(self.events)]
        carried = {name for kind in others for name in kind.columns}
        frames += [each for each in map(self._first_frame, names) if each.amount in carried and each not in frames]

        meanings = {} if others else trailing_sums.meanings(self.events)
        summed = trailing_sums.with_sums(rows, frames, meanings, names, self.discrete)
        return summed.where(F.col(_IS_INPUT)).select(*passengers.unpacked, *names.values())

    def _passengers(self, frame: DataFrame) -> Passengers:
        """Columns that the spec does not read stay loose, so that a query that needs none of them reads none."""
        read = self.shuffle.rows.plan.input_columns
        bundled = [name for name in frame.columns if name in read or name.startswith(own())]
        return Passengers.of(bundled, loose=[name for name in frame.columns if name not in bundled])

    def _input_rows(self, frame: DataFrame, passengers: Passengers) -> DataFrame:
        added = {BUCKET: self._bucket_of(POSITION), _IS_INPUT: F.lit(True)}
        added |= trailing_sums.inline_amounts(self._on_their_rows)
        return self._placed(frame).select(*passengers.packed, LEVEL, POSITION, *named(added))

    def _other_rows(self, accumulators: Sequence[str]) -> list[DataFrame]:
        looks_ahead = any(ahead for event in self.events for ahead in event.ahead)
        may_cross_buckets = looks_ahead and self.shuffle.has_hot_levels
        kinds = [self._posed(changes).drop("at") for changes in self.changes]
        if may_cross_buckets or any(event.may_detach for event in self.events):
            kinds.append(self._detached_rows())
        if self.shuffle.has_hot_levels:
            kinds.append(self._offset_rows(accumulators))
        return kinds

    def _placed(self, df: DataFrame) -> DataFrame:
        """With the level, the position and each event's place as working columns."""
        places = {_at(index): event.at for index, event in enumerate(self.events)}
        return df.withColumns({LEVEL: self.shuffle.level, POSITION: self.shuffle.position, **places})

    def _bucket_of(self, column: str) -> Column:
        return self.shuffle.bucket_of(LEVEL, column)

    @cached_property
    def _on_their_rows(self) -> list[Event]:
        """The events of the placed rows, without those that lie in another bucket than their row."""
        events = []
        for index, event in enumerate(self.events):
            may_stay = self.shuffle.rows.is_among & (self._bucket_of(_at(index)) == self._bucket_of(POSITION))
            events.append(event._replace(at=F.when(may_stay, F.col(_at(index)))))
        return events

    @property
    def _first_distance(self) -> int:
        return self.events[0].ahead[0]

    def _first_frame(self, accumulator: str) -> Frame:
        return Frame(accumulator, self._first_distance)

    def _detached_rows(self) -> DataFrame:
        """Each poses as a row whose first event lies at the detached event's place."""
        accumulators, rows = accumulators_in(self.events), []
        for index, event in enumerate(self._on_their_rows):
            is_inline = reduce(or_, (trailing_sums.lies_at(event, ahead) for ahead in event.ahead), F.lit(False))
            position = F.when(~is_inline, F.col(_at(index)) - self._first_distance)
            amounts = {self._first_frame(name).amount: event.amount(name) for name in accumulators}
            rows.append({BUCKET: self._bucket_of(_at(index)), POSITION: position, **amounts})
        detached = one_row_each(self._placed(self.shuffle.rows.df), rows, LEVEL)
        return detached.where(F.col(POSITION).isNotNull())

    def _posed(self, events: DataFrame) -> DataFrame:
        """Events with a `level` and where they are `at`, posing as detached ones do."""
        amounts = {self._first_frame(name).amount: F.col(name) for name in events.drop("level", "at").columns}
        places = {BUCKET: self._bucket_of("at"), POSITION: F.col("at") - self._first_distance}
        return events.select(F.col("level").alias(LEVEL), "at", *named(amounts)).withColumns(places)

    def _offset_rows(self, accumulators: Sequence[str]) -> DataFrame:
        """For each bucket of a hot level, the totals of all its events in the earlier ones."""
        shuffle = self.shuffle
        of_rows = as_rows(shuffle.rows.df, self.events, accumulators, shuffle.level.alias("level"))
        events = stacked([of_rows, *self.changes])
        accumulator_of = {self._first_frame(name).amount: name for name in accumulators}
        return interleaving.offsets(self._posed(events), shuffle, interleaving.merging(accumulator_of))

    def _presorted(self, df: DataFrame) -> DataFrame:
        """Nearly in the window's order, by one long, which Spark sorts by radix without reading the rows.

        The window's own exact sort then has little to do. Alone, it would compare whole rows within each level.
        """
        high_half = F.shiftleft(F.col(HASH).cast("long"), 32)
        low_half = (self.shuffle.buckets.progress(F.col(POSITION)) * (2**32 - 1)).cast("long")
        hashed = df.withColumn(HASH, F.hash(LEVEL, BUCKET))
        return hashed.repartition(HASH).sortWithinPartitions(high_half + low_half)


def _at(event: int) -> str:
    return own("at", event)
