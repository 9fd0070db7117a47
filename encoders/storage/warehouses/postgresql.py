"""A PostgreSQL server."""

import os

import pyarrow as pa
from sqlglot import exp

from outfold.core.errors import OutfoldError
from outfold.storage import sql_names
from outfold.storage.warehouses import urls
from outfold.storage.warehouses.adbc import AdbcWarehouse


class PostgreSql(AdbcWarehouse):
    dialect, extra = "postgres", "postgresql"
    holds_nul = False
    secret_variables = ("PGPASSWORD",)
    _ROWS_IN_A_MESSAGE = 1_024

    def __init__(self, url: str) -> None:
        if "connect_timeout=" not in url and "PGCONNECT_TIMEOUT" not in os.environ:
            url += f"{'&' if '?' in url else '?'}connect_timeout={urls.LONGEST_REQUEST}"
        self._connection = self._driver("adbc_driver_postgresql.dbapi").connect(url)

    def resolve(self, name: str) -> exp.Table:
        table = super().resolve(name)
        if long := sql_names.too_long_for_postgres([table.db, table.name]):
            most = sql_names.LONGEST_POSTGRES_NAME
            raise OutfoldError(f"{long[0]!r} is longer than PostgreSQL's {most} bytes. Shorten it.")
        return table

    def lock(self, table: exp.Table) -> None:
        if self.query("SELECT current_setting('lock_timeout')") == [("0",)]:  # which would wait for ever
            self.execute(f"SET LOCAL lock_timeout = '{urls.DEFAULT_TIMEOUT}s'")
        key = self._text(f"outfold {table.name}")
        self.query(f"SELECT pg_advisory_xact_lock(hashtext({key}))::text")

    def _load(self, table: exp.Table, rows: pa.RecordBatchReader) -> None:
        """In batches that fit a socket's buffer, so that the server stores one while the driver encodes the next."""
        size = self._ROWS_IN_A_MESSAGE
        batches = (batch.slice(start, size) for batch in rows for start in range(0, len(batch), size))
        super()._load(table, pa.RecordBatchReader.from_batches(rows.schema, batches))

    def _index(self, table: exp.Table) -> None:
        """The levels get a hash index, since a B-tree refuses long texts. A small one finds all the other rows."""
        name = table.sql(self.dialect)
        listing = f"SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = to_regclass({self._text(name)})"
        definitions = [definition for (definition,) in self.query(listing)]
        wanted = {"hash (level)": "", "btree (kind, feature)": "WHERE kind <> 'level' OR level IS NULL"}
        for index, condition in wanted.items():
            if not any(f"USING {index}" in definition for definition in definitions):
                self.execute(f"CREATE INDEX ON {name} USING {index} {condition}")
                self.execute(f"ANALYZE {name}")
