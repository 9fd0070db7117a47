"""bqemulator on the loopback port that is given. It runs in the emulator's own environment."""

import sys

from bqemulator.config import Settings
from bqemulator.server import run_forever
from bqemulator.storage.engine import DuckDBEngine
from sqlglot import exp
from sqlglot.dialects import DuckDB


def download_nothing(engine):
    """In place of the step that fetches DuckDB's extension for geography."""
    engine.connection.execute("SET GLOBAL autoinstall_known_extensions = false")


def cast(writer, call):
    """BigQuery writes the NUMERIC 7 as `7`, as the test on GoogleSQL's engine shows, and DuckDB as `7.000000000`."""
    written = writer.cast_sql(call)
    if call.is_type("text") and isinstance(call.this, exp.Cast) and call.this.is_type("decimal"):
        return f"REGEXP_REPLACE({written}, '[.]0*$', '')"
    return written


DuckDB.Generator.TRANSFORMS[exp.Cast] = cast
DuckDBEngine._load_spatial = download_nothing
loopback = {"rest_host": "127.0.0.1", "rest_port": int(sys.argv[1]), "grpc_host": "127.0.0.1", "grpc_port": 0}
run_forever(Settings(**loopback, enable_format_extensions=False, metrics_enabled=False, log_level="warning"))
