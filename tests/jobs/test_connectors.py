"""Which connectors a local Spark gets, and the fetching of a jar. tests/deployments runs them against emulators."""

import hashlib
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from outfold import OutfoldError
from outfold.spark.sessions import connectors, hadoop, shaded_jars
from outfold.spark.sessions.delta_jars import PACKAGES

UNDECIDED = dict.fromkeys(["s3", "abfss", "gs"])
JAR = b"the makers' jar"


@pytest.fixture(autouse=True)
def _no_stores(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "STORAGE_EMULATOR"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def settings_for(stores, given=None, may_fetch=True):
    return connectors.settings_for(stores, given or {}, may_fetch, "file:///no/repository")


def test_the_variables_decide_unless_the_caller_does_or_has_a_folder_of_jars(monkeypatch):
    assert settings_for(UNDECIDED) == {}
    monkeypatch.setenv("AWS_PROFILE", "shop")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT", "shop")
    assert settings_for(UNDECIDED)[PACKAGES] == f"{hadoop.package('hadoop-aws')},{hadoop.package('hadoop-azure')}"
    assert settings_for(UNDECIDED | {"s3": False})[PACKAGES] == hadoop.package("hadoop-azure")
    assert settings_for(UNDECIDED, may_fetch=False) == {}


@pytest.mark.parametrize(
    "variables",
    [
        {"AZURE_STORAGE_KEY": "hunter2"},
        {"AZURE_STORAGE_CONNECTION_STRING": "AccountName=shop;SharedAccessSignature=sig=hunter2"},
        {"AZURE_TENANT_ID": "tenant", "AZURE_CLIENT_ID": "client", "AZURE_CLIENT_SECRET": "hunter2"},
    ],
)
def test_a_setting_names_the_variable_of_a_secret_and_does_not_hold_it(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    chosen = str(settings_for({"abfss": True}))
    assert "${env.AZURE_" in chosen
    assert "hunter2" not in chosen


def test_the_users_own_connectors_and_logins_take_the_place_of_ours(monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", "sig=hunter2")
    given = {
        PACKAGES: "org.apache.hadoop:hadoop-azure:3.4.1",
        "spark.hadoop.fs.azure.account.key.shop.dfs.core.windows.net": "key",
        "spark.jars": "file:/jars/gcs-connector-3.0.4-shaded.jar",
        "spark.hadoop.fs.gs.auth.service.account.json.keyfile": "key.json",
    }
    chosen = settings_for({"abfss": True, "gs": True}, given)
    assert sorted(chosen) == ["spark.hadoop.fs.AbstractFileSystem.gs.impl", "spark.hadoop.fs.gs.impl"]


@pytest.fixture
def repository(tmp_path):
    """One that holds the shaded builds of `good` and `bad`."""
    for name, content in {"good": JAR, "bad": b"a proxy's login page"}.items():
        (folder := tmp_path / "org/example" / name / "1").mkdir(parents=True)
        (folder / f"{name}-1-shaded.jar").write_bytes(content)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://ml:hunter2@127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_a_jar_is_fetched_once_and_only_if_it_is_the_makers(repository, tmp_path):
    digest = hashlib.sha256(JAR).hexdigest()
    assert shaded_jars.fetch("org.example:good:1", digest, repository).read_bytes() == JAR
    Path(tmp_path, "org/example/good/1/good-1-shaded.jar").unlink()
    assert shaded_jars.fetch("org.example:good:1", digest, repository).read_bytes() == JAR
    for name, words in {"bad": "is not the jar", "absent": "cannot fetch"}.items():
        with pytest.raises(OutfoldError, match=words) as refusal:
            shaded_jars.fetch(f"org.example:{name}:1", digest, repository)
        assert "hunter2" not in str(refusal.value)
    assert os.listdir(tmp_path / "cache/outfold") == ["good-1-shaded.jar"]
