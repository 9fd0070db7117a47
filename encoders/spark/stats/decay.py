"""Weights that halve with age.

Twenty years at a half life of an hour are 175,000 halvings, and a double spans 2,000. So decayed sums are always held
as they stood at a *moment* near their newest row, and are faded to a cut only as they are read.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from outfold.core import limits
from outfold.core.instants import duration
from outfold.spark.engine.columns import named, own
from outfold.spec.plan import Tally

_NEWEST = own("newest")


class Decay(NamedTuple):
    half_life: int  # microseconds

    @classmethod
    def of(cls, tally: Tally) -> "Decay":
        return cls(duration(tally.horizon.half_life))

    def moved(self, measure: str, value: Column, moment: Column, to: Column) -> Column:
        """A sum as it stands at another moment."""
        return _scaled(measure, value, self._half_lives(moment, to))

    def at_cut(self, sums: Mapping[str, Column], moment: Column, newest: Column, cut: Column) -> dict[str, Column]:
        """Sums that stand at their `moment`, where `newest` is the time of the newest visible row of any level."""
        of_all_rows = F.greatest(self._half_lives(newest, cut), F.lit(-limits.HALVINGS_OF_ALL_ROWS))
        power = F.greatest(of_all_rows + self._half_lives(moment, newest), F.lit(-limits.HALVINGS_OF_A_LEVEL))
        return {measure: _scaled(measure, value, power) for measure, value in sums.items()}

    def _half_lives(self, moment: Column, since: Column) -> Column:
        return (moment - since).cast("double") / float(self.half_life)


def merged(df: DataFrame, keys: Sequence[str], moment: str, sums: Mapping[str, tuple[str, Decay]]) -> DataFrame:
    """A row for each of the `keys`, at the newest of their moments. `sums` gives each column's measure and decay."""
    newest = df.withColumn(_NEWEST, F.max(moment).over(Window.partitionBy(*keys)))
    totals = {moment: F.max(moment)}
    for name, (measure, decay) in sums.items():
        totals[name] = F.sum(decay.moved(measure, F.col(name), F.col(moment), to=F.col(_NEWEST)))
    return newest.groupBy(*keys).agg(*named(totals))


def _scaled(measure: str, value: Column, power: Column) -> Column:
    """The count of rows, which `min_count` reads, does not decay."""
    return value if measure == "rows" else value * F.pow(F.lit(2.0), power)
