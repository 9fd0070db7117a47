"""The window frames that add up inline events. Each trails the row by one distance, and sums one working column."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from outfold.spark.engine.columns import own
from outfold.spark.stats.events import Event, accumulated, combined
from outfold.spark.stats.interleaving import BUCKET, LEVEL, POSITION

HASH = own("hash")
PARTITION = (HASH, LEVEL, BUCKET)


class Frame(NamedTuple):
    """A row's amount counts for the positions that lie more than so far `ahead` of its own."""

    accumulator: str
    ahead: int

    @property
    def amount(self) -> str:
        """The working column."""
        return own("amount", self.ahead, self.accumulator)


def events_by_frame(events: Sequence[Event]) -> dict[Frame, list[Event]]:
    found = defaultdict(list)
    for event in events:
        for accumulator in event.amounts:
            for ahead in event.ahead:
                found[Frame(accumulator, ahead)].append(event)
    return found


def inline_amounts(events: Sequence[Event]) -> dict[str, Column]:
    """The working columns of the frames that sum these events, for rows that have their `POSITION`."""
    columns, nothing = {}, F.lit(0).cast("long")
    for frame, its_events in events_by_frame(events).items():
        terms = []
        for event in its_events:
            terms.append(F.when(lies_at(event, frame.ahead), event.amounts[frame.accumulator]).otherwise(nothing))
        columns[frame.amount] = combined(frame.accumulator, terms)
    return columns


def lies_at(event: Event, ahead: int) -> Column:
    return event.at.eqNullSafe(F.col(POSITION) + ahead)


def meanings(events: Sequence[Event]) -> dict[Frame, Hashable]:
    """Where all events are inline, frames of one meaning have equal sums."""
    found: dict[Frame, Hashable] = {}
    for frame, its_events in events_by_frame(events).items():
        found[frame] = frame.ahead, tuple(event.meaning.get(frame.accumulator, frame) for event in its_events)
    return found


def with_sums(
    rows: DataFrame,
    frames: Sequence[Frame],
    meaning: Mapping[Frame, Hashable],
    names: Mapping[str, str],
    discrete: bool,
) -> DataFrame:
    """With each accumulator's running sum under its name in `names`. Frames of one `meaning` are summed once."""
    sums: dict[str, Column] = {}
    name_of: dict[Hashable, str] = {}
    terms: dict[str, list[Column]] = defaultdict(list)
    for frame in frames:
        name = name_of.setdefault(meaning.get(frame, frame), f"{frame.amount}_before")
        if name not in sums:
            sums[name] = _sum_before(frame, discrete)
        terms[frame.accumulator].append(F.col(name))
    nothing = [F.lit(0).cast("long")]
    totals = {name: combined(accumulator, terms[accumulator] or nothing) for accumulator, name in names.items()}
    return rows.withColumns(sums).withColumns(totals)


def _sum_before(frame: Frame, discrete: bool) -> Column:
    """The sum over the rows whose event is strictly before this row. `discrete` positions are longs."""
    in_level = Window.partitionBy(*PARTITION).orderBy(POSITION)
    aggregate = accumulated(frame.accumulator, frame.amount)

    def between(start: int, end: int) -> Column:
        return F.coalesce(aggregate.over(in_level.rangeBetween(start, end)), F.lit(0))

    if discrete:
        return between(Window.unboundedPreceding, -frame.ahead - 1)
    # No frame can end just short of a fraction, so the ties are taken out again.
    return between(Window.unboundedPreceding, Window.currentRow) - between(Window.currentRow, Window.currentRow)
