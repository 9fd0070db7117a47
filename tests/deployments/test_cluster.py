"""spark-submit to a master and two workers, whose executors are processes of their own."""

import re
import zipfile
from contextlib import suppress

import pandas as pd
import psutil
import pytest

from outfold import Spec, fit
from tests.deployments.processes import ROOT, SPARK_HOME, SPEC, delta, running, submit, until, write_job

pytestmark = pytest.mark.slow


def zipped_package(path):
    with zipfile.ZipFile(path, "w") as package:
        for folder, name in (("encoders", "outfold"), ("jobs", "outfold/jobs")):
            for module in (ROOT / folder).rglob("*.py"):
                package.write(module, f"{name}/{module.relative_to(ROOT / folder)}")
    return path


def executors_of(driver):
    executors = []
    for child in psutil.Process(driver.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):  # Hadoop starts short-lived shell commands
            if any("ExecutorBackend" in part for part in child.cmdline()):
                executors.append(child)
    return executors


def test_a_submitted_job_that_loses_an_executor_equals_the_local_one_and_ends_cleanly(spark, tmp_path):
    rows = write_job(tmp_path, rows=5_000, smoothing="auto")
    home = tmp_path / "spark"  # the workers keep their files in Spark's home
    home.mkdir()
    for part in ("bin", "jars", "python"):
        (home / part).symlink_to(SPARK_HOME / part)
    cluster = ["--master", "local-cluster[2,1,1024]", "--py-files", zipped_package(tmp_path / "outfold.zip")]
    command = submit(
        *cluster, ROOT / "jobs/submit.py", "fit", "job.yml", settings={"spark.master.rest.enabled": "false"}
    )
    log = tmp_path / "driver.log"
    with running(*command, log=log, SPARK_HOME=home) as driver:
        # By now the executors hold the cached statistics, and both tables are still to be written.
        until(lambda: "Writing the " in log.read_text(), driver)
        executors_of(driver)[0].kill()
        assert driver.wait(timeout=600) == 0, re.sub(r".* INFO .*\n", "", log.read_text())[-5_000:]

    during, _, after = log.read_text().rpartition("Rate table: ")
    assert "Lost executor" in during
    assert not re.search("ERROR|FAILED|Exception", after)
    local = fit(spark.createDataFrame(rows), Spec(**SPEC | {"smoothing": "auto"})).train.toPandas()
    submitted = delta(tmp_path / "train")
    pd.testing.assert_frame_equal(
        submitted.sort_values("id", ignore_index=True), local.sort_values("id", ignore_index=True)
    )
