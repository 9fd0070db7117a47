"""Computing a batch, or what it makes of the state, only once.

A batch that replaces rows is joined to the state, and each tally then reads the result several times. Left as a plan,
the new state would hold five to eleven copies of the old one's, and the next update as many copies of that.
"""

from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame

from outfold.spark.engine.differences import SPEAKS_ARROW, collect_arrow, from_arrow
from outfold.spark.engine.workspace import Workspace

MOST_ON_DRIVER = 20_000  # rows, which then travel in each plan that reads them


def collect_if_few(df: DataFrame) -> pa.Table | None:
    if not SPEAKS_ARROW:
        return None
    table = collect_arrow(df.limit(MOST_ON_DRIVER + 1))
    return table if len(table) <= MOST_ON_DRIVER else None


def in_place_of(df: DataFrame, collected: pa.Table) -> DataFrame:
    """The frame's rows from the driver's memory. In one partition, an aggregate of them takes a single job."""
    if not len(collected):
        return from_arrow(df.sparkSession, collected)
    # The schema says what Arrow cannot, such as that a time has no zone.
    return df.sparkSession.createDataFrame(collected.combine_chunks(), df.schema).coalesce(1)


class Detacher(NamedTuple):
    workspace: Workspace
    is_chained: bool  # whether the rates are themselves an unsaved update
    rows: int  # of the batch

    @property
    def is_small(self) -> bool:
        return SPEAKS_ARROW and self.rows <= MOST_ON_DRIVER

    def detach(self, df: DataFrame) -> DataFrame:
        """What a join of the batch and the state gives, computed once."""
        if self.is_small and (collected := collect_if_few(df)) is not None:
            return in_place_of(df, collected)
        # A checkpoint dies with its executor, so a single update keeps its plan, which can compute the rows again.
        if self.is_chained and not self.workspace.scratch:
            with suppress(PySparkException):  # which serverless compute raises, and Connect before Spark 4
                return df.localCheckpoint()
        return self.workspace.keep(df)
