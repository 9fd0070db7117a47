"""Warehouses that take rows as Parquet files, and cannot load them inside a transaction."""

import re
import tempfile
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from itertools import chain
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
from sqlglot import exp

from outfold.core.errors import OutfoldError, listed
from outfold.storage.warehouses import urls
from outfold.storage.warehouses.base import Change, Warehouse

# Versions share a file, since BigQuery limits the number of loads into a table.
_ROWS_IN_A_FILE = 5_000_000
OVERTAKEN = "another publish changed the table meanwhile, so this one changed nothing. Publish again."


class UploadingWarehouse(Warehouse):
    """The rows wait in a table of their own, and one transaction moves them.

    No lock can be held that long, so the transaction first checks that no other writer has come between.
    """

    time_type = pa.timestamp("us", "UTC")  # in the files

    def _read_options(self, url: str, *known: str) -> dict[str, str]:
        """Those after the `?`, of which the `timeout` is kept here. No message repeats a value."""
        given, known = dict(parse_qsl(urlsplit(url).query)), (*known, "timeout")
        if unknown := [name for name in given if name not in known]:
            raise OutfoldError(f"the warehouse's URL cannot set {listed(unknown)}. It takes {listed(known)}.")
        seconds = given.pop("timeout", str(urls.DEFAULT_TIMEOUT))
        if not re.fullmatch("[1-9][0-9]{0,4}", seconds):
            raise OutfoldError("the `timeout` in the warehouse's URL is in whole seconds, from 1 to 99999.")
        self._timeout = int(seconds)
        self._brief = min(self._timeout, urls.LONGEST_REQUEST)
        return given

    @abstractmethod
    def _waiting_table(self, like: exp.Table) -> AbstractContextManager[exp.Table]:
        """An empty table with the same columns, which the warehouse removes by itself if this process is killed."""

    @abstractmethod
    def _upload(self, file: Path, table: exp.Table) -> None: ...

    @abstractmethod
    def _commit(self, change: Change, statements: list[str]) -> None:
        """Run them as one transaction, unless the change's `last_writer` is gone."""

    def apply(self, change: Change) -> None:
        statements = [change.deleting] if change.deleting else []
        batches = chain.from_iterable(change.rows)
        with ExitStack() as stack:
            if (first := next(batches, None)) is not None:
                waiting = stack.enter_context(self._waiting_table(change.table))
                self._fill(waiting, chain([first], batches))
                statements.append(f"INSERT INTO {self._written(change.table)} SELECT * FROM {self._written(waiting)}")
            self._commit(change, statements + change.finishing)
        if change.creating_view:
            self.execute(change.creating_view)

    def _fill(self, waiting: exp.Table, batches: Iterator[pa.RecordBatch]) -> None:
        sent = 0
        with tempfile.TemporaryDirectory(prefix="outfold-") as folder:
            for first in batches:  # of each file
                file, is_full_at = Path(folder, f"rows_{sent}.parquet"), sent + _ROWS_IN_A_FILE
                schema = pa.schema(
                    (field.name, self.time_type if pa.types.is_timestamp(field.type) else field.type)
                    for field in first.schema
                )
                with pq.ParquetWriter(file, schema) as writer:
                    for batch in chain([first], batches):
                        writer.write_table(pa.table(batch).cast(schema))
                        sent += len(batch)
                        if sent >= is_full_at:
                            break
                self._upload(file, waiting)
                file.unlink()
        ((arrived,),) = self.query(f"SELECT COUNT(*) FROM {self._written(waiting)}")
        if arrived != sent:  # a load can pass over a file without failing
            raise OutfoldError(f"{sent:,} rows were sent and {arrived:,} arrived, so nothing changed. Publish again.")
