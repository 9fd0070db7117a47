"""How long before a row's cut its level's earliest or latest row was, as a running maximum beside the running sums."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from outfold.aggregates.outputs import EARLIEST
from outfold.aggregates.sums import Sums
from outfold.spark.stats.events import peak
from outfold.spark.stats.packing import ReadAccumulator
from outfold.spec.plan import Tally

_ABOVE_ZERO = 2**62  # added to a time, so that 0 can stand for no row at all


def is_age(tally: Tally) -> bool:
    return bool(tally.horizon.times) and tally.source.target is None


def amounts(tally: Tally, time: Column) -> dict[str, Column]:
    """The greatest is that of the row whose age the tally tells. A null `time` has none."""
    return {_accumulator(tally): F.coalesce(_ABOVE_ZERO + _direction(tally) * time, F.lit(0))}


def sums(tally: Tally, read: ReadAccumulator, cut: Column) -> Sums:
    greatest = read(_accumulator(tally))
    moment = (greatest - _ABOVE_ZERO) * _direction(tally)
    return Sums({"age": F.when(greatest > 0, age(moment, cut))})


def age(moment: Column, cut: Column) -> Column:
    """In seconds."""
    return (cut - moment).cast("double") / 1e6


def _accumulator(tally: Tally) -> str:
    return peak(f"t{tally.index}")


def _direction(tally: Tally) -> int:
    return -1 if tally.horizon.times == EARLIEST else 1
