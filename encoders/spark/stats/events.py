"""Events along a timeline, and how their amounts add up."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.spark.engine.columns import one_row_each, total

_PEAK = "peak_"


def peak(name: str) -> str:
    """The name of an accumulator that keeps the greatest of its amounts in place of their sum. None is below 0."""
    return _PEAK + name


def accumulated(accumulator: str, amounts: str) -> Column:
    """An aggregate of a column."""
    return F.max(amounts) if accumulator.startswith(_PEAK) else F.sum(amounts)


def combined(accumulator: str, amounts: Sequence[Column]) -> Column:
    return reduce(F.greatest, amounts) if accumulator.startswith(_PEAK) else total(amounts)


class Event(NamedTuple):
    """Each row's `amounts` count for every position after `at`, or for none where that is null.

    Most events lie at one of a few fixed distances `ahead` of their own row's position. Those are *inline*: they stay
    on the row, and a window frame that trails by that distance adds them up. The rest are *detached*, and join the
    shuffle as rows of their own.
    """

    at: Column
    amounts: Mapping[str, Column]  # by accumulator
    ahead: Sequence[int] = ()
    may_detach: bool = False  # whether some may lie at another distance
    meaning: Mapping[str, Hashable] = {}  # by accumulator. Inline amounts of one meaning are equal in every row

    def amount(self, accumulator: str) -> Column:
        return self.amounts[accumulator] if accumulator in self.amounts else F.lit(0).cast("long")


def accumulators_in(events: Iterable[Event]) -> list[str]:
    return [*dict.fromkeys(name for event in events for name in event.amounts)]


def as_rows(df: DataFrame, events: Sequence[Event], accumulators: Sequence[str], *carried: Column) -> DataFrame:
    """A row for each event that happens, with `at`, its amounts and the `carried` columns of its own row."""
    records = []
    for event in events:
        records.append({"at": event.at} | {name: event.amount(name) for name in accumulators})
    return one_row_each(df, records, *carried).where(F.col("at").isNotNull())


def advanced(accumulator: str, total: int, change: int) -> int:
    """What `accumulated` does, for a total that the driver holds."""
    return max(total, change) if accumulator.startswith(_PEAK) else total + change
