"""Running sums: each row gets the sum of its level's events that lie strictly before its position.

The accumulators are whole numbers, so an event that takes a row out again leaves no trace of it.
This module plans the shuffles, and `running_window` is what happens in each.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.engine import long_form
from outfold.engine.columns import own
from outfold.engine.differences import beside_few, from_arrow
from outfold.engine.long_form import AT, KEY, LongForm
from outfold.engine.workspace import Workspace
from outfold.inputs.rows import Rows
from outfold.stats.buckets import Buckets
from outfold.stats.events import BucketOffset, Event, EventTotals
from outfold.stats.packing import Packing
from outfold.stats.running_window import RunningWindow
from outfold.stats.sums import Sums
from outfold.stats.visible import Visible, VisibleSums

ROOT: tuple[str, ...] = ()  # the grouping at which all rows are one level

# The rows are shuffled once for each grouping. Broadcasting the small groupings would save only 5%, which does not pay
# for a second path. Past this many, one shuffle serves all of them, in long form. That overtakes at about 16, and takes
# more than twice as long with 4, as the benchmark's scenario `long_form` shows.
MOST_SHUFFLES = 16

_OVERALL = "all"  # in a working column's name, where a grouping's index would stand


@dataclass(frozen=True)
class RunningSums:
    rows: Rows
    packing: Packing
    position: Column
    events: Sequence[Event]  # the first has an `ahead`
    discrete: bool = True  # whether positions are longs
    name: str = "seen"  # of the working columns
    draws: int = 1  # how many such sums the same rows are given, one for each permutation
    all_positions: Sequence[int] | None = None  # every position that can occur, in order, where those are few

    def find_visible_sums(self, workspace: Workspace) -> VisibleSums:
        """Levels and prior alike are as they stood at each row's position."""
        spec = self.rows.spec
        reads_overall = spec.prior is None or "freq" in spec.outputs or "std" in spec.outputs
        groupings = list(spec.groupings)
        if reads_overall and not self.all_positions:
            groupings.append(ROOT)
        frame, by_grouping = self.add_sums(self.rows.df, groupings, workspace)

        overall = by_grouping[-1]  # the root's, or where nothing reads it, a stand-in
        if reads_overall and self.all_positions:
            frame = self._join_overall(frame, self.all_positions)
            overall = self._sums(_OVERALL)

        visible = {}
        for feature in spec.features:
            levels = [by_grouping[groupings.index(tier.columns)] for tier in feature.tiers]
            visible[feature.name] = [Visible(levels, overall, F.lit(spec.smoothing_of(feature)))]
        return VisibleSums(frame, visible)

    def add_sums(
        self, frame: DataFrame, groupings: Sequence[tuple[str, ...]], workspace: Workspace
    ) -> tuple[DataFrame, list[Sums]]:
        """The frame with more working columns, and each grouping's sums, which read them."""
        shuffles = len(groupings) * self.draws
        if len(groupings) > 1 and shuffles > MOST_SHUFFLES and long_form.runs_on(frame):
            frame = self._add_in_long_form(frame, groupings, workspace)
        else:
            frame = self._add_in_turn(frame, groupings, workspace)
        return frame, [self._sums(grouping) for grouping in range(len(groupings))]

    def _add_in_turn(self, frame: DataFrame, groupings: Sequence[tuple[str, ...]], workspace: Workspace) -> DataFrame:
        buckets = Buckets.estimate(self.rows, self.position, groupings, workspace.partitions)
        offsets = self._event_totals.collect_offsets(groupings, buckets)
        for grouping, columns in enumerate(groupings):
            summed = self._through_window(frame, grouping, self.rows.key(columns), buckets, offsets[grouping])
            frame = workspace.chained(summed, operators=10)
            workspace.steps.append(f"{', '.join(columns) or 'the prior'}: {buckets.described(grouping)}")
        return frame

    def _add_in_long_form(
        self, frame: DataFrame, groupings: Sequence[tuple[str, ...]], workspace: Workspace
    ) -> DataFrame:
        """The pieces of all groupings are the rows of a single one, whose levels say which grouping they are from."""
        form = LongForm([self.rows.key(columns) for columns in groupings], [self.position])
        level = own("level")
        pieces = form.pieces(self.rows.df).withColumn(level, F.concat_ws(" ", AT, KEY))

        by_grouping = Buckets.estimate(self.rows, self.position, groupings, workspace.partitions / len(groupings))
        hot: list[str | None] = []
        for grouping, keys in enumerate(by_grouping.hot):
            hot += [f"{grouping}" if key is None else f"{grouping} {key}" for key in keys]  # as concat_ws writes them
        buckets = replace(by_grouping, hot=[hot])

        over_pieces = replace(self, rows=replace(self.rows, df=pieces))
        [offsets] = over_pieces._event_totals.collect_offsets([(level,)], buckets)
        summed = over_pieces._through_window(pieces, 0, F.col(level), buckets, offsets)
        workspace.steps.append(f"all {len(groupings)} in long form: {buckets.described(0)}")

        sums = {f"{self.name}_{accumulator}": F.col(name) for accumulator, name in self._column_names(0).items()}
        return workspace.chained(form.gathered(frame, summed, sums), operators=20)

    def _through_window(
        self, frame: DataFrame, grouping: int, level: Column, buckets: Buckets, offsets: Sequence[BucketOffset]
    ) -> DataFrame:
        window = RunningWindow(
            source=self.rows.df,
            level=level,
            position=self.position,
            events=self.events,
            accumulators=self.packing.accumulators,
            discrete=self.discrete,
            buckets=buckets,
            grouping=grouping,
            offsets=offsets,
        )
        return window.added_to(frame, self._column_names(grouping))

    def _join_overall(self, frame: DataFrame, positions: Sequence[int]) -> DataFrame:
        """With few positions, the sums over all levels make a small table, and need no shuffle of the rows."""
        key, names = own("position"), self._column_names(_OVERALL)
        table = []
        for position, totals in self._event_totals.collect_before(positions):
            table.append({key: position} | {names[accumulator]: value for accumulator, value in totals.items()})
        overall = from_arrow(frame.sparkSession, pa.Table.from_pylist(table))
        return beside_few(frame, overall, self.position == F.col(key))

    @property
    def _event_totals(self) -> EventTotals:
        return EventTotals(self.rows, self.events, self.packing.accumulators)

    def _column_names(self, grouping: int | str) -> dict[str, str]:
        """The working column that holds each accumulator's running sum."""
        return {accumulator: own(self.name, accumulator, grouping) for accumulator in self.packing.accumulators}

    def _sums(self, grouping: int | str) -> Sums:
        names = self._column_names(grouping)
        return self.packing.unpack(lambda accumulator: F.col(names[accumulator]))
