"""Many steps that each add a few columns, on the embedded engine, in time that grows no faster than the steps.

In a chain, every step is planned for all the columns so far, and carries them. Here each runs on the few that it
reads. A join could not spill, so the driver lays their results side by side, a batch at a time.
"""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import to_arrow_schema

from outfold.spark.engine import staging
from outfold.spark.engine.columns import own

ROW_NUMBER = own("row_number")

_ROWS_AT_ONCE = 8_192
_CELLS_AT_ONCE = 2**24
_READ_BUFFER = 2**16

# From the rows with their `ROW_NUMBER`, to that number and some new columns, for each row once.
Step = Callable[[DataFrame], DataFrame]


def side_by_side(df: DataFrame, steps: Sequence[Step]) -> DataFrame:
    """The frame's columns, and then those of every step."""
    spark, schema = df.sparkSession, to_arrow_schema(df.schema, timezone="UTC")
    with ExitStack() as cleanup:

        def write(frame: DataFrame) -> list[Path]:
            folder = staging.write_lean(frame)
            cleanup.callback(shutil.rmtree, folder)
            return sorted(folder.glob("*.parquet"))

        files = write(df)
        with_numbers = schema.append(pa.field(ROW_NUMBER, pa.int64()))
        numbered = staging.from_tables(spark, with_numbers, _numbered(files, schema))
        results = []
        for step in steps:
            result = step(numbered).orderBy(ROW_NUMBER)
            results.append(_SortedRows(write(result), to_arrow_schema(result.schema, timezone="UTC")))
        whole = pa.schema([*schema, *(field for result in results for field in result.added)])
        return staging.from_tables(spark, whole, _beside(_numbered(files, schema), results, whole))


class _SortedRows:
    """One step's result. The engine deals its rows out to several files, in each of which they rise."""

    def __init__(self, files: Sequence[Path], schema: pa.Schema) -> None:
        self.added = [field for field in schema if field.name != ROW_NUMBER]
        self._schema = schema
        self._readers = [_batches(file) for file in files]
        self._last_read = [-1 for _ in files]
        self._waiting = schema.empty_table()

    def take(self, numbers: pa.ChunkedArray) -> list[pa.ChunkedArray]:
        """The new columns of the next rows."""
        last, pieces = numbers[-1].as_py(), [self._waiting]
        for at, reader in enumerate(self._readers):
            while self._last_read[at] < last and (batch := next(reader, None)) is not None:
                pieces.append(pa.table(batch).cast(self._schema))
                self._last_read[at] = pc.max(batch[ROW_NUMBER]).as_py()
        rising = pa.concat_tables(pieces).sort_by(ROW_NUMBER)
        taken, self._waiting = rising[: len(numbers)], rising[len(numbers) :]
        if not taken[ROW_NUMBER].equals(numbers):
            raise RuntimeError("the embedded engine lost, repeated or reordered rows in a step")
        return taken.drop_columns(ROW_NUMBER).columns


def _batches(file: Path) -> Iterator[pa.RecordBatch]:
    with pq.ParquetFile(file, pre_buffer=False, buffer_size=_READ_BUFFER) as opened:
        yield from opened.iter_batches(_ROWS_AT_ONCE, use_threads=False)


def _numbered(files: Sequence[Path], schema: pa.Schema) -> Iterator[pa.Table]:
    before = 0
    for batch in staging.read_batches(files, schema):
        yield pa.table(batch).append_column(
            ROW_NUMBER, pa.array(np.arange(before, before + len(batch), dtype=np.int64))
        )
        before += len(batch)


def _beside(tables: Iterator[pa.Table], results: Sequence[_SortedRows], schema: pa.Schema) -> Iterator[pa.Table]:
    size = max(_ROWS_AT_ONCE, _CELLS_AT_ONCE // len(schema))
    for table in tables:
        for start in range(0, len(table), size):
            rows = table[start : start + size]
            columns = rows.drop_columns(ROW_NUMBER).columns
            for result in results:
                columns += result.take(rows[ROW_NUMBER])
            yield pa.table(columns, schema=schema)
