from contextlib import closing

import pytest

from tests.warehouses import emulators
from tests.warehouses.gate import gate_before


@pytest.fixture(scope="package")
def snowflake_port(tmp_path_factory):
    with emulators.emulator("snowflake", tmp_path_factory.mktemp("snowflake")) as port:
        yield port


@pytest.fixture(scope="package")
def bigquery_port(tmp_path_factory):
    with emulators.emulator("bigquery", tmp_path_factory.mktemp("bigquery")) as port:
        yield port


@pytest.fixture
def closed(monkeypatch, tmp_path):
    for name, value in emulators.closed_environment(tmp_path).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def snowflake(snowflake_port, closed):
    with gate_before(snowflake_port) as gate, closing(emulators.Snowflake(gate)) as warehouse:
        yield warehouse


@pytest.fixture
def bigquery(bigquery_port, closed, monkeypatch):
    with gate_before(bigquery_port) as gate, closing(emulators.BigQuery(gate)) as warehouse:
        monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", f"http://127.0.0.1:{gate.server_port}")
        yield warehouse


@pytest.fixture(params=["snowflake", "bigquery"])
def warehouse(request):
    request.getfixturevalue(f"{request.param}_port")  # installed before the proxy is closed
    return request.getfixturevalue(request.param)
