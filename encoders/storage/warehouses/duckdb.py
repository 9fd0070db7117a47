"""A DuckDB file."""

from string import ascii_lowercase, ascii_uppercase
from urllib.parse import urlsplit

from sqlglot import exp

from outfold.core.errors import OutfoldError
from outfold.storage import sql_names
from outfold.storage.warehouses.adbc import AdbcWarehouse


class DuckDb(AdbcWarehouse):
    dialect = extra = "duckdb"

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        if parts.netloc or not parts.path[1:]:
            raise OutfoldError("write a DuckDB file as duckdb:///relative/file.db or duckdb:////absolute/file.db.")
        self._connection = self._driver("adbc_driver_duckdb.dbapi").connect(url.removeprefix("duckdb:///"))

    def resolve(self, name: str) -> exp.Table:
        """In the file `ml.db`, the `ml` of `ml.rates` is a schema if there is one, and otherwise the file itself."""
        table = super().resolve(name)
        ((database,),) = self.query("SELECT current_database()")
        if not self.is_same(table.db, database):
            return table
        is_own = f"catalog_name = current_database() AND {self._is('schema_name', table.db)}"
        if self.query(f"SELECT 1 FROM information_schema.schemata WHERE {is_own}"):
            table.set("catalog", sql_names.identifier(database))
        else:
            table.set("db", None)
        return table

    def _is_listing_of(self, table: exp.Table) -> str:
        is_in_schema = self._is("table_schema", table.db or "main")
        return f"table_catalog = current_database() AND {is_in_schema} AND {self._is('table_name', table.name)}"

    def _is(self, column: str, name: str) -> str:
        """DuckDB ignores the case of ASCII letters in a name, and of no others."""
        lowered = self._text(sql_names.as_compared(name, self.dialect))
        return f"translate({column}, '{ascii_uppercase}', '{ascii_lowercase}') = {lowered}"

    def named_in_view(self, table: exp.Table, view: exp.Table) -> exp.Table:
        """A view looks in its own schema first. The shorter name holds whatever the file is called later."""
        if self.is_same(table.db, view.db):
            return exp.Table(this=table.this.copy())
        return table if table.db else exp.Table(this=table.this.copy(), db=sql_names.identifier("main"))
