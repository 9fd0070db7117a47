"""Running sums: each row gets the sum of its level's events that lie strictly before its position.

The sums are of whole-number words, so an event that takes a row out again leaves no trace of it.
Each grouping costs one shuffle and one walk through the sorted rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from outfold.engine.columns import own, stacked, total
from outfold.engine.differences import from_arrow
from outfold.engine.long_form import AT, KEY, LongForm
from outfold.engine.workspace import Workspace
from outfold.inputs.rows import Rows
from outfold.stats.buckets import Buckets
from outfold.stats.events import BucketOffset, Event, EventTotals
from outfold.stats.packing import Packing
from outfold.stats.sums import Sums
from outfold.stats.visible import Visible, VisibleSums

ROOT: tuple[str, ...] = ()  # the grouping at which all rows are one level
MOST_SHUFFLES = 16  # past this, one shuffle serves all groupings, in long form

_HASH, _LEVEL, _BUCKET, _POSITION, _IS_ROW = map(own, ["hash", "key", "bucket", "position", "is_row"])

BucketOf = Callable[[str], Column]  # the bucket of a working column's value, within the row's level


@dataclass(frozen=True)
class RunningSums:
    rows: Rows
    packing: Packing
    position: Column
    events: Sequence[Event]  # the first has an `ahead`
    discrete: bool = True  # whether positions are longs
    name: str = "seen"
    draws: int = 1  # how many such sweeps the same rows go through
    stops: Sequence[int] | None = None  # every position that can occur, in order, where those are few

    def sight(self, workspace: Workspace) -> VisibleSums:
        """Levels and prior alike are as they stood at each row's position."""
        spec = self.rows.spec
        blind = spec.prior is not None and not {"freq", "std"} & {*spec.outputs}
        frame, seen = self.over(self.rows.df, spec.groupings + [ROOT] * (not blind and not self.stops), workspace)
        overall = seen[-1]
        if self.stops and not blind:
            frame, overall = self._with_overall(frame, self.stops), self._evidence("all")
        visible = {}
        for feature in spec.features:
            levels = [seen[spec.groupings.index(tier.columns)] for tier in feature.tiers]
            visible[feature.name] = [Visible(levels, overall, F.lit(spec.smoothing_of(feature)))]
        return VisibleSums(frame, visible)

    def over(
        self, frame: DataFrame, groupings: Sequence[tuple[str, ...]], workspace: Workspace
    ) -> tuple[DataFrame, list[Sums]]:
        walk = (
            self._in_long_form if len(groupings) > 1 and len(groupings) * self.draws > MOST_SHUFFLES else self._in_turn
        )
        return walk(frame, groupings, workspace), [self._evidence(at) for at in range(len(groupings))]

    def _in_turn(self, frame: DataFrame, groupings: Sequence[tuple[str, ...]], workspace: Workspace) -> DataFrame:
        buckets = Buckets.estimate(self.rows, self.position, groupings, workspace.partitions)
        openings = self._ledger.openings(groupings, buckets)
        for at, grouping in enumerate(groupings):
            walked = self._walked(frame, at, self.rows.key(grouping), buckets, openings[at])
            frame = workspace.chained(walked, operators=10)
            workspace.steps.append(f"{', '.join(grouping) or 'the prior'}: {buckets.described(at)}")
        return frame

    def _in_long_form(self, frame: DataFrame, groupings: Sequence[tuple[str, ...]], workspace: Workspace) -> DataFrame:
        """The pieces of all groupings are the rows of a single one, whose levels say which grouping they are from."""
        form, level = LongForm([*map(self.rows.key, groupings)], [self.position]), own("level")
        pieces = form.pieces(self.rows.df).withColumn(level, F.concat_ws(" ", AT, KEY))
        apart = Buckets.estimate(self.rows, self.position, groupings, workspace.partitions / len(groupings))
        hot = [f"{at}" if key is None else f"{at} {key}" for at, keys in enumerate(apart.hot) for key in keys]
        buckets = replace(apart, hot=[hot])
        sweep = replace(self, rows=replace(self.rows, df=pieces))
        [openings] = sweep._ledger.openings([(level,)], buckets)
        walked = sweep._walked(pieces, 0, F.col(level), buckets, openings)
        workspace.steps.append(f"all {len(groupings)} in long form: {buckets.described(0)}")
        sums = {f"{self.name}_{word}": F.col(own(self.name, word, 0)) for word in self.packing.words}
        return workspace.chained(form.gathered(frame, walked, sums), operators=20)

    @property
    def _ledger(self) -> EventTotals:
        return EventTotals(self.rows, self.events, self.packing.words)

    def _evidence(self, grouping: int | str) -> Sums:
        return self.packing.unpack(lambda word: F.col(own(self.name, word, grouping)))

    def _walked(
        self, frame: DataFrame, grouping: int, key: Column, buckets: Buckets, openings: Sequence[BucketOffset]
    ) -> DataFrame:
        words, bucket = self.packing.words, partial(buckets.within, grouping, F.col(_LEVEL))
        placed = {_LEVEL: key, _POSITION: self.position}
        placed |= {own("at", index): event.at for index, event in enumerate(self.events)}
        riders = {index: event.ahead for index, event in enumerate(self.events) if event.ahead is not None}
        carried = {
            own("adds", index, word): F.when(self._rides(index, bucket), self.events[index].adds(word))
            for index in riders
            for word in (self.events[index].words if index else words)
        }
        pieces = [frame.withColumns(placed).withColumns({_BUCKET: bucket(_POSITION), _IS_ROW: F.lit(True), **carried})]
        if any(event.strays or (event.ahead and buckets.hot[grouping]) for event in self.events):
            pieces.append(self._apart(self.rows.df.withColumns(placed), bucket, riders[0]))
        if openings:
            pieces.append(self._opened(openings))
        sums = {
            own(self.name, word, grouping): total(
                self._before(own("adds", at, word), by) for at, by in riders.items() if own("adds", at, word) in carried
            )
            for word in words
        }
        walked = _presorted(stacked(pieces), buckets).withColumns(sums).where(F.col(_IS_ROW))
        return walked.drop(*({*walked.columns} - {*frame.columns, *sums}))

    def _rides(self, index: int, bucket: BucketOf) -> Column:
        at, ahead = own("at", index), self.events[index].ahead
        if ahead is None:
            return F.lit(False)
        return F.col(at).eqNullSafe(F.col(_POSITION) + ahead) & (bucket(at) == bucket(_POSITION))

    def _apart(self, placed: DataFrame, bucket: BucketOf, ahead: int) -> DataFrame:
        """A row for each event that cannot ride on its own, set where the first event's frame will count it."""

        def as_row(index: int, event: Event) -> Column:
            at, adds = own("at", index), (event.adds(word).alias(own("adds", 0, word)) for word in self.packing.words)
            row = F.struct(bucket(at).alias(_BUCKET), (F.col(at) - ahead).alias(_POSITION), *adds)
            return F.when(F.col(at).isNotNull() & ~self._rides(index, bucket), row)

        rows = F.array(*(as_row(*each) for each in enumerate(self.events)))
        return placed.select(_LEVEL, F.inline(rows)).where(F.col(_POSITION).isNotNull())

    def _opened(self, openings: Sequence[BucketOffset]) -> DataFrame:
        """With a null position, a bucket's opening balance sorts before all of its rows."""
        levels, buckets, balances = zip(*openings, strict=True)
        adds = {own("adds", 0, word): [balance[word] for balance in balances] for word in self.packing.words}
        table = pa.table({_LEVEL: pa.array(levels, pa.string()), _BUCKET: pa.array(buckets, pa.int32()), **adds})
        return from_arrow(self.rows.df.sparkSession, table)

    def _before(self, adds: str, ahead: int) -> Column:
        level = Window.partitionBy(_HASH, _LEVEL, _BUCKET).orderBy(_POSITION)

        def summed(start: int, end: int) -> Column:
            return F.coalesce(F.sum(adds).over(level.rangeBetween(start, end)), F.lit(0))

        if self.discrete:
            return summed(Window.unboundedPreceding, -ahead - 1)
        return summed(Window.unboundedPreceding, Window.currentRow) - summed(Window.currentRow, Window.currentRow)

    def _with_overall(self, frame: DataFrame, stops: Sequence[int]) -> DataFrame:
        """With few positions, the sums over all levels make a small table, and need no shuffle of the rows."""
        table = [
            {_POSITION: stop} | {own(self.name, word, "all"): value for word, value in balance.items()}
            for stop, balance in self._ledger.before(stops)
        ]
        small = from_arrow(frame.sparkSession, pa.Table.from_pylist(table)).hint("broadcast")
        return frame.join(small, self.position == F.col(_POSITION), how="left")


def _presorted(frame: DataFrame, buckets: Buckets) -> DataFrame:
    """Nearly in the window's order, by one long, which Spark sorts by radix without reading the rows.

    The window's own exact sort then has little to do. Alone, it would compare whole rows within each level.
    """
    hashed = frame.withColumn(_HASH, F.hash(_LEVEL, _BUCKET)).repartition(_HASH)
    along = (buckets.progress(F.col(_POSITION)) * (2**32 - 1)).cast("long")
    return hashed.sortWithinPartitions(F.shiftleft(F.col(_HASH).cast("long"), 32) + along)
