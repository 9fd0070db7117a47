"""A bounded set of labelled rows, as arrays."""

from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np
import pandas as pd
import pyarrow as pa

from outfold.local.columns import NO_TIME, Column
from outfold.spec.plan import Grouping

_MOSTLY = 0.8  # text is read as numbers if this share of it is, which leaves room for "NA" and its like


class RowSample:
    """Of what an engine's `collect_labelled` gives for these columns."""

    def __init__(self, table: pa.Table, names: Sequence[str]) -> None:
        self.y = np.column_stack([table[name] for name in table.column_names if name.startswith("y")]).astype(float)
        self.hashes = {name: table[f"hash{at}"].to_numpy() for at, name in enumerate(names)}  # null has one too
        self._columns = {name: Column.of(name, table[f"value{at}"]) for at, name in enumerate(names)}

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def distinct(self) -> dict[str, int]:
        return {name: len(pd.unique(hashes)) for name, hashes in self.hashes.items()}

    @cached_property
    def numbers(self) -> dict[str, np.ndarray]:
        """Of the columns that hold numbers, with NaN for a missing one."""
        undated = [name for name, column in self._columns.items() if column.kind not in ("date", "time")]
        return self._mostly_read({name: self._numbers(name) for name in undated})

    @cached_property
    def times(self) -> dict[str, np.ndarray]:
        """Likewise, in microseconds."""
        micros = {name: column.micros() for name, column in self._columns.items() if name not in self.numbers}
        return self._mostly_read({name: np.where(times == NO_TIME, np.nan, times) for name, times in micros.items()})

    def levels(self, grouping: Grouping) -> np.ndarray:
        """A hash of each row's level."""
        return reduce(np.bitwise_xor, (self.hashes[name] for name in grouping), np.zeros(len(self), np.int64))

    def matrix(self, names: Sequence[str]) -> np.ndarray:
        """Rows by columns."""
        return np.column_stack([self._numbers(name) for name in names])

    def _numbers(self, name: str) -> np.ndarray:
        numbers = self._columns[name].numbers()
        return np.where(np.abs(numbers) < 1e100, numbers, np.nan)

    def _mostly_read(self, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        readable = {}
        for name, read in values.items():
            column = self._columns[name]
            if column.kind != "text" or np.isfinite(read).sum() > _MOSTLY * (~column.is_null()).sum():
                readable[name] = read
        return readable
