"""Connections to warehouses through ADBC. What differs between them when rows are loaded lives here."""

import os
import re
import string
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from importlib import import_module
from typing import Any, ClassVar
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
from sqlglot import exp

from outfold.core.errors import OutfoldError, listed
from outfold.storage import sql_names
from outfold.storage.sql_names import text

_SECRET_VARIABLES = ("PGPASSWORD", "SNOWFLAKE_PASSWORD")
_HOLDS_A_SECRET = re.compile(
    r"://[^/?@]*:.*@|[?&](?!passfile=)[^=&]*(pass|pwd|token|secret|private)[^=&]*=", re.IGNORECASE
)


class Warehouse:
    """One connection. A subclass says how to open it, and overrides what its warehouse does differently."""

    dialect: ClassVar[str]
    extra: ClassVar[str]
    loads_in_transaction: ClassVar[bool] = True
    """Whether rows that are loaded stay unseen until `commit`. Otherwise they go by way of another table."""
    holds_nul: ClassVar[bool] = True
    """Whether its text can hold the character NUL."""

    def __init__(self, url: str) -> None:
        self._connection = self._connect(url, urlsplit(url))

    def _connect(self, url: str, parts: SplitResult) -> Any:
        raise NotImplementedError

    def _driver(self, module: str) -> Any:
        try:
            return import_module(module)
        except ImportError:
            raise OutfoldError(f"that warehouse needs its driver. Run: pip install 'outfold[{self.extra}]'") from None

    def resolve(self, name: str) -> exp.Table:
        table = sql_names.table(name)
        if table.catalog:
            raise OutfoldError(
                f"{name!r} names a database, which the URL does already. Write `table` or `schema.table`."
            )
        return table

    def query(self, tree: exp.Expr) -> list[tuple[Any, ...]]:
        with self._connection.cursor() as cursor:
            cursor.execute(sql_names.written(tree, self.dialect))
            return cursor.fetchall()

    def execute(self, tree: exp.Expr) -> None:
        self._execute(sql_names.written(tree, self.dialect))

    def _execute(self, statement: str) -> None:
        with self._connection.cursor() as cursor:
            cursor.execute(statement)

    def find_columns(self, table: exp.Table) -> list[str]:
        """Of a table or a view, in lower case. There are none if it does not exist."""
        found = exp.select("column_name").from_(self._catalogue(table)).order_by("ordinal_position")
        return [name.lower() for (name,) in self.query(found.where(self._is_listing_of(table)))]

    def _is_listing_of(self, table: exp.Table) -> exp.Expr:
        schema = text(self._stored(table.db)) if table.db else exp.CurrentSchema()
        is_named = exp.column("table_name").eq(text(self._stored(table.name)))
        return exp.and_(is_named, exp.column("table_schema").eq(schema))

    def is_same(self, name: str, other: str) -> bool:
        """Whether two names of the form `table` or `schema.table` mean the same here."""
        return self._compared(name) == self._compared(other)

    def _compared(self, name: str) -> list[str]:
        return [sql_names.as_compared(part, self.dialect) for part in name.split(".")]

    def named_in_view(self, table: exp.Table, view: exp.Table) -> exp.Table:
        """The name by which the view reads the table."""
        return table

    def _catalogue(self, table: exp.Table) -> exp.Table:
        return exp.table_("columns", "information_schema")

    def _stored(self, name: str) -> str:
        return sql_names.as_stored(name, self.dialect)

    def lock(self, table: exp.Table) -> None:
        """Keep other writers of the table waiting until `commit`."""

    def load(self, table: exp.Table, rows: pa.RecordBatchReader) -> None:
        with self._connection.cursor() as cursor:
            cursor.adbc_ingest(table.name, rows, mode="append", db_schema_name=table.db or None)

    def index(self, table: exp.Table) -> None:
        """Add the indexes that the table lacks, where a warehouse has some that need not fit in its memory."""

    def commit(self, statements: Sequence[exp.Expr]) -> None:
        """Readers see these last statements, and all that the transaction did before them, at once."""
        for statement in statements:
            self.execute(statement)
        self._connection.commit()

    def close(self) -> None:
        self._connection.close()


class PostgreSql(Warehouse):
    dialect, extra = "postgres", "postgresql"
    holds_nul = False
    _ROWS_IN_A_MESSAGE = 1_024

    def _connect(self, url: str, parts: SplitResult) -> Any:
        return self._driver("adbc_driver_postgresql.dbapi").connect(url)

    def resolve(self, name: str) -> exp.Table:
        table = super().resolve(name)
        if long := sql_names.too_long_for_postgres([table.db, table.name]):
            most = sql_names.LONGEST_POSTGRES_NAME
            raise OutfoldError(f"{long[0]!r} is longer than PostgreSQL's {most} bytes. Shorten it.")
        return table

    def lock(self, table: exp.Table) -> None:
        key = exp.Anonymous(this="hashtext", expressions=[text(f"outfold {table.name}")])
        self.query(exp.select(exp.cast(exp.Anonymous(this="pg_advisory_xact_lock", expressions=[key]), "text")))

    def load(self, table: exp.Table, rows: pa.RecordBatchReader) -> None:
        """In batches that fit a socket's buffer, so that the server stores one while the driver encodes the next."""
        size = self._ROWS_IN_A_MESSAGE
        batches = (batch.slice(start, size) for batch in rows for start in range(0, len(batch), size))
        super().load(table, pa.RecordBatchReader.from_batches(rows.schema, batches))

    def index(self, table: exp.Table) -> None:
        """The levels get a hash index, since a B-tree refuses long texts. A small one finds all the other rows."""
        name = table.sql(self.dialect)
        of_table = exp.column("indrelid").eq(exp.Anonymous(this="to_regclass", expressions=[text(name)]))
        listed_indexes = exp.select("pg_get_indexdef(indexrelid)").from_("pg_index").where(of_table)
        definitions = [definition for (definition,) in self.query(listed_indexes)]
        wanted = {"hash (level)": "", "btree (kind, feature)": "WHERE kind <> 'level' OR level IS NULL"}
        for index, condition in wanted.items():
            if not any(f"USING {index}" in definition for definition in definitions):
                self._execute(f"CREATE INDEX ON {name} USING {index} {condition}")
                self._execute(f"ANALYZE {name}")


class DuckDb(Warehouse):
    dialect = extra = "duckdb"

    def _connect(self, url: str, parts: SplitResult) -> Any:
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

    def load(self, table: exp.Table, rows: pa.RecordBatchReader) -> None:
        place = {"catalog_name": table.catalog or None, "db_schema_name": table.db or None}
        with self._connection.cursor() as cursor:
            cursor.adbc_ingest(table.name, rows, mode="append", **place)


class Snowflake(Warehouse):
    dialect = extra = "snowflake"
    loads_in_transaction = False  # its driver creates a stage to load from, and any DDL commits

    def _connect(self, url: str, parts: SplitResult) -> Any:
        database, _, schema = map(unquote, parts.path[1:].partition("/"))
        named = {"account": parts.hostname, "db": database, "schema": schema} | dict(parse_qsl(parts.query))
        if key_file := os.environ.get("SNOWFLAKE_PRIVATE_KEY_PATH"):
            named |= {"auth_type": "auth_jwt", "client_option.jwt_private_key": key_file}
        options = {f"adbc.snowflake.sql.{key}": value for key, value in named.items()}
        options |= {"username": unquote(parts.username or ""), "password": os.environ.get("SNOWFLAKE_PASSWORD")}
        given = {key: value for key, value in options.items() if value}
        return self._driver("adbc_driver_snowflake.dbapi").connect(db_kwargs=given, autocommit=True)

    def resolve(self, name: str) -> exp.Table:
        table = super().resolve(name)
        if table.db:  # its driver loads only into the session's schema
            self._execute(f"USE SCHEMA {sql_names.written(table.args['db'], self.dialect)}")
        return table

    def load(self, table: exp.Table, rows: pa.RecordBatchReader) -> None:
        with self._connection.cursor() as cursor:
            cursor.adbc_ingest(self._stored(table.name), rows, mode="append")

    def commit(self, statements: Sequence[exp.Expr]) -> None:
        self._execute("BEGIN")
        try:
            for statement in statements:
                self.execute(statement)
        except BaseException:
            self._execute("ROLLBACK")  # or else the next DDL would commit the first of them
            raise
        self._execute("COMMIT")


class BigQuery(Warehouse):
    dialect = extra = "bigquery"
    loads_in_transaction = False

    def _connect(self, url: str, parts: SplitResult) -> Any:
        self._project, self._dataset = parts.netloc, parts.path.strip("/")
        if not (self._project and self._dataset):
            raise OutfoldError("write BigQuery's URL as bigquery://project/dataset.")
        options = {"adbc.bigquery.sql.project_id": self._project, "adbc.bigquery.sql.dataset_id": self._dataset}
        return self._driver("adbc_driver_bigquery.dbapi").connect(options, autocommit=True)

    def resolve(self, name: str) -> exp.Table:
        table = super().resolve(name)
        table.set("db", sql_names.identifier(table.db or self._dataset))
        return table

    def _catalogue(self, table: exp.Table) -> exp.Table:
        return exp.table_("COLUMNS", "INFORMATION_SCHEMA", sql_names.identifier(table.db))

    def load(self, table: exp.Table, rows: pa.RecordBatchReader) -> None:
        """Its ADBC driver cannot load rows, so they go as a Parquet file, through Google's own client."""
        bigquery = self._driver("google.cloud.bigquery")
        with tempfile.TemporaryFile() as file, bigquery.Client(self._project) as client:
            with pq.ParquetWriter(file, rows.schema) as writer:
                for batch in rows:
                    writer.write_batch(batch)
            appending = bigquery.LoadJobConfig(source_format="PARQUET", write_disposition="WRITE_APPEND")
            target = bigquery.DatasetReference(self._project, table.db).table(table.name)
            client.load_table_from_file(file, target, rewind=True, job_config=appending).result()

    def commit(self, statements: Sequence[exp.Expr]) -> None:
        script = ["BEGIN TRANSACTION", *(sql_names.written(each, self.dialect) for each in statements)]
        self._execute(";\n".join([*script, "COMMIT TRANSACTION"]))


_BY_SCHEME: dict[str, Callable[[str], Warehouse]] = {
    "postgresql": PostgreSql,
    "postgres": PostgreSql,
    "duckdb": DuckDb,
    "snowflake": Snowflake,
    "bigquery": BigQuery,
}


def check_url(url: str) -> None:
    """No message repeats the URL."""
    if _HOLDS_A_SECRET.search(url):
        raise OutfoldError(
            "the warehouse's URL holds a password or a key. Take it out, and set PGPASSWORD, SNOWFLAKE_PASSWORD, "
            "SNOWFLAKE_PRIVATE_KEY_PATH or GOOGLE_APPLICATION_CREDENTIALS."
        )
    if url.partition("://")[0] not in _BY_SCHEME:
        raise OutfoldError(f"a warehouse's URL starts with one of {listed(f'{each}://' for each in _BY_SCHEME)}.")


@contextmanager
def connected(url: str) -> Iterator[Warehouse]:
    """A failure in the warehouse becomes a refusal, with no secret in it. What was not committed is undone."""
    check_url(url)
    try:
        with closing(_BY_SCHEME[url.partition("://")[0]](url)) as warehouse:
            yield warehouse
    except Exception as error:
        if not type(error).__module__.startswith(("adbc_", "google.")):
            raise
        said = str(error).strip()
        for secret in filter(None, map(os.environ.get, _SECRET_VARIABLES)):
            said = said.replace(secret, "…")
        raise OutfoldError(f"the warehouse at {url} said: {said}") from None
