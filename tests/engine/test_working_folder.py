"""What the embedded engine leaves on the disk and in the environment."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.deployments.processes import environment, run

pytestmark = pytest.mark.embedded_only


@contextmanager
def process_with_a_folder(temporary):
    program = "from outfold.engine.working_folder import root; print(root().resolve(), flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], env=environment(TMPDIR=temporary), **pipes) as process:
        yield process, Path(process.stdout.readline().strip())
        if process.poll() is None:
            process.communicate("\n")


def test_a_later_run_removes_the_folder_of_a_dead_process_and_no_other(tmp_path):
    (notes := tmp_path / "outfold-notes").mkdir()
    kept = {notes}
    if os.geteuid() == 0:  # only root can give a folder away, or could remove it
        (theirs := tmp_path / "outfold-theirs").mkdir()
        (theirs / "in-use.lock").touch()
        os.chown(theirs, 12_345, -1)
        kept.add(theirs)

    with process_with_a_folder(tmp_path) as (_, living):
        with process_with_a_folder(tmp_path) as (ended, abandoned):
            ended.send_signal(signal.SIGTERM)
            ended.wait()
        assert abandoned.stat().st_mode & 0o777 == 0o700
        with process_with_a_folder(tmp_path) as (_, later):
            assert {*tmp_path.iterdir()} == kept | {living, later}
    assert {*tmp_path.iterdir()} == kept


def test_a_fit_works_in_an_odd_folder_that_is_cleaned_away_and_leaves_the_environment_alone(tmp_path):
    (temporary := tmp_path / "my données+1").mkdir()
    program = """
import os, pathlib, shutil, pandas, outfold
temporary, before = pathlib.Path(os.environ["TMPDIR"]), dict(os.environ)
rows = pandas.DataFrame({"k": ["a", "b"] * 10, "y": [1, 0, 0, 0] * 5})
spec = outfold.Spec(target="y", task="binary", features="k")
first = outfold.fit(rows, spec).rates.levels
levels = first.collect()
assert [*temporary.rglob("*.parquet")]
shutil.rmtree(temporary)
assert outfold.fit(rows, spec).rates.levels.collect() == levels
assert dict(os.environ) == before, os.environ.keys() - before.keys()
"""
    run(sys.executable, "-c", program, TMPDIR=temporary)
    assert not [*temporary.iterdir()]
