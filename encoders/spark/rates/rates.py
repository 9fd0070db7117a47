"""One version of the rates, as a value."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from pyspark.sql import DataFrame, SparkSession

from outfold.serving.header import Header
from outfold.serving.lineage import Base
from outfold.spark.engine.columns import by_name, same_frame
from outfold.spark.engine.differences import is_connect
from outfold.spark.engine.workspace import Workspace
from outfold.spark.serving import applying
from outfold.spark.state.detaching import MOST_ON_DRIVER, collect_if_few, in_place_of
from outfold.spark.state.state import State


@dataclass(frozen=True)
class Rates:
    header: Header
    levels: DataFrame  # what is served
    read_state: Callable[[], State]  # what an update adds to, whose frames are made only if it is needed
    version: str | None = None  # the name that they were loaded by
    base: Base | None = None
    added: State | None = None  # by the updates since the base
    ancestors: tuple[Header, ...] = ()  # the current versions that they, or an update of them, may replace
    trained_on: DataFrame | None = None
    refuse_changed: Callable[[], None] | None = None  # if the rows behind `levels` can change, raises once they have

    @property
    def spark(self) -> SparkSession:
        return self.levels.sparkSession

    @property
    def is_unsaved_update(self) -> bool:
        return self.header.updated and self.version is None

    @cached_property
    def levels_to_join(self) -> DataFrame:
        """Until they are stored, the levels' plan has a branch for each tally, and each tier's join holds a copy.

        Analysing so many branches takes longer than bringing a few levels to the driver.
        """
        is_branched = self.version is None and len(self.header.plan.tallies) > 1
        collected = collect_if_few(self.levels) if is_branched and self.header.level_rows <= MOST_ON_DRIVER else None
        if not collected:
            return self.levels
        levels = in_place_of(self.levels, collected)
        return by_name(levels) if is_connect(levels) else levels  # or each join would send the rows again

    def find_training_rows(self, df: DataFrame) -> bool:
        """Whether these are rows that the rates were fitted on, with the labels of any target."""
        header, targets = self.header, self.header.plan.targets
        if self.trained_on is not None and same_frame(df, self.trained_on):
            return True
        return any(applying.scan_for_training_rows(df, header, source) for source in targets)

    def look_up(self, df: DataFrame, broadcast_mb: float | None = None) -> DataFrame:
        """The rows with the encoded columns, for callers that know whether these are the training rows."""
        return applying.apply(df, self.header, self.levels_to_join, Workspace.of(self.spark, broadcast_mb))
