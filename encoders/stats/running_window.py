"""One grouping's running sums: a shuffle by level, and a window over each level's rows in the order of position.

Three kinds of row go through the window: the input's rows, with their inline events; a row for each detached event;
and a row for each bucket's offset. Only the input's rows come out. The accumulators are whole numbers, so an event that
takes a row out again leaves no trace of it.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from outfold.engine import engine_of
from outfold.engine.columns import named, one_row_each, own, stacked
from outfold.engine.differences import from_arrow
from outfold.stats import interleaving
from outfold.stats.buckets import Buckets
from outfold.stats.events import BucketOffset, Event, EventTotals, accumulated, combined
from outfold.stats.latest_times import LatestTimes
from outfold.stats.running_sums import AddSums, Shuffle

_HASH = own("hash")
_LEVEL, _BUCKET, _POSITION = interleaving.LEVEL, interleaving.BUCKET, interleaving.POSITION
_IS_INPUT = own("is_input")


@dataclass(frozen=True)
class PlainSums:
    """The `Summer` for events that count in full for as long as they count."""

    events: Sequence[Event]  # the first has an `ahead`
    accumulators: Sequence[str]
    discrete: bool = True  # whether positions are longs
    latest_times: Sequence[LatestTimes] = ()  # whose accumulators change by events of the level, and not of a row

    def prepare(self, shuffles: Sequence[Shuffle]) -> list[AddSums]:
        """One pass finds the offsets for all the shuffles."""
        totals = EventTotals(shuffles[0].rows, self.events, self.accumulators)
        offsets = totals.collect_offsets([shuffle.level for shuffle in shuffles], shuffles[0].buckets)
        adders: list[AddSums] = []
        for shuffle, its_offsets in zip(shuffles, offsets, strict=True):
            changes = [each.changes(shuffle) for each in self.latest_times]
            window = RunningWindow(
                shuffle.rows.df,
                shuffle.level,
                shuffle.position,
                self.events,
                self.accumulators,
                self.discrete,
                shuffle.buckets,
                shuffle.grouping,
                its_offsets,
                shuffle.rows.is_among,
                [each for each in changes if each is not None],
            )
            adders.append(window.added_to)
        return adders


@dataclass(frozen=True)
class RunningWindow:
    source: DataFrame  # the rows whose events are summed
    level: Column
    position: Column
    events: Sequence[Event]  # the first has an `ahead`, and its window frame also sums the detached events
    accumulators: Sequence[str]
    discrete: bool  # whether positions are longs
    buckets: Buckets
    grouping: int  # its index in `buckets.hot`
    offsets: Sequence[BucketOffset]
    is_source: Column  # of the frame's rows, those that are the source's
    changes: Sequence[DataFrame]  # more events, each with a `level`, where it is `at`, and some of the accumulators

    def added_to(self, frame: DataFrame, names: Mapping[str, str]) -> DataFrame:
        """`frame`, which holds the source's rows, with each accumulator's running sum under its name in `names`."""
        kinds = [self._input_rows(frame)]
        if self._has_detached_events:
            kinds.append(self._detached_rows())
        if self.offsets:
            kinds.append(self._offset_rows())
        kinds += map(self._changing_rows, self.changes)
        summed = self._with_sums(self._presorted(stacked(kinds)), names, are_all_inline=len(kinds) == 1)
        summed = summed.where(F.col(_IS_INPUT))
        working = set(summed.columns) - {*frame.columns, *names.values()}
        return summed.drop(*working)

    def _placed(self, df: DataFrame) -> DataFrame:
        """With the level, the position and each event's place as working columns."""
        places = {_at(index): event.at for index, event in enumerate(self.events)}
        return df.withColumns({_LEVEL: self.level, _POSITION: self.position, **places})

    def _bucket_of(self, column: str) -> Column:
        return self.buckets.within(self.grouping, F.col(_LEVEL), column)

    def _is_inline(self, index: int) -> Column:
        """An event stays on its row if it lies at its usual distance, and in the row's own bucket."""
        ahead = self.events[index].ahead
        if ahead is None:
            return F.lit(False)
        at_usual_distance = F.col(_at(index)).eqNullSafe(F.col(_POSITION) + ahead)
        return self.is_source & at_usual_distance & (self._bucket_of(_at(index)) == self._bucket_of(_POSITION))

    @property
    def _has_detached_events(self) -> bool:
        may_cross_buckets = any(event.ahead for event in self.events) and bool(self.buckets.hot[self.grouping])
        return may_cross_buckets or any(event.may_detach for event in self.events)

    def _inline_events(self, accumulator: str) -> dict[int, list[int]]:
        """The indices of the events that add to this accumulator, by how far ahead they lie.

        Each distance takes a column and a window frame. The first event's is always among them.
        """
        by_distance: dict[int, list[int]] = {self._first_distance: []}
        for index, event in enumerate(self.events):
            if event.ahead is not None and accumulator in event.amounts:
                by_distance.setdefault(event.ahead, []).append(index)
        return by_distance

    @property
    def _first_distance(self) -> int:
        return self.events[0].ahead or 0

    def _input_rows(self, frame: DataFrame) -> DataFrame:
        added, nothing = {_BUCKET: self._bucket_of(_POSITION), _IS_INPUT: F.lit(True)}, F.lit(0).cast("long")
        for accumulator in self.accumulators:
            for frame_number, indices in enumerate(self._inline_events(accumulator).values()):
                amounts = [F.when(self._is_inline(at), self.events[at].amount(accumulator)) for at in indices]
                amounts = [F.coalesce(each, nothing) for each in amounts] or [nothing]
                added[_amount(frame_number, accumulator)] = combined(accumulator, amounts)
        return self._placed(frame).withColumns(added)

    def _detached_rows(self) -> DataFrame:
        """Each poses as a row whose first event lies at the detached event's place."""
        rows = []
        for index, event in enumerate(self.events):
            at = F.col(_at(index))
            position = F.when(~self._is_inline(index), at - self._first_distance)
            amounts = {_amount(0, accumulator): event.amount(accumulator) for accumulator in self.accumulators}
            rows.append({_BUCKET: self._bucket_of(_at(index)), _POSITION: position, **amounts})
        detached = one_row_each(self._placed(self.source), rows, _LEVEL)
        return detached.where(F.col(_POSITION).isNotNull())

    def _changing_rows(self, changes: DataFrame) -> DataFrame:
        """They pose as detached events do. A hot level's are also summed into an offset for each later bucket."""
        amounts = {_amount(0, name): F.col(name) for name in self.accumulators if name in changes.columns}
        placed = changes.select(F.col("level").alias(_LEVEL), "at", *named(amounts))
        placed = placed.withColumns({_BUCKET: self._bucket_of("at"), _POSITION: F.col("at") - self._first_distance})
        if not self.buckets.hot[self.grouping]:
            return placed.drop("at")

        def merge(events: DataFrame) -> DataFrame:
            return events.groupBy(_LEVEL, _BUCKET).agg(*(F.sum(name).alias(name) for name in amounts))

        return stacked([placed.drop("at"), interleaving.offsets(placed, self.buckets, self.grouping, merge)])

    def _offset_rows(self) -> DataFrame:
        """They have no position, so each sorts before all the rows of its bucket."""
        columns = {
            _LEVEL: pa.array([offset.level for offset in self.offsets], pa.string()),
            _BUCKET: pa.array([offset.bucket for offset in self.offsets], pa.int32()),
        }
        for accumulator in self.accumulators:
            columns[_amount(0, accumulator)] = pa.array([offset.totals[accumulator] for offset in self.offsets])
        return from_arrow(self.source.sparkSession, pa.table(columns))

    def _presorted(self, df: DataFrame) -> DataFrame:
        """Nearly in the window's order, by one long, which Spark sorts by radix without reading the rows.

        The window's own exact sort then has little to do. Alone, it would compare whole rows within each level.
        """
        high_half = F.shiftleft(F.col(_HASH).cast("long"), 32)
        low_half = (self.buckets.progress(F.col(_POSITION)) * (2**32 - 1)).cast("long")
        return engine_of(df).presort(df.withColumn(_HASH, F.hash(_LEVEL, _BUCKET)), _HASH, high_half + low_half)

    def _with_sums(self, df: DataFrame, names: Mapping[str, str], are_all_inline: bool) -> DataFrame:
        """Where all events are inline, frames that would sum the same amounts are summed once."""
        frames: dict[str, Column] = {}
        name_of: dict[Hashable, str] = {}
        sums = {}
        for accumulator in self.accumulators:
            terms = []
            for frame_number, (ahead, indices) in enumerate(self._inline_events(accumulator).items()):
                amounts = _amount(frame_number, accumulator)
                meanings = tuple(self.events[at].meaning.get(accumulator, amounts) for at in indices)
                name = name_of.setdefault((ahead, meanings) if are_all_inline else amounts, f"{amounts}_before")
                if name not in frames:
                    frames[name] = self._sum_before(accumulator, amounts, ahead)
                terms.append(F.col(name))
            sums[names[accumulator]] = combined(accumulator, terms)
        return df.withColumns(frames).withColumns(sums)

    def _sum_before(self, accumulator: str, amounts: str, ahead: int) -> Column:
        """The sum over the rows whose event, lying so far `ahead` of them, is strictly before this row."""
        in_level = Window.partitionBy(_HASH, _LEVEL, _BUCKET).orderBy(_POSITION)

        def between(start: int, end: int) -> Column:
            return F.coalesce(accumulated(accumulator, amounts).over(in_level.rangeBetween(start, end)), F.lit(0))

        if self.discrete:
            return between(Window.unboundedPreceding, -ahead - 1)
        # No frame can end just short of a fraction, so the ties are taken out again.
        return between(Window.unboundedPreceding, Window.currentRow) - between(Window.currentRow, Window.currentRow)


def _at(event: int) -> str:
    return own("at", event)


def _amount(frame_number: int, accumulator: str) -> str:
    return own("amount", frame_number, accumulator)
