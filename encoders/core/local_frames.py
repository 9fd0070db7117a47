"""A pandas, Polars or Arrow frame behind one interface, which Narwhals provides. It needs no engine."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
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

_WRITES_IN_PLACE = int(pd.__version__.split(".")[0]) < 3
_BEYOND_ARROW = (nw.Int128, nw.UInt128)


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
        """One that stays as it is, whatever the caller does to the original or to the NumPy arrays beneath it."""
        frame = self._frame.clone()
        if frame.implementation.is_pyarrow():
            frame = nw.from_native(_each_column(frame.to_native(), _unshared))
        elif shared := [column for column in frame.iter_columns() if _may_lie_over_numpy(column)]:
            every_row = np.arange(len(frame))
            frame = frame.with_columns(column[every_row] for column in shared)
        return LocalFrame(frame, self._in_kind)

    def lent(self, guarded: Collection[str]) -> "LocalFrame":
        """One for the caller, whose changes cannot reach these columns here, as they would in pandas before 3.0."""
        if not (_WRITES_IN_PLACE and self._frame.implementation.is_pandas()):
            return self
        copies = self._frame[:, [self.names.index(name) for name in guarded]].clone()
        return LocalFrame(self._frame.with_columns(*copies.iter_columns()))

    def taken(self, positions: np.ndarray) -> "LocalFrame":
        if not self._frame.implementation.is_pyarrow():
            return LocalFrame(self._frame[positions], self._in_kind)
        table = _each_column(self._frame.to_native(), partial(_taken, positions=positions))
        return LocalFrame(nw.from_native(table), self._in_kind)

    def column(self, name: str) -> pa.Array:
        """With every value that it holds, if need be as text."""
        series = self._frame.get_column(self._labels[self.names.index(name)])
        try:
            if self._frame.implementation.is_pandas():
                return as_array(series.to_native())
            if series.dtype == nw.Object:
                return as_array(pd.Series(series.to_list(), dtype=object))
            return as_array(_from_polars(series) if self._frame.implementation.is_polars() else series.to_native())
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


def column_names(frame: AnyFrame) -> list[str]:
    return frame.columns if is_spark_frame(frame) else LocalFrame.demand(frame).names


def not_a_frame(value: Any) -> str:
    kind = f"{type(value).__module__}.{type(value).__name__}"
    return f"the input is a {kind}. Pass a Spark DataFrame, or a pandas, Polars or Arrow frame."


def _may_lie_over_numpy(column: Any) -> bool:
    """Once cloned, pandas' own columns do not, and nor does text. Polars keeps the memory that it was given."""
    if column.implementation.is_pandas() and not isinstance(column.to_native().dtype, pd.ArrowDtype):
        return False
    return column.dtype.is_numeric() or column.dtype.is_temporal() or column.dtype.is_nested()


def _each_column(table: pa.Table, change: Callable[[pa.ChunkedArray], pa.ChunkedArray]) -> pa.Table:
    return pa.Table.from_arrays([*map(change, table.columns)], schema=table.schema)


def _unshared(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow makes its own copy of text, but not of numbers. Concatenating copies even a lone array."""
    if column.type in (pa.string(), pa.large_string()):
        return column
    return pa.chunked_array([pa.concat_arrays([chunk]) for chunk in column.chunks], column.type)


def _taken(column: pa.ChunkedArray, positions: np.ndarray) -> pa.ChunkedArray:
    """Arrow cannot `take` from a string view at any depth, but it can slice every type."""
    try:
        return column.take(positions)
    except pa.ArrowNotImplementedError:
        whole = column.combine_chunks()
        runs = np.split(positions, np.flatnonzero(np.diff(positions) != 1) + 1)
        slices = [whole.slice(run[0], len(run)) for run in runs if len(run)]
        return pa.chunked_array([pa.concat_arrays([whole[:0], *slices])])


def _from_polars(column: nw.Series[Any]) -> pa.Array:
    """Arrow has no integers of 128 bits, and pyarrow 17 cannot read the categories in a list. Those go as text."""
    if getattr(column.dtype, "inner", None) in (*_BEYOND_ARROW, nw.Categorical, nw.Enum):
        return column.cast(nw.List(nw.String())).to_arrow()
    if column.dtype not in _BEYOND_ARROW:
        return column.to_arrow()
    texts = column.cast(nw.String()).to_arrow()
    with suppress(pa.ArrowInvalid):
        return texts.cast(pa.int64())
    return texts


def _as_record_batch(table: pa.Table) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([each.combine_chunks() for each in table.columns], schema=table.schema)
