"""Kill the whole job, JVM and all, at several points of its writes."""

import shutil

import pytest

from outfold.jobs import cli
from tests.deployments.processes import OUTFOLD, ROOT, delta, running, until, write_job

pytestmark = pytest.mark.slow


def state(folder):
    rows = delta(folder / "rates")
    new = rows[(rows["version"] == "new") & (rows["kind"] != "current")]
    return new["kind"].value_counts().to_dict(), *rows["version"][rows["kind"] == "current"]


WHOLE = {"level": 7, "version": 1, "prior": 1}


def test_a_reader_sees_whole_versions_after_each_kill_and_a_rerun_repairs_the_rest(spark, tmp_path):
    write_job(tmp_path)
    shutil.copytree(ROOT / "tests/format_1", tmp_path / "rates")
    command = ["fit", f"{tmp_path}/job.yml", "--version", "new", "--promote"]
    points = [
        ("rates/version=new/*/*.parquet", ({}, "april")),  # its files are being written
        ("train/*.parquet", (WHOLE, "april")),  # the training table is being written
    ]
    for sign, expected in points:
        with running(OUTFOLD, *command, log=tmp_path / "log") as job:
            until(lambda sign=sign: [*tmp_path.glob(sign)], job)
        assert state(tmp_path) == expected
    assert cli.main(command) == 0
    assert (state(tmp_path), len(delta(tmp_path / "train"))) == ((WHOLE, "new"), 200)
