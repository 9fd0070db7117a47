"""`publish`, into real PostgreSQL and DuckDB."""

import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import duckdb
import pandas as pd
import pyarrow as pa
import pytest

from outfold import OutfoldError, RateTable, Spec, fit, load
from outfold.jobs import cli
from outfold.sessions import EMBEDDED
from outfold.storage.warehouses import urls
from tests import postgres

pytestmark = pytest.mark.slow

SERVED = "SELECT version, level, te FROM {} WHERE kind = 'level' AND depth = 0 ORDER BY level"


@pytest.fixture
def rates(command, tmp_path):
    """The first release's table, with the versions `march` and `april`, as `rates` in the current folder."""
    return shutil.copytree(Path(__file__).parents[1] / "format_1", tmp_path / "rates")


@contextmanager
def in_postgresql():
    with postgres.server() as connection:
        connection.autocommit = True

        def ask(statement):
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

        yield SimpleNamespace(url=postgres.url(connection), ask=ask)


@pytest.fixture(params=["postgresql", "duckdb"])
def warehouse(request, tmp_path):
    def ask(statement):
        with duckdb.connect(tmp_path / "store.db") as database:
            return database.execute(statement).fetchall()

    if request.param == "postgresql":
        with in_postgresql() as server:
            yield server
        return
    yield SimpleNamespace(url="duckdb:///store.db", ask=ask)


def in_delta(rates):
    loaded = load(rates)
    return {
        (loaded.version, row["level"], row["te"]) for row in loaded.levels_as("arrow").to_pylist() if not row["depth"]
    }


def test_each_change_in_delta_reaches_the_warehouse_and_no_change_does_nothing(rates, warehouse):
    warehouse.ask("CREATE SCHEMA ml")
    loaded = load(rates)
    other = ({each.name for each in RateTable.versions(rates)} - {loaded.version}).pop()

    def publish():
        published = loaded.publish(warehouse.url, "ml.`it's; Rates`")
        assert {*warehouse.ask(SERVED.format('ml."it\'s; Rates_current"'))} == in_delta(rates)
        return sorted(published.loaded), published.removed

    assert publish() == (sorted([loaded.version, other]), [])
    assert publish() == ([], [])
    RateTable.promote(rates, other)
    RateTable.prune(rates, keep=0)
    assert publish() == ([], [loaded.version])
    RateTable.forget(rates, {"shop": "a|b"})
    assert publish() == ([other], [])
    assert len(warehouse.ask("SELECT * FROM information_schema.tables WHERE table_schema = 'ml'")) == 2


def test_spark_publishes_what_this_process_does(spark, rates, tmp_path):
    for name, loaded in {
        "by_spark": RateTable.load(spark, rates),
        "in_process": RateTable.load(EMBEDDED, rates),
    }.items():
        loaded.publish(f"duckdb:///{tmp_path}/store.db", name)
    with duckdb.connect(tmp_path / "store.db") as database:
        by_spark, in_process = (
            pa.table(database.sql(f"FROM {name} WHERE kind <> 'publisher' ORDER BY ALL"))
            for name in ("by_spark", "in_process")
        )
    assert len(by_spark) > 10
    assert by_spark == in_process


def test_what_is_not_its_own_is_left_alone(rates, warehouse, command):
    warehouse.ask("CREATE TABLE sales AS SELECT 1 AS id")
    line = f"publish --to {warehouse.url} --rates"
    assert "outfold did not publish it" in command(f"{line} rates --table sales", 1)
    assert "Name another `view`" in command(f"{line} rates --table rates --view sales", 1)
    assert warehouse.ask("SELECT * FROM sales") == [(1,)]

    command(f"{line} rates --table rates")
    shutil.copytree("rates", "moved")
    assert "0 version(s) loaded" in command(f"{line} moved --table rates")
    rows = pd.DataFrame({"k": [*"ab"] * 9, "y": [0, 1, 1] * 6})
    fit(rows, Spec(target="y", task="binary", features="k", smoothing=1)).rates.save("others", "theirs")
    assert "holds the rates of" in command(f"{line} others --table rates", 1)
    assert "1 version(s) loaded, 2 removed" in command(f"{line} others --table rates --force")


def test_duckdb_names_are_the_same_in_any_case(rates, command):
    with duckdb.connect("store.db") as database:
        database.execute("CREATE VIEW Rates_Current AS SELECT 1; CREATE SCHEMA ML")
    line = "publish --rates rates --to duckdb:///store.db --table"
    assert "Name another `view`" in command(f"{line} rates", 1)
    assert "2 version(s) loaded" in command(f"{line} ml.Rates")
    assert "0 version(s) loaded" in command(f"{line} Ml.RATES")
    with duckdb.connect("store.db") as database:
        assert database.execute("SELECT * FROM rates_current").fetchall() == [(1,)]


@pytest.mark.parametrize("has_schema", [True, False])
def test_a_schema_may_be_named_as_its_duckdb_file_is(rates, command, has_schema):
    if has_schema:
        with duckdb.connect("ml.db") as database:
            database.execute("CREATE SCHEMA ml")
    line = "publish --rates rates --to duckdb:///ml.db --table ml.rates"
    assert "2 version(s) loaded" in command(line)
    assert "0 version(s) loaded" in command(line)
    shutil.copy("ml.db", "renamed.db")
    for file, view in {"ml.db": "ml.", "renamed.db": ""}.items():
        with duckdb.connect(file) as database:
            view += "ml.rates_current" if has_schema else "rates_current"
            assert {*database.execute(SERVED.format(view)).fetchall()} == in_delta(rates)


@pytest.mark.parametrize(("task", "labels"), [("binary", [0, 1, 1]), ("multiclass", [*"abc"])])
def test_postgresql_encodes_a_row_by_index_and_passes_over_a_level_with_a_nul(tmp_path, task, labels):
    shops = [None, "a\0b", *map(str, range(8_998))]
    rows = pd.DataFrame({"shop": shops, "amount": range(9_000), "y": labels * 3_000})
    spec = Spec(target="y", task=task, features=["shop", {"column": "amount", "bins": 2}], smoothing=1, outputs="n")
    fit(rows, spec).rates.save(tmp_path / "rates")
    rates = load(tmp_path / "rates")
    with in_postgresql() as server:
        rates.publish(server.url, "rates")
        server.ask("CREATE TABLE sales AS SELECT * FROM (VALUES ('7', 1), (NULL, 1), ('a', 1)) AS given (shop, amount)")
        server.ask("ANALYZE sales")
        view, join = rates.sql("postgres", "rates", "sales")
        server.ask(view)
        assert {*server.ask(join)} == {("7", 1, 1, 4_500), (None, 1, 1, 4_500), ("a", 1, 0, 4_500)}
        plan = "\n".join(line for (line,) in server.ask(f"EXPLAIN {join}"))
    assert "rates_level_idx" in plan
    assert "Seq Scan on rates" not in plan


def test_a_publish_that_is_killed_leaves_the_old_version_serving_and_a_rerun_finishes(rates, command):
    with in_postgresql() as server:
        line = f"publish --rates rates --to {server.url} --table rates"
        command(line)
        assert server.ask("SELECT count(*) FROM pg_indexes WHERE tablename = 'rates'") == [(2,)]
        before = server.ask(SERVED.format("rates_current"))
        RateTable.forget(rates, {"shop": "a|b"})

        # The trigger holds the publish up at its last step, when the old rows are deleted and the new ones loaded.
        waiting = "'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END' LANGUAGE plpgsql"
        last_row = "ON rates FOR EACH ROW WHEN (NEW.kind = 'publisher')"
        server.ask(f"CREATE FUNCTION wait() RETURNS trigger AS {waiting}")
        server.ask(f"CREATE TRIGGER wait BEFORE INSERT {last_row} EXECUTE FUNCTION wait()")
        server.ask("SELECT pg_advisory_lock(1)")
        with subprocess.Popen([sys.executable, "-m", "outfold.jobs", *line.split()]) as publishing:
            while not server.ask("SELECT 1 FROM pg_locks WHERE NOT granted"):
                assert publishing.poll() is None
                time.sleep(0.1)
            assert server.ask(SERVED.format("rates_current")) == before
            publishing.kill()
        server.ask("SELECT pg_advisory_unlock(1)")
        assert server.ask(SERVED.format("rates_current")) == before
        command(line)
        assert {*server.ask(SERVED.format("rates_current"))} == in_delta(rates) != {*before}


@pytest.mark.wide
def test_postgresql_is_not_waited_for_without_end(rates, command, monkeypatch):
    monkeypatch.setattr(urls, "DEFAULT_TIMEOUT", 1)
    monkeypatch.setattr(urls, "LONGEST_REQUEST", 2)
    line = "publish --rates rates --table rates --to"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert "timeout expired" in command(f"{line} postgresql://ml@127.0.0.1:{silent.getsockname()[1]}/db", 1)
    with in_postgresql() as server:
        server.ask("SELECT pg_advisory_lock(hashtext('outfold rates'))")
        assert "lock timeout" in command(f"{line} {server.url}", 1)


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("postgresql://ml:hunter2@127.0.0.1/db", "PGPASSWORD"),
        ("postgresql://ml:a/hunter2@b@127.0.0.1/db", "PGPASSWORD"),
        ("postgresql:///db?host=/none&password=hunter2", "PGPASSWORD"),
        ("host=none password=hunter2", "starts with"),
        ("postgresql:///db?host=/none", "the warehouse at"),
        ("postgresql:///db?host=/none&passfile=/none", "the warehouse at"),
        ("postgresql:///db?passfile=/none&sslpassword=hunter2", "PGPASSWORD"),
        ("duckdb://store.db", "duckdb:///relative"),
    ],
)
def test_a_url_that_cannot_serve_is_refused_without_its_secret(rates, command, capsys, monkeypatch, url, words):
    monkeypatch.setenv("PGPASSWORD", "hunter2")

    assert cli.main(["publish", "--rates", "rates", "--to", url, "--table", "rates"]) == 1
    said = "".join(capsys.readouterr())
    assert words in said
    assert "hunter2" not in said


def test_rates_that_are_not_stored_are_refused():
    rows = pd.DataFrame({"k": [*"ab"] * 9, "y": [0, 1, 1] * 6})
    with pytest.raises(OutfoldError, match="Save them"):
        fit(rows, Spec(target="y", task="binary", features="k", smoothing=1)).rates.publish("duckdb:///a.db", "rates")
