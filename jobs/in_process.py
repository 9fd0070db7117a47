"""A job on the embedded engine encodes in this process, if the columns that its spec reads fit in memory.

The engine still reads the input and writes the tables, and the input's other columns only stream past.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from outfold import Spec
from outfold.core import limits
from outfold.core.names import refuse_collisions
from outfold.spark.engine import engine_of
from outfold.spark.engine.columns import require
from outfold.spark.engine.spooling import Spool
from outfold.spark.sessions import defaults
from outfold.spec import combinations
from outfold.spec.plan import Plan

_SHARE_OF_MEMORY = 1 / 3
_WORKING_COPIES = 3  # of the columns that are read
_BYTES_IN_A_NUMBER = 8


class HeldRows(NamedTuple):
    """A job's input, of which the spec's columns are in memory."""

    spool: Spool
    table: pa.Table

    def with_columns(self, added: pa.Table, kept: np.ndarray | None = None) -> DataFrame:
        """All the input's columns, and these. `kept` has the rising positions of their rows, if not all have them."""
        refuse_collisions(added.column_names, self.spool.schema.names)
        return self.spool.with_columns(added, kept)


def hold(df: DataFrame, spec: Spec, markers: list[str], outer: str | None = None) -> HeldRows | None:
    """None if the engine is to do the work."""
    if engine_of(df).name != "embedded":
        return None
    plan = Plan.of(spec)
    needed = plan.input_columns | ({outer: "outer"} if outer else {})
    require(df, needed)
    if not spec.id:
        combinations.refuse_lack_of_id(plan)
    added = [*(column.name for column in plan.columns()), *markers]
    refuse_collisions(added, df.columns)

    names = [*needed] if spec.id else df.columns  # with no id, only all their columns tell two batches apart
    number_column = df.count() * _BYTES_IN_A_NUMBER
    room = defaults.memory() * _SHARE_OF_MEMORY - number_column * _count_outputs(plan)
    if _WORKING_COPIES * number_column * len(names) > room:
        return None
    spool = Spool.of(df)
    if _WORKING_COPIES * spool.measure(names) > room:
        return None
    return HeldRows(spool, spool.read(names))


def _count_outputs(plan: Plan) -> int:
    """Classes that the spec does not list are not known yet, so they count as many as there may be."""
    most_classes = [str(index) for index in range(limits.CLASSES)]
    return len(plan.columns({source.name: most_classes for source in plan.targets if source.task == "multiclass"}))
