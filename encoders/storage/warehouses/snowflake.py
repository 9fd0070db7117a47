"""Snowflake, through its own connector."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from sqlglot import exp

from outfold.core.errors import OutfoldError
from outfold.storage import sql_names
from outfold.storage.warehouses import snowflake_login
from outfold.storage.warehouses.base import Change, Rows
from outfold.storage.warehouses.deadlines import within
from outfold.storage.warehouses.uploading import OVERTAKEN, UploadingWarehouse

# Times are uploaded as microseconds, which no setting of the account can read in another way.
_READ_AS = {"int32": "{}::INT", "double": "{}::DOUBLE", "int64": "TO_TIMESTAMP_TZ({}::INT, 6)"}
_READ_AS_TEXT = "{}::VARCHAR"
# Without the empty NULL_IF, the level \N would be loaded as a null.
_FORMAT = "FILE_FORMAT = (TYPE = PARQUET NULL_IF = ()) ON_ERROR = ABORT_STATEMENT PURGE = TRUE"


class Snowflake(UploadingWarehouse):
    dialect = extra = "snowflake"
    client_modules = ("snowflake.",)
    secret_variables = snowflake_login.SECRET_VARIABLES
    time_type = pa.int64()

    def __init__(self, url: str) -> None:
        options = self._read_options(url, *snowflake_login.OPTIONS)
        self._connector = self._driver("snowflake.connector")
        session = {
            "AUTOCOMMIT": False,  # so a statement that was given up, and arrives after the rollback, changes nothing
            "TIMEZONE": "UTC",
            "STATEMENT_TIMEOUT_IN_SECONDS": self._timeout,
            "CLIENT_TELEMETRY_ENABLED": False,
        }
        connect = partial(
            self._connector.connect,
            **snowflake_login.arguments(url, options),
            session_parameters=session,
            login_timeout=self._brief,
            enable_server_session_keep_alive_auto_detection=False,  # so that closing always ends the session
        )
        self._connection = within(self._brief, connect)

    def query(self, statement: str) -> Rows:
        def fetch() -> Rows:
            with self._connection.cursor() as cursor:
                return cursor.execute(statement).fetchall()

        return within(self._timeout, fetch)

    def resolve(self, name: str) -> exp.Table:
        """Always with its schema, since a view would look for a bare name in its own."""
        table = super().resolve(name)
        if not table.db:
            ((schema,),) = self.query("SELECT CURRENT_SCHEMA()")
            if schema is None:
                raise OutfoldError(
                    f"{name!r} has no schema, and the URL names none that the role may use. Check the URL's "
                    "database, schema and role, or write `schema.table`."
                )
            table.set("db", sql_names.verbatim(sql_names.identifier(schema)))
        return table

    def full_name(self, view: str, table: exp.Table) -> str:
        return view if "." in view else f"{table.db}.{view}"

    @contextmanager
    def _waiting_table(self, like: exp.Table) -> Iterator[exp.Table]:
        """With a stage of the same name. Both are temporary, so they end with the session."""
        name = f"OUTFOLD_LOADING_{uuid.uuid4().hex.upper()}"
        self.execute(f"USE SCHEMA {self._written(like.args['db'])}")
        self.execute(f"CREATE TEMPORARY TABLE {name} AS SELECT * FROM {self._written(like)} LIMIT 0")
        self.execute(f"CREATE TEMPORARY STAGE {name}")
        yield exp.to_table(name)

    def _upload(self, file: Path, table: exp.Table) -> None:
        values = []
        for field in pq.read_schema(file):
            values.append(_READ_AS.get(str(field.type), _READ_AS_TEXT).format(f'$1:"{field.name}"'))
        name, source = table.name, self._text(f"file://{file.as_posix()}")
        self.execute(f"PUT {source} @{name} AUTO_COMPRESS = FALSE OVERWRITE = TRUE")
        self.execute(f"COPY INTO {name} FROM (SELECT {', '.join(values)} FROM @{name}) {_FORMAT}")
        self.execute("COMMIT")

    def _commit(self, change: Change, statements: list[str]) -> None:
        """Deleting the last writer's row locks the table, so of two writers at once the second finds it gone."""
        self.execute("BEGIN")
        try:
            ((deleted,),) = self.query(f"DELETE FROM {self._written(change.table)} WHERE {change.last_writer}")
            if not deleted:
                raise OutfoldError(OVERTAKEN)
            for statement in statements:
                self.execute(statement)
        except BaseException:
            self._tidy(self._connection.rollback)
            raise
        self.execute("COMMIT")

    def close(self) -> None:
        self._tidy(partial(self._connection.close, retry=False))

    def _tidy(self, step: Callable[[], object]) -> None:
        """Snowflake does it later if this fails, and the caller must hear how the change ended."""
        with suppress(self._connector.Error, OutfoldError):
            within(self._brief, step)
