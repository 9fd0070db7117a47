"""A pandas, Polars or Arrow frame behind one interface, which Narwhals provides. It needs no engine."""

from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import Any, Literal, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from outfold.core.arrays import as_array, is_written_as_text
from outfold.core.errors import OutfoldError
from outfold.core.names import refuse_collisions

AnyFrame: TypeAlias = Any  # a Spark DataFrame, or a pandas, Polars or Arrow frame
FrameKind = Literal["pandas", "polars", "arrow"]


class LocalFrame:
    """Its columns go by the text of their labels, since those of a pandas frame may be numbers."""

    def __init__(self, frame: nw.DataFrame[Any], in_kind: Callable[[Any], Any] | None = None) -> None:
        self._frame = frame
        self._in_kind = in_kind  # turns a result back, for the kinds that Narwhals holds as another
        self._labels = frame.columns
        self.names = [str(label) for label in self._labels]

    @classmethod
    def of(cls, value: Any) -> "LocalFrame | None":
        """None for anything else, such as a Spark DataFrame. A Polars LazyFrame is collected."""
        if is_spark_frame(value):
            return None
        in_kind: Callable[[Any], Any] | None = None
        if isinstance(value, pa.RecordBatch):
            value, in_kind = pa.table(value), _as_record_batch
        elif nw.dependencies.is_polars_lazyframe(value):
            value, in_kind = value.collect(), methodcaller("lazy")
        try:
            frame = nw.from_native(value, pass_through=True)
        except nw.exceptions.DuplicateError:
            raise OutfoldError("the frame has more than one column of one name. Rename or drop one.") from None
        if isinstance(frame, nw.LazyFrame):
            raise OutfoldError(f"a {type(value).__name__} has no rows yet. Collect it first.")
        return cls(frame, in_kind) if isinstance(frame, nw.DataFrame) else None

    @classmethod
    def demand(cls, value: Any) -> "LocalFrame":
        frame = cls.of(value)
        if frame is None:
            raise OutfoldError(not_a_frame(value))
        return frame

    def __len__(self) -> int:
        return len(self._frame)

    @property
    def index(self) -> pd.Index | None:
        return nw.maybe_get_index(self._frame)

    def renamed(self, names: Sequence[str]) -> "LocalFrame":
        """The same frame, whose columns go by these names in order."""
        frame = LocalFrame(self._frame, self._in_kind)
        frame.names = [*names]
        return frame

    def copy(self) -> "LocalFrame":
        """One that stays as it is if the caller sorts or changes the original in place."""
        return LocalFrame(self._frame.clone(), self._in_kind)

    def taken(self, positions: np.ndarray) -> "LocalFrame":
        return LocalFrame(self._frame[positions], self._in_kind)

    def column(self, name: str) -> pa.Array:
        """With every value that it holds, if need be as text."""
        series = self._frame.get_column(self._labels[self.names.index(name)])
        try:
            if self._frame.implementation.is_pandas():
                return as_array(series.to_native())
            if series.dtype == nw.Object:
                return as_array(pd.Series(series.to_list(), dtype=object))
            return as_array(series.to_arrow())
        except OutfoldError as error:
            raise OutfoldError(f"column {name!r}: {error}") from None

    def chunks(self, name: str) -> pa.Array | pa.ChunkedArray:
        """As `column`, but an Arrow table's is not copied into one piece."""
        if self._frame.implementation.is_pyarrow():
            values = self._frame.to_native()[self._labels[self.names.index(name)]]
            if not is_written_as_text(values.type):
                return values
        return self.column(name)

    def with_columns(self, added: pa.Table) -> Any:
        """A frame of the caller's own kind, with its index and its types, and these columns after its own."""
        refuse_collisions(added.column_names, self.names)
        columns = nw.from_arrow(added, backend=self._frame.implementation)
        whole = self._frame.with_columns(*columns.iter_columns()).to_native()
        return self._in_kind(whole) if self._in_kind else whole


def as_kind(table: pa.Table, kind: FrameKind) -> Any:
    if kind == "arrow":
        return table
    if kind not in ("pandas", "polars"):
        raise OutfoldError(f"`kind` is {kind!r}. Choose from 'pandas', 'polars' and 'arrow'.")
    return nw.from_arrow(table, backend=kind).to_native()


def is_spark_frame(value: Any) -> bool:
    """By name, because pyspark may not be installed."""
    return any(kind.__module__.startswith("pyspark") for kind in type(value).__mro__)


def not_a_frame(value: Any) -> str:
    kind = f"{type(value).__module__}.{type(value).__name__}"
    return f"the input is a {kind}. Pass a Spark DataFrame, or a pandas, Polars or Arrow frame."


def _as_record_batch(table: pa.Table) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([each.combine_chunks() for each in table.columns], schema=table.schema)
