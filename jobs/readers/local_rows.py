"""A job's rows in this process. They come in batches, as often as they are asked for, so that few are in memory.

`SparkRows` in `on_spark/` has the same methods.
"""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from outfold import OutfoldError, Spec
from outfold.core import machine, time_arrays
from outfold.core.arrays import as_array, doubles, is_list, kind_of
from outfold.guards import hashing, local_fingerprint
from outfold.jobs.readers.listing import FILE, ROW, InputFiles, file_key
from outfold.jobs.readers.row_ids import Stretch
from outfold.spec.plan import Plan
from outfold.storage.location import Location
from outfold.storage.tables import Table

_WORKING_COPIES = 3  # of the columns that a verb reads
_BYTES_IN_A_NUMBER = 8

CHANGED = "the input changed while the job was reading it. Run the job again when nothing is writing to it."


@dataclass(frozen=True)
class LocalRows:
    schema: pa.Schema
    # It opens its sources when it is called, because deltalake cannot begin to read a table while it is writing one.
    batches: Callable[[], Iterator[pa.Table]]
    count: int
    pin: tuple[Table, int] | None = None  # if they are all of one Delta table, as of this commit

    @classmethod
    def of(cls, table: pa.Table) -> "LocalRows":
        return cls(table.schema, lambda: iter([table]), len(table))

    @property
    def columns(self) -> list[str]:
        return self.schema.names

    def type_of(self, name: str) -> pa.DataType:
        return self.schema.field(name).type

    def has_values(self, name: str, beyond: int | None = None) -> bool:
        """Any but null and NaN, or any number that is further from 0 than this."""
        for batch in self.batches():
            marks = pc.invert(batch[name].is_null(nan_is_null=True))
            if beyond:
                marks = pc.or_(pc.greater(batch[name], beyond), pc.less(batch[name], -beyond))
            if pc.any(marks).as_py():
                return True
        return False

    def head(self, names: Sequence[str], most: int) -> pa.Table:
        rows = self.schema.empty_table().select(names)
        for batch in self.batches():
            rows = pa.concat_tables([rows, batch.select(names)])
            if len(rows) >= most:
                break
        return rows[:most]

    def renamed(self, names: Sequence[str]) -> "LocalRows":
        return self if names == self.columns else self.mapped(lambda batch: batch.rename_columns(names))

    def with_nulls(self, name: str) -> "LocalRows":
        return self.mapped(lambda batch: _with(batch, name, pa.nulls(len(batch))))

    def with_file_values(self, files: InputFiles, values: Mapping[str, Any]) -> "LocalRows":
        """Adds columns, each given as one value for each of the files."""
        keys, by_file = pa.array(map(file_key, files.uris)), pa.table(values)
        return self.mapped(lambda batch: _beside(batch, by_file.take(pc.index_in(batch[FILE], keys))))

    def with_row_numbers(self, name: str) -> "LocalRows":
        """Ends each value of a column with a colon and the row's place in its file."""

        def numbered(batch: pa.Table) -> pa.Table:
            return _with(batch, name, pc.binary_join_element_wise(batch[name], batch[ROW].cast(pa.string()), ":"))

        return self.mapped(numbered)

    def without_origins(self) -> "LocalRows":
        return self.mapped(lambda batch: batch.drop_columns([FILE, ROW]))

    def mapped(self, change: Callable[[pa.Table], pa.Table]) -> "LocalRows":
        return LocalRows(change(self.schema.empty_table()).schema, lambda: map(change, self.batches()), self.count)

    @staticmethod
    def stacked(parts: Sequence["LocalRows"], types: dict[str, pa.DataType]) -> "LocalRows":
        """`types` are for the columns on which the parts disagree. One that a part lacks is null in its rows."""
        common = {field.name: field.type for part in parts for field in part.schema}
        schema = pa.schema(common | types)

        def batches() -> Iterator[pa.Table]:
            return (_padded(batch, schema.names).cast(schema) for batch in chain(*(part.batches() for part in parts)))

        return LocalRows(schema, batches, sum(part.count for part in parts))

    def sum_hashes(self, names: Sequence[str], time: str | None, ends: Sequence[int]) -> Iterator[Stretch]:
        """No stretch goes past one of the `ends`. A batch is of one file."""
        for batch in self.batches():
            places = batch[ROW].to_numpy()
            seeds = hashing.of_numbers(places, hashing.first_seeds(len(batch)))
            hashes = local_fingerprint.row_hashes([_comparable(as_array(batch[name])) for name in names], seeds)
            times = time_arrays.micros(batch[time] if time else pa.nulls(len(batch)))
            stretch_of_row = np.searchsorted(ends, places)
            for stretch in np.unique(stretch_of_row):
                rows = np.flatnonzero(stretch_of_row == stretch)
                extremes = [*pc.min_max(times.take(rows)).as_py().values()]
                last_row = int(places[rows[-1]])
                yield Stretch(batch[FILE][0].as_py(), last_row, hashes[rows].sum(), extremes)

    def frame(self, spec: Spec | None = None, *also: str) -> pa.Table:
        """What a verb is given: all the columns, or only the spec's. The others are there by name, with no values."""
        held, outputs = self.columns, 0
        if spec:
            plan = Plan.of(spec)
            outputs = len(plan.columns())
            if spec.id:  # with no id, only all their columns tell two batches apart
                held = [name for name in held if name in (*plan.input_columns, *also)]
        pieces, size, rows = [self.schema.empty_table().select(held)], 0, 0
        for batch in filter(len, self.batches()):
            pieces.append(batch.select(held))
            size, rows = size + pieces[-1].nbytes, rows + len(batch)
            _refuse_too_large(self.count * (_WORKING_COPIES * size / rows + _BYTES_IN_A_NUMBER * outputs))
        return _padded(pa.concat_tables(pieces), self.columns)

    def completed(self, frame: pa.Table, result: pa.Table, kept: np.ndarray | None = None) -> "LocalRows":
        """All these rows' columns, and those that a verb has added to their `frame`.

        `kept` has the rising positions of the result's rows, if those are not all.
        """
        added = result.select([name for name in result.column_names if name not in frame.column_names])
        held = [field.name for field in frame.schema if field.type != pa.null()]
        positions = np.arange(len(frame)) if kept is None else kept

        def widened(batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
            start = 0
            for batch in batches:
                if not all(_are_same(batch[name], frame[name].slice(start, len(batch))) for name in held):
                    raise OutfoldError(CHANGED)
                first, last = np.searchsorted(positions, [start, start + len(batch)])
                rows = batch if kept is None else batch.take(positions[first:last] - start)
                yield _beside(rows, added[first:last])
                start += len(batch)
            if start != len(frame):
                raise OutfoldError(CHANGED)

        return LocalRows(pa.schema([*self.schema, *added.schema]), lambda: widened(self.batches()), len(added))

    def storable(self) -> pa.RecordBatchReader:
        """Delta would drop a column that has no type."""
        schema = pa.schema(
            {field.name: pa.string() if field.type == pa.null() else field.type for field in self.schema}
        )
        pieces = (batch.cast(schema).to_batches() for batch in self.batches())
        return pa.RecordBatchReader.from_batches(schema, chain.from_iterable(pieces))

    def streamed(self, bound_for: Location) -> AbstractContextManager[pa.RecordBatchReader]:
        return nullcontext(self.storable())


def with_origins(columns: list[Any], names: list[str], uri: str, places: Any) -> pa.Table:
    return pa.table([*columns, pa.repeat(file_key(uri), len(places)), pa.array(places)], [*names, FILE, ROW])


def _with(batch: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return batch.set_column(batch.column_names.index(name), name, values)


def _padded(rows: pa.Table, names: list[str]) -> pa.Table:
    """With these columns, of which those that the rows lack are null."""
    return pa.table([rows[name] if name in rows.column_names else pa.nulls(len(rows)) for name in names], names)


def _beside(left: pa.Table, right: pa.Table) -> pa.Table:
    return pa.table(left.columns + right.columns, names=left.column_names + right.column_names)


def _are_same(one: pa.ChunkedArray, other: pa.ChunkedArray) -> bool:
    return one.equals(other) or one.to_pandas().equals(other.to_pandas())  # to Arrow, no NaN equals another


def _comparable(values: pa.Array) -> pa.Array:
    """A value that stays the same when later rows turn its column from dates to times. A list counts as its text."""
    if kind_of(values.type) in ("date", "time"):
        return values.cast(pa.timestamp("us"))
    if pa.types.is_decimal(values.type):
        return doubles(values)
    if is_list(values.type):
        items = values.cast(pa.list_(pa.string()))
        joined = pc.binary_join(pa.ListArray.from_arrays(items.offsets, items.values.fill_null("NULL")), ", ")
        return pc.if_else(values.is_valid(), pc.binary_join_element_wise("[", joined, "]", ""), None)
    return values


def _refuse_too_large(size: float) -> None:
    memory = machine.memory() if hasattr(os, "sysconf") else math.inf  # Windows does not say
    if size > memory:
        raise OutfoldError(
            f"in this process the job would need about {size / 2**30:,.1f} GB, and the machine has "
            f"{memory / 2**30:,.1f} GB. Run it on Spark: install Java 17, run pip install 'outfold[spark]', and pass "
            "--engine spark."
        )
