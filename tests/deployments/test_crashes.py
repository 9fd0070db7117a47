"""Kill the whole job at several points of its writes."""

import shutil
import signal
import subprocess
import sys
from itertools import count

import pytest

from outfold.jobs import cli
from tests.deployments.processes import OUTFOLD, ROOT, delta, running, until, write_job

pytestmark = pytest.mark.slow

STORED = {"level": 7, "version": 1, "prior": 1}
BEFORE, SAVED, PROMOTED = ({}, "april"), (STORED, "april"), (STORED | {"live": 1}, "new")
# It dies at its nth write of rows, once the files are there and before the commit names them.
DYING = """
import os, pathlib, signal, sys
from outfold.jobs import cli
from outfold.local import table

write, writes_left = table.write_deltalake, iter(range(int(sys.argv[1]), -1, -1))

def write_and_die(log, *arguments, **options):
    write(log, *arguments, **options)
    if not next(writes_left):
        folder = pathlib.Path(getattr(log, "table_uri", log).removeprefix("file://"))
        max(folder.glob("_delta_log/*.json")).unlink()
        os.kill(os.getpid(), signal.SIGKILL)

table.write_deltalake = write_and_die
sys.exit(cli.main(sys.argv[2:]))
"""


def state(folder):
    rows = delta(folder / "rates")
    new = rows[(rows["version"] == "new") & (rows["kind"] != "current")]
    return new["kind"].value_counts().to_dict(), *rows["version"][rows["kind"] == "current"]


def start(folder):
    """The command that fits a new version into a table of the first release."""
    folder.mkdir()
    write_job(folder)
    shutil.copytree(ROOT / "tests/format_1", folder / "rates")
    return ["fit", f"{folder}/job.yml", "--version", "new", "--promote"]


def assert_a_rerun_repairs(folder, command):
    assert cli.main(command) == 0
    assert (state(folder), len(delta(folder / "train"))) == (PROMOTED, 200)


def test_a_reader_sees_whole_versions_after_a_kill_at_each_write_and_a_rerun_repairs_the_rest(tmp_path):
    left = []
    for writes in count():
        folder = tmp_path / str(writes)
        command = start(folder)
        job = subprocess.run([sys.executable, "-c", DYING, str(writes), *command], capture_output=True, text=True)
        if job.returncode == 0:
            break
        assert job.returncode == -signal.SIGKILL, job.stderr
        left.append(state(folder))
        assert_a_rerun_repairs(folder, command)
    assert left == [BEFORE, BEFORE, SAVED, SAVED]  # in the upgrade, the version, the training table, the promotion


@pytest.mark.wide
def test_the_same_holds_when_the_jvm_is_killed(spark, tmp_path):
    folder = tmp_path / "job"
    command = start(folder)
    for sign, expected in [("rates/version=new/*/*.parquet", BEFORE), ("train/*.parquet", SAVED)]:
        with running(OUTFOLD, *command, log=tmp_path / "log") as job:
            until(lambda sign=sign: [*folder.glob(sign)], job)
        assert state(folder) == expected
    assert_a_rerun_repairs(folder, command)
