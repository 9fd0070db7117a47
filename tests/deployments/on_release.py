"""Run by another release of Spark, in the folder of a job: the given tests, and then the job, in one session."""

import sys

import pytest

from outfold.jobs import cli

if __name__ == "__main__":
    folder, *tests = sys.argv[1:]
    assert pytest.main(["-q", "-m", "spark", "-p", "no:cacheprovider", *tests]) == 0
    job = f"{folder}/job.yml"
    cli.run(["fit", job, "--version=theirs", f"--train={folder}/their_train"])
    cli.run(["update", job, "--from=ours", "--version=added", f"--input={folder}/batch.csv"])
