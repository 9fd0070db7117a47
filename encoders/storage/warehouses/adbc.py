"""Warehouses that are reached through ADBC, and that load rows inside a transaction."""

from typing import Any

import pyarrow as pa
from sqlglot import exp

from outfold.storage.warehouses.base import Change, Rows, Warehouse


class AdbcWarehouse(Warehouse):
    """All that a connection does is one transaction. A lock keeps other writers out, so none can come between."""

    client_modules = ("adbc_",)
    _connection: Any

    def query(self, statement: str) -> Rows:
        with self._connection.cursor() as cursor:
            cursor.execute(statement)
            return cursor.fetchall()

    def execute(self, statement: str) -> None:
        with self._connection.cursor() as cursor:
            cursor.execute(statement)

    def apply(self, change: Change) -> None:
        if change.deleting:
            self.execute(change.deleting)
        for rows in change.rows:
            self._load(change.table, rows)
        self._index(change.table)
        for statement in filter(None, [*change.finishing, change.creating_view]):
            self.execute(statement)
        self._connection.commit()

    def _load(self, table: exp.Table, rows: pa.RecordBatchReader) -> None:
        with self._connection.cursor() as cursor:
            cursor.adbc_ingest(
                table.name, rows, "append", catalog_name=table.catalog or None, db_schema_name=table.db or None
            )

    def _index(self, table: exp.Table) -> None:
        """Add the indexes that the table lacks, where a warehouse has some that need not fit in its memory."""

    def close(self) -> None:
        self._connection.close()
