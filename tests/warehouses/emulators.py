"""Snowflake and BigQuery as emulators on loopback, reached through the makers' own clients with dummy credentials."""

import fcntl
import io
import json
import re
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from sqlglot import exp

from outfold.storage import sql_names
from tests.deployments.processes import ROOT, free_port, listening, run, running, until

# Each pins its own sqlglot, so each has an environment of its own.
PACKAGES = {
    "snowflake": ["fakesnow[server]==0.12.1", "snowflake-connector-python<5", "duckdb==2.0.1"],
    "bigquery": ["bqemulator==1.4.0", "numpy", "zetasql==0.1.5", "duckdb==2.0.1"],
}
PASSWORD = "dummy-hunter2"


def python_of(name):
    """Of the emulator's environment under `build/`, which is made at the first use."""
    folder = ROOT / "build/emulators" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    uv = [sys.executable, "-m", "uv", "--quiet"]
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        installed = folder / "installed.txt"
        if not installed.exists() or installed.read_text().split() != PACKAGES[name]:
            run(*uv, "venv", "--clear", "--python", sys.executable, folder)
            run(*uv, "pip", "install", "--python", folder, *PACKAGES[name], UV_SYSTEM_CERTS=1)
            installed.write_text("\n".join(PACKAGES[name]))
    return folder / "bin/python"


def closed_environment(folder):
    """No client finds a real credential or probes a metadata address, and any other host is behind a dead proxy."""
    nowhere = f"http://127.0.0.1:{free_port()}"
    proxies = {"http_proxy": nowhere, "https_proxy": nowhere, "no_proxy": "127.0.0.1,localhost"}
    return {
        **proxies,
        **{name.upper(): value for name, value in proxies.items()},
        "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true",
        "SNOWFLAKE_HOME": str(folder),
        "SNOWFLAKE_PASSWORD": PASSWORD,
        "SNOWFLAKE_PRIVATE_KEY": "",
        "SNOWFLAKE_PRIVATE_KEY_PATH": "",
        "SNOWFLAKE_PRIVATE_KEY_PASSPHRASE": "",
        "AWS_EC2_METADATA_DISABLED": "true",
        "BIGQUERY_EMULATOR_HOST": nowhere,
        "GOOGLE_APPLICATION_CREDENTIALS": str(folder / "none.json"),
        "NO_GCE_CHECK": "true",
    }


@contextmanager
def emulator(name, folder):
    """Gives its port."""
    python, port = python_of(name), free_port()
    script = Path(__file__).with_name(f"serve_{name}.py")
    variables = closed_environment(folder) | {"TMPDIR": folder}
    with running(python, script, port, log=folder / f"{name}.log", **variables) as process:
        until(lambda: listening(port), process, seconds=120)
        yield port


class Snowflake:
    """A database of one test's own. outfold reaches it at the `url`, through the gate, and the test goes past that."""

    dialect, last_request = "snowflake", '"COMMIT"'
    _TYPES = {  # noqa: RUF012
        "string": "VARCHAR",
        "double": "DOUBLE",
        "int64": "BIGINT",
        "bool": "BOOLEAN",
        "list<item: string>": "ARRAY",
        "list<item: int64>": "ARRAY",
        "date32[day]": "DATE",
        "timestamp[us]": "TIMESTAMP_NTZ",
        "timestamp[us, tz=UTC]": "TIMESTAMP_TZ",
    }

    def __init__(self, gate):
        import snowflake.connector

        self.gate, self.schema, self.database = gate, "s1", f"db{uuid.uuid4().hex}"
        self.url = f"snowflake://ml@dummy/{self.database}/s1?host=127.0.0.1&port={gate.server_port}&protocol=http"
        self._client = snowflake.connector.connect(
            **{"user": "test", "password": PASSWORD, "account": "dummy", "database": self.database, "schema": "s1"},
            **{"host": "127.0.0.1", "port": gate.emulators_port, "protocol": "http"},
            enable_server_session_keep_alive_auto_detection=False,
            session_parameters={"CLIENT_TELEMETRY_ENABLED": False},
        )
        self.close = self._client.close

    def ask(self, statement):
        cursor = self._client.cursor().execute(statement, timeout=60)
        names = [column.name for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def new_schema(self):
        self.ask("CREATE SCHEMA other")
        return "other"

    def tables(self, schema):
        here = f"table_catalog = '{self.database.upper()}' AND table_schema = '{schema.upper()}'"
        listed = self.ask(f"SELECT table_name FROM information_schema.columns WHERE {here}")
        return {name.lower() for row in listed for name in row.values()}

    def load(self, name, rows, keep_case=False):
        def quoted(name):
            return sql_names.identifier(name if keep_case else sql_names.as_stored(name, "snowflake")).sql("snowflake")

        def literal(value):
            if isinstance(value, list):
                return f"ARRAY_CONSTRUCT({', '.join(map(literal, value))})"
            return sql_names.written(exp.null() if value is None else sql_names.text(str(value)), "snowflake")

        columns = [f"{quoted(field.name)} {self._TYPES[str(field.type)]}" for field in rows.schema]
        self.ask(f"CREATE TABLE {quoted(name)} ({', '.join(columns)})")
        values = [f"SELECT {', '.join(map(literal, row.values()))}" for row in rows.to_pylist()]
        self.ask(f"INSERT INTO {quoted(name)} {' UNION ALL '.join(values)}")

    def notice_the_death_of(self, request):
        """Snowflake rolls back the open transaction of a client that has gone. fakesnow has to be told to."""
        self._in_session_of(request, "ROLLBACK")

    def drop_waiting_table(self, request):
        name = re.findall(r"OUTFOLD_LOADING_\w+", "".join(self.gate.requests))[-1]
        self._in_session_of(request, f"DROP TABLE {name}")

    def _in_session_of(self, request, statement):
        session = {"Authorization": request.headers["Authorization"]}
        self.gate.send("POST", "/queries/v1/query-request", json.dumps({"sqlText": statement}), session)


class BigQuery:
    """The same with a dataset."""

    dialect, last_request = "bigquery", "COMMIT TRANSACTION"
    _TYPES = {  # noqa: RUF012
        "string": "STRING",
        "double": "FLOAT64",
        "int64": "INT64",
        "bool": "BOOL",
        "date32[day]": "DATE",
        "timestamp[us]": "DATETIME",
        "timestamp[us, tz=UTC]": "TIMESTAMP",
    }

    def __init__(self, gate):
        from google.auth.credentials import AnonymousCredentials
        from google.cloud import bigquery

        endpoint = {"api_endpoint": f"http://127.0.0.1:{gate.emulators_port}"}
        self._api, self._client = bigquery, bigquery.Client("dummy", AnonymousCredentials(), client_options=endpoint)
        self.gate, self.schema = gate, self.new_schema()
        self.url = f"bigquery://dummy/{self.schema}"
        self.close = self._client.close

    def ask(self, statement):
        job = self._client.query(statement, retry=None, job_retry=None, timeout=60)
        return [dict(row) for row in job.result(retry=None, job_retry=None, timeout=60)]

    def new_schema(self):
        return self._client.create_dataset(f"d{uuid.uuid4().hex}", timeout=60).dataset_id

    def tables(self, schema):
        return {table.table_id for table in self._client.list_tables(schema, timeout=60)}

    def load(self, name, rows):
        pq.write_table(rows, file := io.BytesIO())
        columns = []
        for field in rows.schema:
            kind, mode = (
                (field.type.value_type, "REPEATED") if pa.types.is_list(field.type) else (field.type, "NULLABLE")
            )
            columns.append(self._api.SchemaField(field.name, self._TYPES[str(kind)], mode))
        self._client.create_table(self._api.Table(f"dummy.{self.schema}.{name}", columns), timeout=60)
        parquet = self._api.LoadJobConfig(source_format="PARQUET")
        job = self._client.load_table_from_file(file, f"{self.schema}.{name}", rewind=True, job_config=parquet)
        job.result(timeout=60)

    def notice_the_death_of(self, request):
        """Its transaction is one request, so none is left open."""

    def drop_waiting_table(self, request):
        (name,) = re.findall(r"\w+_loading_\w+", request.text)
        self._client.delete_table(f"{self.schema}.{name}", timeout=60)


def run_in_googlesql(folder, cases):
    """The rows that GoogleSQL's reference engine gives for each case, which is tables by name and the two statements.

    They go together, because the engine is slow to start.
    """
    for at, (tables, (view, join)) in enumerate(cases):
        (case := folder / f"case_{at}").mkdir()
        for name, rows in tables.items():
            pq.write_table(rows, case / f"{name}.parquet")
        (case / "view.sql").write_text(view)
        (case / "join.sql").write_text(join)
    run(python_of("bigquery"), Path(__file__).with_name("run_googlesql.py"), cwd=folder)
    return [json.loads((folder / f"case_{at}/rows.json").read_text()) for at in range(len(cases))]
