"""The rows of a pandas, Polars or Arrow frame on their way to the engine, and the added columns on their way back.

The caller's own columns never come back from the engine, so they keep their types, and pandas keeps its index.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession

from outfold.core.errors import OutfoldError
from outfold.core.local_frames import LocalFrame
from outfold.engine import arrow_types
from outfold.engine.columns import ROW_POSITION
from outfold.engine.differences import collect_arrow, is_dataframe, send_table
from outfold.engine.workspace import Workspace
from outfold.sessions import starting
from outfold.spec import Spec
from outfold.storage.location import Where
from outfold.storage.scratch import workspace_for

AnyFrame: TypeAlias = Any  # a Spark DataFrame, or a pandas, Polars or Arrow frame

_PLAIN_TYPES = (
    *(pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal128, pa.types.is_boolean),
    *(pa.types.is_string, pa.types.is_date),
)


class Given(NamedTuple):
    """The caller's rows as the engine has them. A Spark DataFrame stands for itself."""

    df: DataFrame
    local: LocalFrame | None = None

    @classmethod
    def of(cls, rows: AnyFrame, spec: Spec, spark: SparkSession | None = None, whole: bool = False) -> "Given":
        """Only the columns that the spec names are sent, unless the `whole` frame is wanted."""
        local = LocalFrame.of(rows)
        if local is None or not isinstance(spec, Spec):  # `check_columns` refuses what is no frame or no spec
            return cls(rows)
        local, used = local.copy(), spec.input_columns
        # With no id, only all their columns tell two batches apart. A misspelt name is matched against all of them.
        is_told_by_values = not spec.id and any(name in local.names for name in spec.label_columns)
        whole = whole or is_told_by_values or not {*used} <= {*local.names}
        return cls(send_table(spark or starting.get(), _table(local, used, whole)), local)

    def workspace(self, broadcast_mb: float | None, scratch: Where | None) -> Workspace:
        workspace = workspace_for(self.df.sparkSession, broadcast_mb, scratch)
        workspace.outlives_frames = not is_local(self.df)
        return workspace

    def in_kind(self, encoded: DataFrame, blocks: Sequence[str] = ()) -> AnyFrame:
        """The `encoded` rows as a frame of the caller's kind, in the caller's order within each of the `blocks`."""
        if self.local is None:
            return encoded
        found = collect_arrow(encoded.drop(*(name for name in self.df.columns if name != ROW_POSITION)))
        found = found.sort_by([(name, "ascending") for name in (*blocks, ROW_POSITION)])
        rows = self.local.taken(found[ROW_POSITION].to_numpy()) if blocks else self.local
        return rows.with_columns({name: found[name] for name in found.column_names if name != ROW_POSITION})


def is_local(df: Any) -> bool:
    """Nobody can make a view of a local frame's results, so their files need not wait for `close`."""
    return is_dataframe(df) and ROW_POSITION in df.columns


def _table(local: LocalFrame, used: Collection[str], whole: bool) -> pa.Table:
    """A column that has no plain values is left out, unless it is used."""
    columns = {}
    for name in local.names:
        try:
            if whole or name in used:
                columns[name] = _plain_values(local, name)
        except OutfoldError:
            if name in used:
                raise
    return pa.table(columns | {ROW_POSITION: np.arange(len(local), dtype=np.int64)})


def _plain_values(local: LocalFrame, name: str) -> pa.Array:
    values = local.column(name)
    if pa.types.is_dictionary(values.type):
        values = values.dictionary.cast(arrow_types.in_spark(values.type)).take(values.indices)
    if pa.types.is_timestamp(values.type):  # one with no zone is UTC, and Spark would read it in the session's zone
        instants = values.cast(pa.timestamp(values.type.unit, "UTC"))
        if values.type.unit == "ns":
            instants = pc.floor_temporal(instants, unit="microsecond")
        return instants.cast(pa.timestamp("us", "UTC"))
    dtype = arrow_types.in_spark(values.type)
    if not any(is_plain(dtype) for is_plain in _PLAIN_TYPES):
        raise OutfoldError(f"column {name!r} is of type {values.type}, which has no text to compare. Cast it to text.")
    return values.cast(dtype)
