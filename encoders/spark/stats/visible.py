"""The sums that every row may see, as a scheme hands them to the formula."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.aggregates.sums import Sums, Visible
from outfold.spark.inputs.rows import Rows
from outfold.spark.stats.pooling import Items
from outfold.spec.plan import Grouping, Tally

ByAggregate = Mapping[str, Sequence[Visible]]  # there are several only under several permutations


class VisibleSums(NamedTuple):
    """Every input row once, with the working columns from which `visible` reads each aggregate's sums."""

    frame: DataFrame
    visible: ByAggregate
    of_lists: Sequence[Items] = ()  # the sums of an aggregate that has a list are read from its items


def as_they_stood(tally: Tally, sums_of: Callable[[Grouping], Sums]) -> dict[str, list[Visible]]:
    """For a tally whose levels and prior are alike running sums, which are given by grouping."""
    visible = {}
    for aggregate in tally.aggregates:
        levels = [sums_of(tier.columns) for tier in aggregate.tiers]
        visible[aggregate.name] = [Visible(levels, sums_of(()), F.lit(aggregate.smoothing))]
    return visible


def with_longer(rows: Rows, visible: ByAggregate) -> ByAggregate:
    """The same sums, in which each aggregate that shrinks toward a longer one is linked to it."""
    linked = dict(visible)
    for tally in rows.plan.longest_first:
        labels = rows.labels(tally.source)
        for aggregate in tally.aggregates:
            if aggregate.longer and aggregate.name in linked:
                (its_own,) = linked[aggregate.name]
                (of_longer,) = linked[aggregate.longer.name]
                longer = labels.formula.as_longer(of_longer, labels.class_indices)
                linked[aggregate.name] = [replace(its_own, longer=longer)]
    return linked
