"""The sums that a row may see, as a scheme hands them to the formula."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import Column, DataFrame

from outfold.stats.sums import Sums


@dataclass(frozen=True)
class Visible:
    """What one row may see for one feature."""

    levels: Sequence[Sums]  # from the farthest parent down to the row's own level
    overall: Sums  # of any level: the source of the prior and the variance
    m: Column
    all_n: Column | None = None  # where the visible rows are not those of `overall`


class VisibleSums(NamedTuple):
    """Every input row once, with the working columns from which `visible` reads each feature's sums."""

    frame: DataFrame
    visible: Mapping[str, Sequence[Visible]]  # a feature has several only under several permutations
