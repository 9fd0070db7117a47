"""A frame of the embedded engine in files of the driver's, where its rows keep one order and can gain columns."""

import shutil
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import to_arrow_schema

from outfold.spark.engine import staging


class Spool:
    """The files go when it does."""

    def __init__(self, spark: SparkSession, schema: pa.Schema, folder: Path) -> None:
        self.schema = schema
        self._spark, self._files = spark, sorted(folder.glob("*.parquet"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)

    @classmethod
    def of(cls, df: DataFrame) -> "Spool":
        return cls(df.sparkSession, to_arrow_schema(df.schema, timezone="UTC"), staging.write_lean(df))

    def measure(self, names: Sequence[str]) -> int:
        """The bytes of some columns."""
        size = 0
        for file in self._files:
            footer = pq.read_metadata(file)
            columns = [at for at, column in enumerate(footer.schema) if column.path in names]
            for group in map(footer.row_group, range(footer.num_row_groups)):
                size += sum(group.column(at).total_uncompressed_size for at in columns)
        return size

    def read(self, names: Sequence[str]) -> pa.Table:
        schema = pa.schema([self.schema.field(name) for name in names])
        tables = [pq.ParquetFile(file).read(names).select(names).cast(schema) for file in self._files]
        return pa.concat_tables(tables or [schema.empty_table()])

    def with_columns(self, added: pa.Table, kept: np.ndarray | None = None) -> DataFrame:
        """`kept` has the rising positions of the rows that the columns are for, if those are not all."""
        schema = pa.schema([*self.schema, *added.schema])

        def tables() -> Iterator[pa.Table]:
            position, done = 0, 0
            for batch in staging.read_batches(self._files, self.schema):
                rows = batch
                if kept is not None:
                    rows = batch.take(kept[done : np.searchsorted(kept, position + len(batch))] - position)
                yield pa.table([*rows.columns, *added.slice(done, len(rows)).columns], schema=schema)
                position += len(batch)
                done += len(rows)

        return staging.from_tables(self._spark, schema, tables())
