"""Each older release of Spark, in an environment of its own, gives the numbers of the newest and shares its tables."""

import sys

import pandas as pd
import pytest

from outfold import RateTable
from tests.deployments.processes import ROOT, delta, run, write_job
from tests.deployments.selection import ON_EVERY_RELEASE, ON_SPARK_3_5

pytestmark = pytest.mark.wide

DATABRICKS_15_4 = ["pyarrow==14.0.1", "pandas==1.5.3", "numpy==1.23.5", "matplotlib==3.7.2"]
RELEASES = {
    "3.5": ([*DATABRICKS_15_4, "pyspark==3.5.*", "delta-spark==3.3.2", "deltalake==0.18.2"], ON_SPARK_3_5),
    "4.0": (["pyspark==4.0.1", "delta-spark==4.0.1", "pandas<3", "deltalake"], ON_EVERY_RELEASE),
    "4.1": (["pyspark==4.1.1", "delta-spark==4.1.0", "pandas<3", "deltalake"], ON_EVERY_RELEASE),
}


def platform_with(folder, packages):
    """A platform's own packages, and then outfold, which must replace none of them."""
    uv, python = [sys.executable, "-m", "uv", "--quiet"], folder / "bin/python"
    run(*uv, "venv", "--python", sys.executable, folder)

    def install(*requirements):
        run(*uv, "pip", "install", "--python", python, *requirements, UV_SYSTEM_CERTS=1)
        return {*run(*uv, "pip", "freeze", "--python", python).splitlines()}

    assert install(*packages, "pytest", "chispa", "polars", "duckdb") <= install("--editable", f"{ROOT}[plots]")
    return python


@pytest.mark.parametrize("release", RELEASES)
def test_an_older_spark_agrees_with_the_newest(spark, command, tmp_path, release):
    packages, tests = RELEASES[release]
    python = platform_with(tmp_path / "env", packages)
    assert run(python, "-c", "import pyspark; print(pyspark.__version__)").startswith(release)
    rows = write_job(tmp_path, smoothing="auto")
    rows.assign(id=rows["id"] + 1_000).to_csv(tmp_path / "batch.csv", index=False)
    command("fit job.yml --version ours")

    run(python, "-m", "tests.deployments.on_release", tmp_path, *tests, OUTFOLD_JARS="")

    ours, theirs = (delta(tmp_path / name).sort_values("id", ignore_index=True) for name in ("train", "their_train"))
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-12)
    counts = dict(RateTable.load(spark, tmp_path / "rates", "added").levels.select("level", "n").collect())
    assert counts == (2 * rows["shop"].value_counts()).to_dict()
