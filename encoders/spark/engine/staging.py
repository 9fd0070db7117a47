"""The embedded engine's stand-in for a cache: frames that are stored once, as Parquet in the process's folder.

On Spark, a frame still works after its cache is freed. So here the files stay for as long as any frame reads them.
"""

import shutil
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import to_arrow_schema

from outfold.spark.engine import embedded
from outfold.spark.engine.working_folder import is_plain

_QUICKEST = {"compression": "uncompressed", "dictionary_enabled": "false", "statistics_enabled": "none"}
_ROWS_IN_A_GROUP = 131_072  # the unit of work that one core takes
_LEANEST = {"max_row_group_size": str(_ROWS_IN_A_GROUP), "allow_single_file_parallelism": "false"}

_HELD: dict[object, DataFrame] = {}


def stage(df: DataFrame) -> DataFrame:
    """The same rows, computed now."""
    folder = _new_place()
    df.toDF(*_plain_names(df.columns)).write.options(**_QUICKEST).parquet(plain_path(folder))
    if not any(folder.glob("*")):  # the engine makes no file for no rows
        return df.limit(0)
    return _read(df.sparkSession, folder, df.columns)


def hold(staged: DataFrame) -> Callable[[], object]:
    """Keep the files until the result is called. A temporary view can read them without any frame in Python."""
    token = object()
    _HELD[token] = staged
    return lambda: _HELD.pop(token)


def from_tables(spark: SparkSession, schema: pa.Schema, tables: Iterable[pa.Table]) -> DataFrame:
    """Rows that the driver makes. Sent to the server, they would travel again with every query."""
    folder, names = _new_place(), _plain_names(schema.names)
    folder.mkdir()
    stored = schema.empty_table().rename_columns(names).schema
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with pq.ParquetWriter(folder / "rows.parquet", stored, **options) as writer:
        for table in tables:
            writer.write_table(table.rename_columns(names), _ROWS_IN_A_GROUP)
    return _read(spark, folder, schema.names)


@contextmanager
def streamed(df: DataFrame) -> Iterator[pa.RecordBatchReader]:
    """All the rows of a frame, of which only a few batches are in memory at a time."""
    folder = write_lean(df)
    try:
        schema = to_arrow_schema(df.schema, timezone="UTC")
        yield pa.RecordBatchReader.from_batches(schema, read_batches(sorted(folder.glob("*.parquet")), schema))
    finally:
        shutil.rmtree(folder)


def write_lean(df: DataFrame) -> Path:
    """A new folder of Parquet files, for the caller to remove."""
    folder = _new_place()
    folder.mkdir()
    try:
        df.write.options(**_QUICKEST, **_LEANEST).mode("append").parquet(plain_path(folder))
    except BaseException:
        shutil.rmtree(folder)
        raise
    return folder


def read_batches(files: Sequence[Path], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """One file after another: a dataset's scanner reads far ahead of a slow consumer."""
    for file in files:
        for batch in pq.ParquetFile(file, pre_buffer=False).iter_batches():
            yield batch.cast(schema)


def plain_path(path: Path) -> str:
    """A name for a local file or folder that the engine takes as it is written.

    The engine reads `[` or `?` in a path as a pattern, and writes a Delta table called `a b` to the folder `a%20b`.
    """
    if is_plain(path.as_posix()):
        return str(path)
    link = embedded.folder() / f"link-{uuid.uuid5(uuid.NAMESPACE_URL, path.as_uri()).hex}"
    if not link.is_symlink():
        link.symlink_to(path)
    return str(link)


def _read(spark: SparkSession, folder: Path, names: Sequence[str]) -> DataFrame:
    """With no schema given, files that are gone fail the query. With one, the engine would find no rows."""
    df: Any = spark.read.parquet(plain_path(folder))
    weakref.finalize(df._plan, shutil.rmtree, folder, ignore_errors=True)  # each later frame's plan holds this one
    return df.toDF(*names)


def _new_place() -> Path:
    return embedded.folder() / uuid.uuid4().hex


def _plain_names(names: Sequence[str]) -> list[str]:
    return [f"column{index}" for index in range(len(names))]
