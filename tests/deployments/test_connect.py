import os
import re
import socket
import subprocess
import sys

import pytest

from tests.deployments.gateway import refusing_gateway
from tests.deployments.processes import OUTFOLD, connect_server, delta, run, write_job
from tests.deployments.selection import THROUGH_CONNECT

pytestmark = pytest.mark.spark


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    with connect_server(tmp_path_factory.mktemp("connect")) as port:
        yield port


@pytest.fixture
def serverless(port):
    """The variables of a task on serverless compute, and the count of what that compute has refused."""
    with refusing_gateway(port) as (gated, refused):
        yield {"SPARK_REMOTE": f"sc://127.0.0.1:{gated}", "DATABRICKS_RUNTIME_VERSION": "client.4"}, refused


def assert_out_of_fold(train):
    assert len(train) == 200
    for row in train.itertuples():
        others = train[train["fold"] != row.fold]
        labels = others["y"][others["shop"] == row.shop]
        assert row.shop_te == pytest.approx((labels.sum() + 2 * others["y"].mean()) / (len(labels) + 2))


@pytest.mark.wide
def test_the_librarys_tests_pass_through_connect(port):
    assert re.search(
        r"\d+ passed",
        run(
            sys.executable,
            "-m",
            "pytest",
            "-q",
            *THROUGH_CONNECT,
            SPARK_REMOTE=f"sc://127.0.0.1:{port}",
        ),
    )


@pytest.mark.wide
def test_a_server_that_does_not_answer_is_named_without_its_token():
    impatient = "from outfold import sessions; from outfold.spark.sessions import starting; "
    impatient += "starting._CONNECT_SECONDS = 1; sessions.get(engine='spark')"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        remote = {"SPARK_REMOTE": f"sc://{address}/;token=secret"}
        ended = subprocess.run(
            [sys.executable, "-c", impatient], env=os.environ | remote, capture_output=True, text=True
        )
    assert f"OutfoldError: no Spark Connect server answered at {address}" in ended.stderr
    assert "secret" not in ended.stderr


def test_a_file_is_fitted_where_caching_and_settings_are_refused_but_not_from_a_relative_path(serverless, tmp_path):
    variables, refused = serverless
    write_job(tmp_path)
    run(OUTFOLD, "fit", "job.yml", cwd=tmp_path, **variables)
    assert_out_of_fold(delta(tmp_path / "train"))
    assert refused.keys() == {"NOT_SUPPORTED_WITH_SERVERLESS", "CONFIG_NOT_AVAILABLE"}
    assert "relative path" in run(OUTFOLD, "fit", "job.yml", "--train=here", cwd=tmp_path, status=1, **variables)
    assert not (tmp_path / "here").exists()


@pytest.mark.wide
def test_a_refusal_that_comes_as_a_bare_grpc_error_is_reported_in_its_own_words(serverless, tmp_path):
    variables, _ = serverless
    write_job(tmp_path)
    printed = run(OUTFOLD, "fit", "job.yml", "--input=table:locked", cwd=tmp_path, status=1, **variables)
    assert "[INSUFFICIENT_PERMISSIONS] This compute does not offer that." in printed


@pytest.mark.wide
def test_tables_that_hide_their_history_are_read_and_scratch_takes_the_place_of_the_cache(port, serverless, tmp_path):
    variables, refused = serverless
    write_job(tmp_path).to_csv(tmp_path / "rows.csv", index=False)
    create = f"""
from outfold.jobs import session
spark = session.get()
for name in ("filtered", "masked"):
    spark.read.parquet("{tmp_path}/rows.parquet").write.format("delta").saveAsTable(name)
"""
    run(sys.executable, "-c", create, SPARK_REMOTE=f"sc://127.0.0.1:{port}")
    scratch = f"--scratch={tmp_path}/scratch"
    run(OUTFOLD, "fit", "job.yml", "--input=table:masked", scratch, cwd=tmp_path, **variables)
    assert_out_of_fold(delta(tmp_path / "train"))
    for source in ("table:filtered", tmp_path / "rows.csv"):
        printed = run(OUTFOLD, "fit", "job.yml", f"--input={source}", scratch, "--explain", cwd=tmp_path, **variables)
        assert "7 levels" in printed
    assert refused["COLUMN_MASKS_FEATURE_NOT_SUPPORTED"] and refused["ROW_LEVEL_SECURITY_FEATURE_NOT_SUPPORTED"]
    assert not refused["NOT_SUPPORTED_WITH_SERVERLESS"]  # nothing has asked for a cache
    assert not list((tmp_path / "scratch").iterdir())
