"""URLs and secrets for Snowflake and BigQuery, with the slips that a newcomer makes."""

import base64
import json
import shutil
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.deployments.processes import free_port
from tests.warehouses.emulators import PASSWORD

pytestmark = pytest.mark.slow

PASSPHRASE = "open-hunter2"
NOWHERE = f"snowflake://ml@dummy/db/s1?host=127.0.0.1&port={free_port()}&protocol=http"


@pytest.fixture
def publish(command, closed, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "format_1", tmp_path / "rates")

    def run(url, status):
        said = command(f"publish --rates rates --to {url} --table rates", status)
        assert "hunter2" not in said
        assert "PRIVATE KEY" not in said
        return said

    return run


@pytest.fixture(scope="module")
def key():
    return rsa.generate_private_key(65_537, 2_048)


def as_pem(key, passphrase):
    locked = serialization.BestAvailableEncryption(passphrase.encode()) if passphrase else serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, locked).decode()


@pytest.mark.parametrize(("passphrase", "in_a_file"), [(PASSPHRASE, True), (PASSPHRASE, False), (None, True)])
def test_snowflake_gets_a_token_that_the_key_has_signed(snowflake, publish, monkeypatch, key, passphrase, in_a_file):
    pem = as_pem(key, passphrase)
    Path("key.p8").write_text(pem)
    monkeypatch.setenv(*(("SNOWFLAKE_PRIVATE_KEY_PATH", "key.p8") if in_a_file else ("SNOWFLAKE_PRIVATE_KEY", pem)))
    monkeypatch.setenv("SNOWFLAKE_PRIVATE_KEY_PASSPHRASE", PASSPHRASE)
    assert "2 version(s) loaded" in publish(snowflake.url, 0)

    login = snowflake.gate.requests[0].partition("\n")[2]
    assert PASSWORD not in login
    signed, _, signature = json.loads(login)["data"]["TOKEN"].rpartition(".")
    signature = base64.urlsafe_b64decode(f"{signature}==")
    key.public_key().verify(signature, signed.encode(), padding.PKCS1v15(), hashes.SHA256())  # which fakesnow does not


def test_a_secret_that_cannot_serve_is_named_and_not_shown(publish, monkeypatch, key):
    Path("key.p8").write_text(as_pem(key, PASSPHRASE))
    Path("key.pub").write_text("ssh-rsa hunter2")
    for variables, words in [
        ({"PASSWORD": ""}, "Snowflake needs a secret"),
        ({"PRIVATE_KEY_PATH": "none.p8"}, "No such file"),
        ({"PRIVATE_KEY_PATH": as_pem(key, None)}, "cannot be read"),
        ({"PRIVATE_KEY_PATH": "key.pub"}, "no private key"),
        ({"PRIVATE_KEY_PATH": "key.p8"}, "is encrypted. Set SNOWFLAKE_PRIVATE_KEY_PASSPHRASE"),
        ({"PRIVATE_KEY_PASSPHRASE": "wrong-hunter2"}, "does not open the key"),
    ]:
        for name, value in variables.items():
            monkeypatch.setenv(f"SNOWFLAKE_{name}", value)
        assert words in publish(NOWHERE, 1)


def test_a_url_that_cannot_serve_is_refused(publish):
    for url, words in [
        ("snowflake://dummy/db/s1", "snowflake://user@account"),
        ("snowflake://ml@dummy", "snowflake://user@account"),
        ("snowflake://ml:hunter2@dummy/db/s1", "holds a password"),
        (f"{NOWHERE}&warehose=W", "cannot set 'warehose'"),
        (f"{NOWHERE}&timeout=5m", "whole seconds"),
        ("snowflake://ml@dummy/db/s1?protocol=http", "only https"),
        ("bigquery://dummy.ml", "bigquery://project/dataset"),
        ("bigquery://dummy/ml/rates", "bigquery://project/dataset"),
    ]:
        assert words in publish(url, 1)


def test_a_missing_dataset_and_a_missing_key_file_are_named(bigquery, publish, monkeypatch):
    assert "has no dataset 'none'" in publish("bigquery://dummy/none", 1)
    monkeypatch.delenv("BIGQUERY_EMULATOR_HOST")  # the client then stops at the file that the tests name
    assert "none.json was not found" in publish(bigquery.url, 1)
