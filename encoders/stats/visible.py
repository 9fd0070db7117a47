"""The sums that a row may see, as a scheme hands them to the formula."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.spec import Spec
from outfold.stats.sums import Sums


class Longer(NamedTuple):
    """For each class, what the same level has over the next longer horizon, and the prior of the longest."""

    te: Sequence[Column]
    prior: Sequence[Column]


@dataclass(frozen=True)
class Visible:
    """What one row may see for one feature."""

    levels: Sequence[Sums]  # from the farthest parent down to the row's own level
    overall: Sums  # of any level: the source of the prior and the variance
    m: Column
    all_n: Column | None = None  # where the visible rows are not those of `overall`
    longer: Longer | None = None  # what the level shrinks toward, in place of its parents and the prior


class VisibleSums(NamedTuple):
    """Every input row once, with the working columns from which `visible` reads each feature's sums."""

    frame: DataFrame
    visible: Mapping[str, Sequence[Visible]]  # a feature has several only under several permutations


def as_they_stood(spec: Spec, sums_of: Callable[[tuple[str, ...]], Sums]) -> dict[str, list[Visible]]:
    """For a strand whose levels and prior are alike running sums, which are given by grouping."""
    visible = {}
    for feature in spec.features:
        levels = [sums_of(tier.columns) for tier in feature.tiers]
        visible[feature.name] = [Visible(levels, sums_of(()), F.lit(spec.smoothing_of(feature)))]
    return visible
