"""The rows of a pandas, Polars or Arrow frame on their way to the engine, and the added columns on their way back.

The caller's own columns never come back from the engine, so they keep their types, and pandas keeps its index.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession

from outfold import sessions
from outfold.core.arrays import is_list
from outfold.core.errors import OutfoldError
from outfold.core.local_frames import AnyFrame, LocalFrame
from outfold.guards import copies, local_fingerprint, refusals
from outfold.spark.engine import arrow_types, engine_of
from outfold.spark.engine.columns import PREFIX, ROW_POSITION
from outfold.spark.engine.differences import collect_arrow, is_dataframe
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs import fingerprint
from outfold.spark.inputs.rows import POSITION_BITS
from outfold.spark.scratch import workspace_for
from outfold.spec import Spec
from outfold.spec.plan import Plan
from outfold.storage.location import Where
from outfold.storage.parquet_input import read_if_path

_PLAIN_TYPES = (
    *(pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal128, pa.types.is_boolean),
    *(pa.types.is_string, pa.types.is_date),
)


class Input(NamedTuple):
    """The caller's rows as the engine has them. A Spark DataFrame stands for itself."""

    df: DataFrame
    local: LocalFrame | None = None

    @classmethod
    def of(cls, rows: AnyFrame, spec: Spec, spark: SparkSession | None = None, whole: bool = False) -> "Input":
        """Only the columns that the spec names are sent, unless the `whole` frame is wanted."""
        local = LocalFrame.of(read_if_path(rows))
        if local is None or not isinstance(spec, Spec):  # `check_columns` refuses what is no frame or no spec
            return cls(rows)
        local, plan = local.copy(), Plan.of(spec)
        columns = _columns(local, plan.input_columns, whole)
        positions, outlines = np.arange(len(local), dtype=np.int64), {}
        if not spec.id and {*plan.input_columns} <= {*local.names}:
            plain = local_fingerprint.plain_columns(local, local.names, plan.level_columns)
            positions = _positions(plain, spec, positions)
            for source in plan.witnesses:
                outlines[source.name] = local_fingerprint.outline(plain, plan.level_columns, source.target)
        df = engine_of(spark or sessions.get()).send(pa.table(columns | {ROW_POSITION: positions}))
        fingerprint.OUTLINES_AS_SENT[df] = outlines
        return cls(df, local)

    @classmethod
    def of_columns(cls, rows: AnyFrame, names: Collection[str], spark: SparkSession) -> "Input":
        """Only these columns are sent, and no row is hashed."""
        local = LocalFrame.of(rows)
        if local is None:
            return cls(rows)
        columns = _columns(local, names, whole=False)
        positions = np.arange(len(local), dtype=np.int64)
        return cls(engine_of(spark).send(pa.table(columns | {ROW_POSITION: positions})), local)

    def workspace(self, broadcast_mb: float | None, scratch: Where | None) -> Workspace:
        workspace = workspace_for(self.df.sparkSession, broadcast_mb, scratch)
        workspace.outlives_frames = not is_local(self.df)
        return workspace

    def in_kind(self, encoded: DataFrame) -> AnyFrame:
        """For rows that `of_columns` sent: the `encoded` ones as a frame of the caller's kind, in its order."""
        if self.local is None:
            return encoded
        found = collect_arrow(encoded.drop(*(name for name in self.df.columns if name != ROW_POSITION)))
        return self.local.with_columns(found.sort_by(ROW_POSITION).drop_columns(ROW_POSITION))


def is_local(df: Any) -> bool:
    """Nobody can make a view of a local frame's results, so their files need not wait for `close`."""
    return is_dataframe(df) and ROW_POSITION in df.columns


def _columns(local: LocalFrame, used: Collection[str], whole: bool) -> dict[str, pa.Array]:
    """A column that has no plain values is left out, unless it is used."""
    columns = {name: _plain_values(local, name) for name in local.names if name in used}
    if not whole and {*used} <= {*columns}:
        return columns
    taken = {name.lower() for name in columns}
    for name in local.names:
        if name in used or name.lower().startswith(PREFIX):
            continue
        # The engines ignore letter case, and cannot hold both `Note` and `note`.
        staged_as = name
        while staged_as.lower() in taken:
            staged_as += "_"
        taken.add(staged_as.lower())
        with suppress(OutfoldError, pa.ArrowException):
            # A misspelt name is matched against the others' names, for which their values are not needed.
            columns[staged_as] = _plain_values(local, name) if whole else pa.nulls(len(local), pa.bool_())
    return columns


def _positions(plain: Mapping[str, pa.Array], spec: Spec, own: np.ndarray) -> np.ndarray:
    """Copies of a row are hashed by its position. Under `as_of` none is hashed, and copies share their time."""
    if spec.scheme.has_cut:
        return own
    first = copies.first_copies(plain, spec)
    return np.where(first == own, own, own << POSITION_BITS | first)


def _plain_values(local: LocalFrame, name: str) -> pa.Array:
    values = local.column(name)
    if is_list(values.type) and _is_plain(values.type.value_type):
        return values.cast(pa.list_(arrow_types.in_spark(values.type.value_type)))
    if pa.types.is_dictionary(values.type):
        values = values.dictionary.cast(arrow_types.in_spark(values.type)).take(values.indices)
    if pa.types.is_timestamp(values.type):  # one with no zone is UTC, and Spark would read it in the session's zone
        instants = values.cast(pa.timestamp(values.type.unit, "UTC"))
        if values.type.unit == "ns":
            instants = pc.floor_temporal(instants, unit="microsecond")
        return instants.cast(pa.timestamp("us", "UTC"))
    if not _is_plain(values.type):
        raise OutfoldError(refusals.no_text(name, str(values.type)))
    return values.cast(arrow_types.in_spark(values.type))


def _is_plain(dtype: pa.DataType) -> bool:
    return any(is_such(arrow_types.in_spark(dtype)) for is_such in _PLAIN_TYPES)
