"""A pandas, Polars or Arrow frame behind one interface, which Narwhals provides. It needs no engine."""

from collections.abc import Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from outfold.core.arrays import as_array
from outfold.core.errors import OutfoldError
from outfold.core.names import refuse_collisions


class LocalFrame:
    """Its columns go by the text of their labels, since those of a pandas frame may be numbers."""

    def __init__(self, frame: nw.DataFrame[Any], is_record_batch: bool = False) -> None:
        self._frame, self._is_record_batch = frame, is_record_batch
        self.names = [str(label) for label in frame.columns]

    @classmethod
    def of(cls, value: Any) -> "LocalFrame | None":
        """None for anything else, such as a Spark DataFrame."""
        if type(value).__module__.startswith("pyspark"):
            return None
        is_record_batch = isinstance(value, pa.RecordBatch)  # which Narwhals takes only as a table
        try:
            frame = nw.from_native(pa.table(value) if is_record_batch else value, pass_through=True)
        except nw.exceptions.DuplicateError:
            raise OutfoldError("the frame has more than one column of one name. Rename or drop one.") from None
        if isinstance(frame, nw.LazyFrame):
            raise OutfoldError(f"a {type(value).__name__} has no rows yet. Collect it first.")
        return cls(frame, is_record_batch) if isinstance(frame, nw.DataFrame) else None

    def __len__(self) -> int:
        return len(self._frame)

    @property
    def index(self) -> pd.Index | None:
        return nw.maybe_get_index(self._frame)

    def renamed(self, names: Sequence[str]) -> "LocalFrame":
        """The same frame, whose columns go by these names in order."""
        frame = LocalFrame(self._frame, self._is_record_batch)
        frame.names = [*names]
        return frame

    def copy(self) -> "LocalFrame":
        """One that stays as it is if the caller sorts or changes the original in place."""
        return LocalFrame(self._frame.clone(), self._is_record_batch)

    def taken(self, positions: np.ndarray) -> "LocalFrame":
        return LocalFrame(self._frame[positions], self._is_record_batch)

    def column(self, name: str) -> pa.Array:
        """With every value that it holds, if need be as text."""
        series = self._frame.get_column(self._frame.columns[self.names.index(name)])
        try:
            if self._frame.implementation.is_pandas():
                return as_array(series.to_native())
            if series.dtype == nw.Object:
                return as_array(pd.Series(series.to_list(), dtype=object))
            return as_array(series.to_arrow())
        except OutfoldError as error:
            raise OutfoldError(f"column {name!r}: {error}") from None

    def with_columns(self, added: Mapping[str, pa.Array | pa.ChunkedArray]) -> Any:
        """A frame of the caller's own kind, with its index and its types, and these columns after its own."""
        refuse_collisions([*added], self.names)
        columns = nw.from_arrow(pa.table(added), backend=self._frame.implementation)
        whole = self._frame.with_columns(*columns.iter_columns()).to_native()
        if self._is_record_batch:
            return pa.RecordBatch.from_arrays([each.combine_chunks() for each in whole.columns], schema=whole.schema)
        return whole
