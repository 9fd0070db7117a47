"""A DuckDB file."""

import string
from typing import Any
from urllib.parse import urlsplit

from sqlglot import exp

from outfold.core.errors import OutfoldError
from outfold.storage import sql_names
from outfold.storage.sql_names import text
from outfold.storage.warehouses.adbc import AdbcWarehouse


class DuckDb(AdbcWarehouse):
    dialect = extra = "duckdb"

    def _connect(self, url: str) -> Any:
        parts = urlsplit(url)
        if parts.netloc or not parts.path[1:]:
            raise OutfoldError("write a DuckDB file as duckdb:///relative/file.db or duckdb:////absolute/file.db.")
        return self._driver("adbc_driver_duckdb.dbapi").connect(url.removeprefix("duckdb:///"))

    def resolve(self, name: str) -> exp.Table:
        """In the file `ml.db`, the `ml` of `ml.rates` is a schema if there is one, and otherwise the file itself."""
        table = super().resolve(name)
        ((database,),) = self.query(exp.select("current_database()"))
        if not self.is_same(table.db, database):
            return table
        schemas = exp.select("schema_name").from_("information_schema.schemata")
        if self.query(schemas.where(self._is("catalog_name", database), self._is("schema_name", table.db))):
            table.set("catalog", sql_names.identifier(database))
        else:
            table.set("db", None)
        return table

    def _is_listing_of(self, table: exp.Table) -> exp.Expr:
        is_in_file = exp.column("table_catalog").eq(exp.func("current_database"))
        return exp.and_(is_in_file, self._is("table_schema", table.db or "main"), self._is("table_name", table.name))

    def _is(self, column: str, name: str) -> exp.Expr:
        """DuckDB ignores the case of ASCII letters in a name, and of no others."""
        letters = [text(string.ascii_uppercase), text(string.ascii_lowercase)]
        lowered = exp.Anonymous(this="translate", expressions=[exp.column(column), *letters])
        return lowered.eq(text(sql_names.as_compared(name, self.dialect)))

    def named_in_view(self, table: exp.Table, view: exp.Table) -> exp.Table:
        """A view looks in its own schema first. The shorter name holds whatever the file is called later."""
        if self.is_same(table.db, view.db):
            return exp.Table(this=table.this.copy())
        return table if table.db else exp.Table(this=table.this.copy(), db=sql_names.identifier("main"))
