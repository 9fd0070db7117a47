"""The commands against SeaweedFS, with nothing but the standard AWS variables."""

import io
import json
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from multiprocessing import get_context

import pandas as pd
import pytest

from outfold import Lookup, OutfoldError
from outfold.jobs import cli, session
from outfold.storage import files
from tests.deployments.processes import OUTFOLD, QUICK, SPEC, environment, run, running, until
from tests.deployments.seaweed import SECRET, Store

pytestmark = pytest.mark.slow

ROWS = pd.DataFrame({"id": range(60), "shop": ["a", "b", "c"] * 20, "y": [1, 0, 0, 1, 1, 0] * 10})
ROWS["seen"] = pd.Timestamp("2026-01-01", tz="UTC").as_unit("ns")  # whose unit only the file's footer tells
JOB = "s3://lake/job.yml"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("seaweedfs"))
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in store.variables.items():
            patch.setenv(name, value)
        try:
            store.start()
            places = {"input": "s3a://lake/rows.parquet", "train": "s3://lake/train", "rates": "s3a://lake/rates"}
            store.put("lake/job.yml", json.dumps(SPEC | places).encode())
            store.put("lake/rows.parquet", ROWS.to_parquet())
            yield store
        finally:
            store.kill()


@pytest.fixture(scope="module")
def outfold(store):
    """Runs a command line in one other process, whose Spark has the S3 connector, as the tests' own has not."""
    with ProcessPoolExecutor(1, get_context("spawn"), start_spark, (environment(),)) as pool:
        yield lambda line, status=0: pool.submit(run_command, line, status).result()


def start_spark(variables):
    os.environ.clear()
    os.environ.update(variables)
    session.get(settings=QUICK | {"spark.driver.memory": "2g"})


def run_command(line, status):
    with redirect_stdout(io.StringIO()) as printed, redirect_stderr(printed):
        found = cli.main(line.split())
    assert found == status, printed.getvalue()
    return printed.getvalue()


@pytest.mark.spark
def test_a_job_whose_store_dies_fails_and_after_a_restart_the_daily_loop_runs_whole(store, outfold, tmp_path):
    impatient = QUICK | {"spark.hadoop.fs.s3a.attempts.maximum": 0, "spark.hadoop.fs.s3a.retry.limit": 0}
    flags = [f"--spark={key}={value}" for key, value in impatient.items()]
    log = tmp_path / "log"
    with running(OUTFOLD, "fit", JOB, "--version=one", *flags, log=log, OUTFOLD_JARS="") as job:
        until(lambda: "Warning: Delta on S3" in log.read_text(), job)  # which comes as the first write begins
        store.kill()
        assert job.wait(timeout=300) == 1
    assert "that the store is running" in log.read_text()
    assert log.read_text().count("Warning: Delta on S3 can lose a commit") == 1
    assert SECRET not in log.read_text()
    store.start()

    outfold(f"fit {JOB} --version one --scratch s3a://lake/scratch")
    train = store.delta("lake/train")
    assert sorted(train["id"]) == list(range(60))
    assert set(train["seen"]) == set(ROWS["seen"])
    assert files.list_files("s3://lake/scratch") == []
    outfold(f"audit {JOB} --ignore seen --json s3a://lake/reports/audit.json")
    assert json.loads(store.get("lake/reports/audit.json"))["passed"] is True

    store.put("lake/new/day.csv", b"id,shop,y\n100,c,1\n101,c,1\n102,d,1\n103,d,1\n")
    outfold(f"update {JOB} --input s3://lake/new --version two")
    outfold(f"promote {JOB} --version two")
    store.put("lake/next/day.csv", b"id,shop\n104,c\n105,d\n")
    outfold(f"apply {JOB} --input s3://lake/next --output s3a://lake/encoded")
    outfold(f"export {JOB} --output s3a://lake/export.parquet")
    prior = (30 + 4) / 64
    expected = {"c": (2 + 2 * prior) / (22 + 2), "d": (2 + 2 * prior) / (2 + 2)}
    assert store.delta("lake/encoded").groupby("shop")["shop_te"].first().to_dict() == pytest.approx(expected)
    assert Lookup("s3://lake/export.parquet").encode({"shop": "c"})["shop_te"] == pytest.approx(expected["c"])
    assert not list(tmp_path.glob("s3*")), "a URI was taken for a local folder"


def test_the_embedded_engine_runs_the_daily_loop(store):
    places = ["--train=s3://lake/embedded/train", "--rates=s3a://lake/embedded/rates", "--engine=embedded"]
    assert "Warning" not in run(OUTFOLD, "fit", JOB, *places)
    store.put("lake/embedded/new/day.csv", b"id,shop,y\n100,c,1\n101,d,1\n")
    run(OUTFOLD, "update", JOB, "--input=s3://lake/embedded/new/*.csv", "--version=two", "--promote", *places[1:])
    assert sorted(store.delta("lake/embedded/train")["id"]) == list(range(60))
    levels = store.delta("lake/embedded/rates").query("version == 'two' and kind == 'level'")
    assert dict(zip(levels["level"], levels["n"], strict=True)) == {"a": 20, "b": 20, "c": 21, "d": 1}


@pytest.mark.spark
@pytest.mark.wide
@pytest.mark.parametrize("target", ["s3a://lake/notes", "s3://lake/notes/deep/list.txt"])
def test_a_folder_or_a_file_of_somebody_elses_is_not_taken_over(store, outfold, target):
    store.put("lake/notes/deep/list.txt", b"milk")
    assert "not a Delta table" in outfold(f"fit {JOB} --train {target} --rates s3://lake/unused", 1)
    assert files.list_files("s3://lake/notes") == [("deep/list.txt", 4)]


def test_wrong_keys_and_a_missing_file_are_named(store, monkeypatch):
    with pytest.raises(OutfoldError, match=r"cannot read s3://lake/absent\.yml: No such file"):
        files.read_bytes("s3://lake/absent.yml")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    with pytest.raises(OutfoldError, match="AWS_SECRET_ACCESS_KEY") as refusal:
        files.write_text("s3a://lake/report.json", "{}")
    assert "hunter2" not in str(refusal.value)
