"""Running sums in which an entity counts once in a level, with the mean of its visible labels there.

A first running sum, by level and entity, gives that mean before and after each event. The difference that this makes
to the level is an event for a second one. Both are in whole numbers, so an entity that leaves leaves no trace.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from outfold.aggregates.measures import measures_of
from outfold.aggregates.sums import Sums
from outfold.spark.engine.arithmetic import SPARK
from outfold.spark.engine.columns import named, own
from outfold.spark.engine.differences import ratio
from outfold.spark.inputs.labels import Labels
from outfold.spark.stats import interleaving
from outfold.spark.stats.events import Event, as_rows
from outfold.spark.stats.interleaving import LEVEL, POSITION
from outfold.spark.stats.packing import Packing, ReadAccumulator, accumulators_of
from outfold.spark.stats.running_sums import Shuffle
from outfold.spec.plan import Tally

_ENTITY = own("entity")


def once(tally: Tally, of_entity: Sums, class_indices: range, origin: float) -> dict[str, Column]:
    """What an entity adds to a level, from the sums of its visible rows there."""
    means = [ratio(of_entity.sum(class_index), of_entity.n) for class_index in class_indices]
    return measures_of(SPARK, tally, means, (of_entity.n > 0).cast("double"), origin)


class EntityPacking(NamedTuple):
    """One tally's accumulators."""

    tally: Tally
    labels: Labels
    of_rows: Packing
    of_entities: Packing

    def added_by(self, entity: ReadAccumulator) -> dict[str, Column]:
        sums = self.of_rows.unpack(entity)
        return self.of_entities.pack(once(self.tally, sums, self.labels.class_indices, self.labels.origin))


@dataclass(frozen=True)
class EntitySums:
    events: Sequence[Event]  # of the rows
    entity: Column
    packings: Sequence[EntityPacking]
    merges_events = False

    @property
    def accumulators(self) -> list[str]:
        return accumulators_of(each.of_entities for each in self.packings)

    def added_to(self, frame: DataFrame, shuffle: Shuffle, names: Mapping[str, str]) -> DataFrame:
        return interleaving.with_sums(frame, self._changes(shuffle), shuffle, names)

    def _changes(self, shuffle: Shuffle) -> DataFrame:
        """How each `LEVEL`'s sums change at each `POSITION` where one of its entities does."""
        of_rows = accumulators_of(each.of_rows for each in self.packings)
        events = as_rows(shuffle.rows.df, self.events, of_rows, shuffle.level.alias(LEVEL), self.entity.alias(_ENTITY))
        steps = events.groupBy(LEVEL, _ENTITY, F.col("at").alias(POSITION))
        steps_taken = Window.partitionBy(LEVEL, _ENTITY).orderBy(POSITION)
        summed = steps.agg(*(F.sum(each).alias(each) for each in of_rows))
        summed = summed.withColumns({f"{each}_after": F.sum(each).over(steps_taken) for each in of_rows})

        changes: dict[str, Column] = {}
        for packing in self.packings:
            after = packing.added_by(lambda each: F.col(f"{each}_after"))
            before = packing.added_by(lambda each: F.col(f"{each}_after") - F.col(each))
            changes |= {own(accumulator): after[accumulator] - before[accumulator] for accumulator in after}
        return summed.select(LEVEL, POSITION, *named(changes))
