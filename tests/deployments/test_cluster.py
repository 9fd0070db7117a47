import json
import re
import zipfile
from contextlib import ExitStack

import pandas as pd
import psutil
import pytest

from outfold import Spec, fit
from tests.deployments.processes import (
    ROOT,
    SPARK_HOME,
    SPEC,
    delta,
    free_port,
    listening,
    running,
    submit,
    until,
    write_job,
)

pytestmark = pytest.mark.slow


def test_a_submitted_job_that_loses_an_executor_equals_the_local_one(spark, tmp_path):
    rows = write_job(tmp_path, rows=50_000, smoothing="auto")
    with zipfile.ZipFile(tmp_path / "outfold.zip", "w") as package:
        for folder, name in (("encoders", "outfold"), ("jobs", "outfold/jobs")):
            for path in (ROOT / folder).rglob("*.py"):
                package.write(path, f"{name}/{path.relative_to(ROOT / folder)}")
    port, daemon = free_port(), {"SPARK_DAEMON_JAVA_OPTS": "-Dspark.master.rest.enabled=false"}
    master, log = f"spark://127.0.0.1:{port}", tmp_path / "driver.log"

    with ExitStack() as stack:

        def start(role, *arguments, name):
            command = [
                SPARK_HOME / "bin/spark-class",
                f"org.apache.spark.deploy.{role}",
                "--host",
                "127.0.0.1",
                "--webui-port",
                0,
            ]
            return stack.enter_context(
                running(*command, *arguments, log=tmp_path / f"{name}.log", SPARK_HOME=SPARK_HOME, **daemon)
            )

        until(lambda: listening(port), start("master.Master", "--port", port, name="master"))
        workers = [
            start("worker.Worker", master, "--cores", 1, "--memory", "1g", "--work-dir", tmp_path / name, name=name)
            for name in "ab"
        ]
        (tmp_path / "events").mkdir()
        settings = {
            "spark.eventLog.enabled": "true",
            "spark.eventLog.dir": tmp_path / "events",
        }
        settings |= {"spark.eventLog.compress": "false", "spark.eventLog.rolling.enabled": "false"}
        command = submit(
            "--master",
            master,
            "--py-files",
            tmp_path / "outfold.zip",
            ROOT / "jobs/submit.py",
            "fit",
            "job.yml",
            settings=settings,
        )
        driver = stack.enter_context(running(*command, log=log))
        # By now the executors hold the cached statistics, and both tables are still to be written.
        until(lambda: "Writing the rate table ..." in log.read_text(), driver)
        (executor,) = psutil.Process(workers[0].pid).children()
        executor.kill()
        assert driver.wait(timeout=600) == 0, re.sub(r".* INFO .*\n", "", log.read_text())[-5_000:]

    events = [
        json.loads(line)["Event"]
        for path in (tmp_path / "events").glob("app*")
        for line in path.read_text().splitlines()
    ]
    assert "SparkListenerExecutorRemoved" in events
    local = fit(spark.createDataFrame(rows), Spec(**SPEC | {"smoothing": "auto"})).train.toArrow().to_pandas()
    pd.testing.assert_frame_equal(
        *(each.sort_values("id", ignore_index=True) for each in (delta(tmp_path / "train"), local))
    )
