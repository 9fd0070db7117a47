"""Running sums: each row gets the sum of its level's events that lie strictly before its position.

The sums are of whole-number words, so an event that takes a row out again leaves no trace of it.
Each grain costs one shuffle and one walk through the sorted rows.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from ..columns import own, stacked, total
from ..evidence import Evidence
from ..formula import Visible
from ..packing import Packing
from ..rows import Rows
from ..training import Sight
from ..workspace import Workspace
from .buckets import Buckets

ROOT: tuple[str, ...] = ()  # the grain at which all rows are one level

_LEVEL, _BUCKET, _POSITION, _IS_ROW = own("key"), own("bucket"), own("position"), own("is_row")
_HASH = own("hash")


class Event(NamedTuple):
    """`words` count for every position after `at`, or for none where that is null.

    Most events lie a fixed distance `ahead` of their own row's position. Those ride on the row, and a window
    frame that trails by that distance adds them up. The rest join the shuffle as rows of their own.
    """

    at: Column
    words: Mapping[str, Column]
    ahead: int | None = None
    strays: bool = False  # whether some may lie elsewhere

    def adds(self, word: str) -> Column:
        return self.words[word] if word in self.words else F.lit(0).cast("long")


@dataclass(frozen=True)
class Sweep:
    rows: Rows
    packing: Packing
    position: Column
    events: Sequence[Event]  # the first has an `ahead`
    discrete: bool = True  # whether positions are longs
    name: str = "seen"
    stops: Sequence[int] | None = None  # every position that can occur, where those are few

    def sight(self, workspace: Workspace) -> Sight:
        """Levels and prior alike are as they stood at each row's position."""
        spec = self.rows.spec
        blind = spec.prior is not None and not {"freq", "std"} & {*spec.outputs}
        frame, seen = self.over(self.rows.df, spec.grains + [ROOT] * (not blind and not self.stops), workspace)
        overall = seen[-1]
        if self.stops and not blind:
            frame, overall = self._overall_at(frame, self.stops)
        visible = {}
        for feature in spec.features:
            levels = [seen[spec.grains.index(tier.columns)] for tier in feature.tiers]
            visible[feature.name] = [Visible(levels, overall, F.lit(spec.smoothing_of(feature)))]
        return Sight(frame, visible)

    def over(
        self, frame: DataFrame, grains: Sequence[tuple[str, ...]], workspace: Workspace
    ) -> tuple[DataFrame, list[Evidence]]:
        buckets = Buckets.of(self.rows, self.position, grains)
        openings = self._openings(grains, buckets)
        for at, grain in enumerate(grains):
            frame = self._walked(frame, at, self.rows.key(grain), buckets, openings[at])
            split = f", {len(buckets.hot[at])} split into {len(buckets)} buckets" if buckets.hot[at] else ""
            workspace.steps.append(f"{', '.join(grain) or 'the prior'}: shuffle and running sums by level{split}")
        return frame, [self._evidence(at) for at in range(len(grains))]

    def _evidence(self, grain: int | str) -> Evidence:
        return self.packing.unpack(lambda word: F.col(own(self.name, grain, word)))

    def _walked(self, frame: DataFrame, grain: int, key: Column, buckets: Buckets, opening: list[dict]) -> DataFrame:
        words, kept = self.packing.words, frame.columns
        riders = {index: event.ahead for index, event in enumerate(self.events) if event.ahead is not None}
        placed = {_LEVEL: key, _POSITION: self.position}
        placed |= {own("at", index): event.at for index, event in enumerate(self.events)}

        def bucket(column: str) -> Column:
            if not buckets.hot[grain]:
                return F.lit(0)
            return F.when(buckets.is_hot(grain, F.col(_LEVEL)), buckets.index(column)).otherwise(0)

        def rides(index: int) -> Column:
            if index not in riders:
                return F.lit(False)
            in_step = F.col(own("at", index)).eqNullSafe(F.col(_POSITION) + riders[index])
            return in_step & (bucket(own("at", index)) == bucket(_POSITION))

        carried = {
            own("adds", index, word): F.when(rides(index), self.events[index].adds(word))
            for index in riders
            for word in (self.events[index].words if index else words)
        }
        pieces = [frame.withColumns(placed).withColumns({_BUCKET: bucket(_POSITION), _IS_ROW: F.lit(True), **carried})]
        if any(event.strays or (event.ahead and buckets.hot[grain]) for event in self.events):
            apart = [
                F.when(
                    F.col(own("at", index)).isNotNull() & ~rides(index),
                    F.struct(
                        bucket(own("at", index)).alias(_BUCKET),
                        (F.col(own("at", index)) - riders[0]).alias(_POSITION),
                        *(event.adds(word).alias(own("adds", 0, word)) for word in words),
                    ),
                )
                for index, event in enumerate(self.events)
            ]
            events = self.rows.df.withColumns(placed).select(_LEVEL, F.inline(F.array(*apart)))
            pieces.append(events.where(F.col(_POSITION).isNotNull()))
        if opening:
            # With a null position, a bucket's opening balance sorts before all of its rows.
            schema = {_LEVEL: pa.string(), _BUCKET: pa.int32()} | {own("adds", 0, w): pa.int64() for w in words}
            pieces.append(frame.sparkSession.createDataFrame(pa.Table.from_pylist(opening, pa.schema(schema))))
        sums = {
            own(self.name, grain, word): total(
                self._before(own("adds", at, word), by) for at, by in riders.items() if own("adds", at, word) in carried
            )
            for word in words
        }
        walked = _presorted(stacked(pieces), buckets).withColumns(sums).where(F.col(_IS_ROW))
        return walked.drop(*({*walked.columns} - {*kept, *sums}))

    def _before(self, adds: str, ahead: int) -> Column:
        level = Window.partitionBy(_HASH, _LEVEL, _BUCKET).orderBy(_POSITION)

        def summed(start: int, end: int) -> Column:
            return F.coalesce(F.sum(adds).over(level.rangeBetween(start, end)), F.lit(0))

        if self.discrete:
            return summed(Window.unboundedPreceding, -ahead - 1)
        return summed(Window.unboundedPreceding, Window.currentRow) - summed(Window.currentRow, Window.currentRow)

    def _all_events(self, *carried: Column) -> DataFrame:
        words = self.packing.words
        events = [
            F.struct(each.at.alias("at"), *(each.adds(word).alias(word) for word in words)) for each in self.events
        ]
        return self.rows.df.select(*carried, F.inline(F.array(*events))).where(F.col("at").isNotNull())

    def _sums(self) -> list[Column]:
        return [F.sum(word).alias(word) for word in self.packing.words]

    def _openings(self, grains: Sequence[tuple[str, ...]], buckets: Buckets) -> dict[int, list[dict]]:
        """For each split level and bucket, the sum of the events in the buckets before it."""
        openings: dict[int, list[dict]] = defaultdict(list)
        split = [
            F.when(
                buckets.is_hot(at, self.rows.key(grain)),
                F.struct(F.lit(at).alias("grain"), self.rows.key(grain).alias("level")),
            )
            for at, grain in enumerate(grains)
            if buckets.hot[at]
        ]
        if not split:
            return openings
        events = self._all_events(F.array(*split).alias("split")).select("*", F.inline("split"))
        by_bucket = events.where(F.col("grain").isNotNull()).groupBy(
            "grain", "level", buckets.index("at").alias("bucket")
        )
        found = {(row.grain, row.level, row.bucket): row for row in by_bucket.agg(*self._sums()).collect()}
        for grain, level in {key[:2] for key in found}:
            balance = dict.fromkeys(self.packing.words, 0)
            for bucket in range(len(buckets)):
                adds = {own("adds", 0, word): value for word, value in balance.items()}
                openings[grain].append({_LEVEL: level, _BUCKET: bucket, **adds})
                if row := found.get((grain, level, bucket)):
                    balance = {word: value + row[word] for word, value in balance.items()}
        return openings

    def _overall_at(self, frame: DataFrame, stops: Sequence[int]) -> tuple[DataFrame, Evidence]:
        """With few positions, the sums over all levels make a small table, and need no shuffle of the rows."""
        changes = self._all_events().groupBy("at").agg(*self._sums()).collect()
        changes.sort(key=lambda row: -row.at)
        balance, table = dict.fromkeys(self.packing.words, 0), []
        for stop in sorted(stops):
            while changes and changes[-1].at < stop:
                change = changes.pop()
                balance = {word: value + change[word] for word, value in balance.items()}
            table.append({_POSITION: stop} | {own(self.name, "all", word): value for word, value in balance.items()})
        small = frame.sparkSession.createDataFrame(pa.Table.from_pylist(table)).hint("broadcast")
        return frame.join(small, self.position == F.col(_POSITION), how="left"), self._evidence("all")


def _presorted(frame: DataFrame, buckets: Buckets) -> DataFrame:
    """Nearly in the window's order, by one long, which Spark sorts by radix without reading the rows.

    The window's own exact sort then has little to do. Alone, it would compare whole rows within each level.
    """
    hashed = frame.repartition(_LEVEL, _BUCKET).withColumn(_HASH, F.hash(_LEVEL, _BUCKET))
    along = (buckets.progress(F.col(_POSITION)) * (2**32 - 1)).cast("long")
    return hashed.sortWithinPartitions(F.shiftleft(F.col(_HASH).cast("long"), 32) + along)
