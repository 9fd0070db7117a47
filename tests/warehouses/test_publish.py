"""`publish`, into the emulators of Snowflake and BigQuery."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from outfold import OutfoldError, RateTable, load
from outfold.storage.warehouses import uploading

pytestmark = pytest.mark.slow


@pytest.fixture
def rates(command, tmp_path):
    """The first release's table, with the versions `march` and `april`, as `rates` in the current folder."""
    shutil.copytree(Path(__file__).parents[1] / "format_1", tmp_path / "rates")
    return load("rates")


def served(warehouse, view=None):
    view = view or f"{warehouse.schema}.rates_current"
    rows = warehouse.ask(f"SELECT version, level, te FROM {view} WHERE kind = 'level' AND depth = 0")
    return sorted((tuple(row.values()) for row in rows), key=str)


def in_delta():
    loaded = load("rates")
    rows = loaded.levels_as("arrow").to_pylist()
    return sorted(((loaded.version, row["level"], row["te"]) for row in rows if not row["depth"]), key=str)


def other_version(rates):
    return ({"march", "april"} - {rates.version}).pop()


def with_timeout(url, seconds):
    return f"{url}{'&' if '?' in url else '?'}timeout={seconds}"


def test_each_change_in_delta_arrives_and_no_change_writes_nothing(rates, warehouse):
    def publish():
        warehouse.gate.requests.clear()
        published = rates.publish(warehouse.url, "rates")
        assert served(warehouse) == in_delta()
        return sorted(published.loaded), published.removed, "INSERT" in "".join(warehouse.gate.requests)

    other = other_version(rates)
    assert publish() == (["april", "march"], [], True)
    assert publish() == ([], [], False)
    RateTable.promote("rates", other)
    assert publish() == ([], [], True)
    RateTable.prune("rates", keep=0)
    RateTable.forget("rates", {"shop": "a|b"})
    assert publish() == ([other], [rates.version], True)
    assert warehouse.tables(warehouse.schema) == {"rates", "rates_current"}


def test_a_bare_table_goes_to_the_urls_schema_wherever_its_view_is(rates, warehouse, monkeypatch):
    monkeypatch.setattr(uploading, "_ROWS_IN_A_FILE", 1)  # so that each version is a file
    other = warehouse.new_schema()
    rates.publish(warehouse.url, "r2", view=f"{other}.v")
    assert (warehouse.tables(warehouse.schema), warehouse.tables(other)) == ({"r2"}, {"v"})
    assert served(warehouse, f"{other}.v") == in_delta()
    assert rates.publish(warehouse.url, f"{warehouse.schema}.r2", view=f"{other}.v").loaded == []


@pytest.mark.wide
def test_what_is_not_its_own_is_left_alone(rates, warehouse, command):
    warehouse.ask(f"CREATE TABLE {warehouse.schema}.sales AS SELECT 1 AS id")
    line = f"publish --rates rates --to {warehouse.url} --table"
    assert "outfold did not publish it" in command(f"{line} sales", 1)
    assert "Name another `view`" in command(f"{line} rates --view sales", 1)
    assert "cannot both be" in command(f"{line} rates --view {warehouse.schema}.rates", 1)
    assert warehouse.tables(warehouse.schema) == {"sales"}


@pytest.mark.wide
def test_a_table_of_the_last_release_is_carried_on(rates, warehouse):
    """Its owner's row has no mark of the change, and in Snowflake it names a view without its schema."""
    rates.publish(warehouse.url, "rates")
    view = "rates_current" if warehouse.dialect == "snowflake" else f"{warehouse.schema}.rates_current"
    details = f'{{"source": "{Path("rates").resolve()}", "views": ["{view}"]}}'
    warehouse.ask(f"UPDATE {warehouse.schema}.rates SET details = '{details}' WHERE kind = 'publisher'")
    RateTable.promote("rates", other_version(rates))
    assert rates.publish(warehouse.url, "rates").loaded == []
    assert served(warehouse) == in_delta()


@pytest.mark.wide
def test_a_publish_that_is_killed_leaves_the_old_version_serving_and_a_rerun_finishes(rates, warehouse):
    rates.publish(warehouse.url, "rates")
    before, held = served(warehouse), []
    RateTable.forget("rates", {"shop": "a|b"})

    def kill(request):
        held.append((request, served(warehouse)))
        publishing.kill()

    warehouse.gate.before(warehouse.last_request, kill)
    line = f"publish --rates rates --to {warehouse.url} --table rates"
    with subprocess.Popen([sys.executable, "-m", "outfold.jobs", *line.split()]) as publishing:
        assert publishing.wait(120) == -9
    ((request, meanwhile),) = held
    warehouse.notice_the_death_of(request)
    assert served(warehouse) == meanwhile == before

    rates.publish(warehouse.url, "rates")
    assert served(warehouse) == in_delta() != before
    if warehouse.dialect == "bigquery":
        (left,) = warehouse.tables(warehouse.schema) - {"rates", "rates_current"}
        creating = next(request for request in warehouse.gate.requests if left in request)
        assert '"expirationTime"' in creating  # which the emulator does not act on


def test_a_publish_that_another_overtakes_changes_nothing(rates, warehouse):
    """It would point at a version that the other has removed."""
    rates.publish(warehouse.url, "rates")
    RateTable.promote("rates", other_version(rates))

    def overtake(request):
        RateTable.promote("rates", rates.version)
        RateTable.prune("rates", keep=0)
        return rates.publish(warehouse.url, "rates").removed == [other_version(rates)]

    warehouse.gate.before("BEGIN", overtake)
    with pytest.raises(OutfoldError, match="another publish changed the table"):
        rates.publish(warehouse.url, "rates")
    assert served(warehouse) == in_delta()


@pytest.mark.wide
def test_a_transaction_that_fails_halfway_is_undone(rates, warehouse):
    rates.publish(warehouse.url, "rates")
    before = served(warehouse)
    RateTable.forget("rates", {"shop": "a|b"})

    def lose_the_waiting_table(request):
        warehouse.drop_waiting_table(request)
        return True

    warehouse.gate.before("BEGIN", lose_the_waiting_table)
    with pytest.raises(OutfoldError, match=r"(?i)the warehouse at .*_loading_"):
        rates.publish(warehouse.url, "rates")
    assert served(warehouse) == before


@pytest.mark.parametrize("words", ["", "BEGIN", "PUT /"], ids=["at once", "at the transaction", "at the upload"])
@pytest.mark.wide
def test_a_warehouse_that_falls_silent_is_given_up(rates, warehouse, words):
    warehouse.gate.fall_silent_at(words)
    started = time.monotonic()
    with pytest.raises(OutfoldError, match=r"the warehouse (at|did not answer)"):
        rates.publish(with_timeout(warehouse.url, 2), "rates")
    assert time.monotonic() - started < 40


@pytest.mark.wide
def test_a_bigquery_job_that_never_ends_is_cancelled(rates, bigquery):
    bigquery.gate.alter = lambda status, answer: (status, answer.replace(b'"DONE"', b'"PENDING"'))
    with pytest.raises(OutfoldError, match="took more than 1 s"):
        rates.publish(with_timeout(bigquery.url, 1), "rates")
    assert "/cancel" in bigquery.gate.requests[-1]


@pytest.mark.wide
def test_a_rate_limit_that_never_lifts_is_reported(rates, bigquery):
    limited = {"error": {"code": 403, "message": "Too many updates", "errors": [{"reason": "rateLimitExceeded"}]}}

    def begin_to_limit(request):
        bigquery.gate.alter = lambda status, answer: (403, json.dumps(limited).encode())
        return True

    bigquery.gate.before("CREATE TABLE", begin_to_limit)
    with pytest.raises(OutfoldError, match="Too many updates"):
        rates.publish(with_timeout(bigquery.url, 1), "rates")


def test_a_load_that_loses_rows_is_not_served(rates, bigquery):
    def lose_rows(request):
        (waiting,) = bigquery.tables(bigquery.schema) - {"rates"}
        bigquery.ask(f"DELETE FROM {bigquery.schema}.{waiting} WHERE kind = 'level'")
        return True

    bigquery.gate.before("COUNT(*)", lose_rows)
    with pytest.raises(OutfoldError, match="arrived, so nothing changed"):
        rates.publish(bigquery.url, "rates")
    assert bigquery.ask(f"SELECT kind FROM {bigquery.schema}.rates") == [{"kind": "publisher"}]
