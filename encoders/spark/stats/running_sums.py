"""Running sums: each row gets the sum of its level's events that lie strictly before its position.

This module plans the shuffles. What happens in each is up to a `Summer`: `running_window` has the usual one, and
`decayed_sums` and `entity_sums` the others.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.spark.engine import broadcasts
from outfold.spark.engine.columns import own
from outfold.spark.engine.long_form import AT, KEY, LongForm
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs.rows import Rows
from outfold.spark.stats import thinning
from outfold.spark.stats.buckets import Buckets, Ends
from outfold.spark.stats.events import Event
from outfold.spark.stats.packing import ReadAccumulator
from outfold.spec.plan import Grouping

ROOT: Grouping = ()  # the grouping at which all rows are one level

# The rows are shuffled once for each grouping. Broadcasting the small groupings would save only 5%, which does not pay
# for a second path. Past this many, one shuffle serves all of them, in long form. That overtakes at about 16, and takes
# more than twice as long with 4, as the benchmark's scenario `long_form` shows.
MOST_SHUFFLES = 16


class Shuffle(NamedTuple):
    """One grouping's shuffle of some rows, whose own events are the ones to be summed."""

    rows: Rows
    level: Column
    position: Column  # of a row that reads the sums
    buckets: Buckets
    grouping: int  # its index in `buckets.hot`
    columns: Sequence[Grouping]  # its own, or in long form those of each piece
    level_in_spine: Column | None = None  # if a spine reads the sums, in place of the rows themselves
    spine_rows: int = 0

    @property
    def level_of_reader(self) -> Column:
        return self.level if self.level_in_spine is None else self.level_in_spine

    @property
    def has_hot_levels(self) -> bool:
        return bool(self.buckets.hot[self.grouping])

    def rows_for(self, groupings: Collection[Grouping]) -> DataFrame | None:
        """Those that it places in one of these groupings, if any."""
        pieces = [at for at, columns in enumerate(self.columns) if columns in groupings]
        if len(pieces) == len(self.columns):
            return self.rows.df
        return self.rows.df.where(F.col(AT).isin(pieces)) if pieces else None

    def bucket_of(self, level: str, position: str) -> Column:
        """From two working columns."""
        return self.buckets.within(self.grouping, F.col(level), position)


class Summer(Protocol):
    @property
    def events(self) -> Sequence[Event]: ...

    @property
    def accumulators(self) -> Sequence[str]: ...

    @property
    def merges_events(self) -> bool:
        """Whether it shuffles no more of a level's events than a spine has rows there."""

    def added_to(self, frame: DataFrame, shuffle: Shuffle, names: Mapping[str, str]) -> DataFrame:
        """`frame`, which holds the shuffle's rows, with each accumulator's running sum under its name in `names`."""


@dataclass(frozen=True)
class RunningSums:
    rows: Rows
    position: Column
    summer: Summer
    name: str = "seen"  # of the working columns
    draws: int = 1  # how many such sums the same rows are given, as with one for each permutation
    ends: Ends | None = None  # if they are known

    def add_sums(
        self, frame: DataFrame, groupings: Sequence[Grouping], workspace: Workspace
    ) -> tuple[DataFrame, dict[Grouping, ReadAccumulator]]:
        """The frame with more working columns, and for each grouping the way to read them."""
        of_items = [columns for columns in groupings if self.rows.exploded in columns]
        if 0 < len(of_items) < len(groupings):
            others = [columns for columns in groupings if columns not in of_items]
            frame, readers = self.add_sums(frame, of_items, workspace)
            once_each = replace(self, rows=self.rows.once_each, name=f"{self.name}_rows")
            frame, readers_of_others = once_each.add_sums(frame, others, workspace)
            return frame, {columns: (readers | readers_of_others)[columns] for columns in groupings}

        shuffles = len(groupings) * self.draws
        if len(groupings) > 1 and shuffles > MOST_SHUFFLES:
            frame = self._add_in_long_form(frame, groupings, workspace)
        else:
            frame = self._add_in_turn(frame, groupings, workspace)
        return frame, {columns: self._reader(grouping) for grouping, columns in enumerate(groupings)}

    def _add_in_turn(self, frame: DataFrame, groupings: Sequence[Grouping], workspace: Workspace) -> DataFrame:
        summed, buckets = self.rows.summed, Buckets([], (0, 0), hot=[[] for _ in groupings])
        if not (self.summer.merges_events and self._is_small_spine(workspace)):  # which leaves no level busy
            buckets = self._estimate_buckets(groupings, workspace.partitions)
        for grouping, columns in enumerate(groupings):
            workspace.steps.append(f"{', '.join(columns) or 'the prior'}: {buckets.described(grouping)}")
            shuffle = Shuffle(summed, summed.key(columns), self.position, buckets, grouping, [columns])
            shuffle = self._for_spine(shuffle, self.rows.df, self.rows.key(columns), workspace)
            frame = workspace.chained(self.summer.added_to(frame, shuffle, self._column_names(grouping)), operators=10)
        return frame

    def _add_in_long_form(self, frame: DataFrame, groupings: Sequence[Grouping], workspace: Workspace) -> DataFrame:
        """The pieces of all groupings are the rows of a single one, whose levels say which grouping they are from."""
        form = LongForm([self.rows.key(columns) for columns in groupings], [self.position])
        level = F.col(own("level"))

        def pieces_of(rows: Rows) -> DataFrame:
            pieces = form._replace(keys=[rows.key(columns) for columns in groupings]).cut(rows.df)
            return pieces.withColumn(own("level"), F.concat_ws(" ", AT, KEY))

        by_grouping = self._estimate_buckets(groupings, workspace.partitions / len(groupings))
        hot: list[str | None] = []
        for grouping, keys in enumerate(by_grouping.hot):
            hot += [f"{grouping}" if key is None else f"{grouping} {key}" for key in keys]  # as concat_ws writes them
        buckets = replace(by_grouping, hot=[hot])

        pieces = pieces_of(replace(self.rows, df=form.marked(self.rows.df)))
        of_summed = pieces_of(self.rows.summed) if self.rows.history else pieces
        shuffle = Shuffle(replace(self.rows.summed, df=of_summed), level, self.position, buckets, 0, groupings)
        shuffle = self._for_spine(shuffle, pieces, level, workspace)
        summed = self.summer.added_to(pieces, shuffle, self._column_names(0))
        workspace.steps.append(f"all {len(groupings)} in long form: {buckets.described(0)}")

        sums = {f"{self.name}_{accumulator}": F.col(name) for accumulator, name in self._column_names(0).items()}
        return workspace.chained(form.gathered(frame, summed, sums), operators=20)

    def _estimate_buckets(self, groupings: Sequence[Grouping], partitions: float) -> Buckets:
        place = self.summer.events[0].at if self.rows.history else self.position
        return Buckets.estimate(self.rows.summed, place, groupings, partitions, self.ends)

    def _is_small_spine(self, workspace: Workspace) -> bool:
        count = self.rows.count
        return bool(self.rows.history) and Buckets.fit_in_one(count) and broadcasts.size(count, 0, 1) < workspace.budget

    def _for_spine(self, shuffle: Shuffle, readers: DataFrame, level: Column, workspace: Workspace) -> Shuffle:
        """If the `readers` are a spine, the shuffle leaves out the history's levels that none of them is in."""
        if self.rows.history is None:
            return shuffle
        history, count = shuffle.rows.df, self.rows.count * len(shuffle.columns)
        if broadcasts.size(count, text_bytes=0, numbers=1) < workspace.budget:
            history = thinning.with_stops(history, shuffle.level, readers, level, self.position)
        else:
            history = thinning.in_levels_of(history, shuffle.level, readers, level, is_small=False)
        return shuffle._replace(rows=replace(shuffle.rows, df=history), level_in_spine=level, spine_rows=count)

    def _column_names(self, grouping: int) -> dict[str, str]:
        """The working column that holds each accumulator's running sum."""
        return {accumulator: own(self.name, accumulator, grouping) for accumulator in self.summer.accumulators}

    def _reader(self, grouping: int) -> ReadAccumulator:
        names = self._column_names(grouping)
        return lambda accumulator: F.col(names[accumulator])
