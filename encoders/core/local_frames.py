"""A pandas, Polars or Arrow frame behind one interface. It needs no engine.

Each kind is reached directly, since Narwhals would triple the time of a model server's few rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from outfold.core.arrays import AnyColumn, ArrowColumn, as_array, is_written_as_text
from outfold.core.errors import OutfoldError
from outfold.core.names import refuse_collisions, repeated

AnyFrame: TypeAlias = Any  # a Spark DataFrame, or a pandas, Polars or Arrow frame
FrameKind = Literal["pandas", "polars", "arrow"]

_BEYOND_ARROW = (nw.Int128, nw.UInt128)


@dataclass(frozen=True, eq=False)
class LocalFrame(ABC):
    """Its columns go by the text of their labels, since those of a pandas frame may be numbers."""

    _frame: Any
    names: list[str]
    _in_kind: Callable | None = None  # turns a result back, for the kinds that are held as another

    @staticmethod
    def of(value: Any, may_repeat_names: bool = False) -> "LocalFrame | None":
        """None for anything else, such as a Spark DataFrame. A Polars LazyFrame is collected."""
        frame: LocalFrame
        if isinstance(value, pd.DataFrame):
            frame = _PandasFrame(value, [*map(str, value.columns)])
        elif isinstance(value, pa.Table):
            frame = _ArrowFrame(value, value.column_names)
        elif isinstance(value, pa.RecordBatch):
            frame = _ArrowFrame(pa.Table.from_batches([value]), value.schema.names, _as_record_batch)
        elif nw.dependencies.is_polars_dataframe(value):
            frame = _PolarsFrame(value, value.columns)
        elif nw.dependencies.is_polars_lazyframe(value):
            collected = value.collect()
            frame = _PolarsFrame(collected, collected.columns, type(collected).lazy)
        elif not is_spark_frame(value) and isinstance(nw.from_native(value, pass_through=True), nw.LazyFrame):
            raise OutfoldError(f"a {type(value).__name__} has no rows yet. Collect it first.")
        else:
            return None
        if not may_repeat_names and repeated(frame.names):
            raise OutfoldError("the frame has more than one column of one name. Rename or drop one.")
        return frame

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
        return self._frame.index if isinstance(self, _PandasFrame) else None

    def renamed(self, names: Sequence[str]) -> "LocalFrame":
        """The same frame, whose columns go by these names in order."""
        return replace(self, names=[*names])

    def copy(self) -> "LocalFrame":
        """One that stays as it is, whatever the caller does to the original or to the NumPy arrays beneath it."""
        return replace(self, _frame=self._copied())

    def taken(self, positions: np.ndarray) -> "LocalFrame":
        return replace(self, _frame=self._rows_at(positions))

    def column(self, name: str) -> pa.Array:
        """With every value that it holds, if need be as text."""
        try:
            return as_array(self._column_at(self.names.index(name)))
        except OutfoldError as error:
            raise OutfoldError(f"column {name!r}: {error}") from None

    def as_given(self, name: str) -> AnyColumn:
        """A column of Python objects stays one, so each value keeps its own type."""
        return self._column_at(self.names.index(name))

    def chunks(self, name: str) -> ArrowColumn:
        """As `column`, but an Arrow table's is not copied into one piece."""
        return self.column(name)

    def with_columns(self, added: pa.Table) -> Any:
        """A frame of the caller's own kind, with its index and its types, and these columns after its own."""
        refuse_collisions(added.column_names, self.names)
        whole = self._beside(added)
        return self._in_kind(whole) if self._in_kind else whole

    @abstractmethod
    def _copied(self) -> Any: ...

    @abstractmethod
    def _column_at(self, position: int) -> AnyColumn: ...

    @abstractmethod
    def _beside(self, added: pa.Table) -> Any: ...

    def _rows_at(self, positions: np.ndarray) -> Any:
        return nw.from_native(self._frame, eager_only=True)[positions].to_native()


class _PandasFrame(LocalFrame):
    def _copied(self) -> Any:
        copied = self._frame.copy()
        for position, dtype in enumerate(copied.dtypes):
            if isinstance(dtype, pd.ArrowDtype):  # which pandas takes for unchangeable, and so does not copy
                copied.isetitem(position, pd.array(_unshared(self._column_at(position).array.__arrow_array__()), dtype))
        return copied

    def _column_at(self, position: int) -> AnyColumn:
        return self._frame.iloc[:, position]

    def _beside(self, added: pa.Table) -> Any:
        """`concat` copies, or from pandas 3 on copies on writing, so the caller's changes cannot reach this frame."""
        columns = pd.DataFrame({name: added[name].to_numpy() for name in added.column_names}, self._frame.index)
        columns.columns.name = self._frame.columns.name
        return pd.concat([self._frame, columns], axis=1)


class _ArrowFrame(LocalFrame):
    def chunks(self, name: str) -> ArrowColumn:
        values = self._frame[self.names.index(name)]
        return self.column(name) if is_written_as_text(values.type) else values

    def _copied(self) -> Any:
        return pa.table([*map(_unshared, self._frame.columns)], schema=self._frame.schema)

    def _rows_at(self, positions: np.ndarray) -> Any:
        return pa.table([_taken(column, positions) for column in self._frame.columns], schema=self._frame.schema)

    def _column_at(self, position: int) -> AnyColumn:
        return self._frame[position]

    def _beside(self, added: pa.Table) -> Any:
        table = self._frame
        for name in added.column_names:
            table = table.append_column(name, added[name])
        return table


class _PolarsFrame(LocalFrame):
    def _copied(self) -> Any:
        """Polars keeps the memory that it was given, even in a `clone`."""
        every_row = np.arange(len(self))
        return self._frame.with_columns(column[every_row] for column in self._frame)

    def _column_at(self, position: int) -> AnyColumn:
        """Arrow has no integers of 128 bits, and pyarrow 17 cannot read the categories in a list. Those go as text."""
        column = nw.from_native(self._frame.to_series(position), series_only=True)
        if column.dtype == nw.Object:
            return pd.Series(column.to_list(), dtype=object)
        if getattr(column.dtype, "inner", None) in (*_BEYOND_ARROW, nw.Categorical, nw.Enum):
            return column.cast(nw.List(nw.String())).to_arrow()
        if column.dtype not in _BEYOND_ARROW:
            return column.to_arrow()
        texts = column.cast(nw.String()).to_arrow()
        with suppress(pa.ArrowInvalid):
            return texts.cast(pa.int64())
        return texts

    def _beside(self, added: pa.Table) -> Any:
        return self._frame.with_columns(*as_kind(added, "polars"))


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


def _unshared(column: ArrowColumn) -> ArrowColumn:
    """Arrow makes its own copy of text, but not of numbers. Concatenating copies even a lone array."""
    if column.type in (pa.string(), pa.large_string()):
        return column
    return pa.chunked_array([pa.concat_arrays([chunk]) for chunk in column.chunks], column.type)


def _taken(column: ArrowColumn, positions: np.ndarray) -> ArrowColumn:
    """Arrow cannot `take` from a string view at any depth, but it can slice every type."""
    try:
        return column.take(positions)
    except pa.ArrowNotImplementedError:
        whole = column.combine_chunks()
        runs = np.split(positions, np.flatnonzero(np.diff(positions) != 1) + 1)
        slices = [whole.slice(run[0], len(run)) for run in runs if len(run)]
        return pa.concat_arrays([whole[:0], *slices])


def _as_record_batch(table: pa.Table) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([column.combine_chunks() for column in table.columns], schema=table.schema)
