"""`fit`, `nested` and `sync` on a standalone cluster whose executors die, or run their tasks twice."""

import json
import re
import sys
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake

import outfold
from outfold.jobs import cli
from tests.deployments.processes import ROOT, SPARK_HOME, SPEC, delta, free_ports, listening, running, submit, until

pytestmark = [pytest.mark.wide, pytest.mark.skipif(sys.platform != "linux", reason="needs several loopback addresses")]

HOSTS = ["127.0.0.2", "127.0.0.3"]  # Spark runs a task's copy only on another host
ROWS, DAYS = 40_000, 20
AS_OF = {"kind": "as_of", "time": "t", "label_time": "known", "window": "5d", "refresh": "1d"}
JOB = SPEC | {"features": ["shop", "till"], "broadcast_mb": 0}  # so that the rows are shuffled
COMMANDS = {
    "train": "fit job.yml --input {rows} --train {to}train --rates {to}rates --version new --promote",
    "nested": "nested job.yml --input {rows} --outer 2 --output {to}nested",
    "synced": "{sync} as_of.yml --train {to}synced --rates {to}synced_rates --as-of 1970-01-21 --version new --promote",
}
SPECULATING = {
    "": "true",
    ".quantile": "0.1",
    ".multiplier": "0",
    ".minTaskRuntime": "0",
    ".efficiency.enabled": "false",
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The master's address, and each worker's process id by its host."""
    folder, (port, *pages) = tmp_path_factory.mktemp("cluster"), free_ports(2 + len(HOSTS))
    master, workers = f"spark://127.0.0.1:{port}", {}
    settings = "-Dspark.master.rest.enabled=false -Dspark.deploy.maxExecutorRetries=-1"
    with ExitStack() as started:

        def start(kind, host, *arguments):
            command = SPARK_HOME / "bin/spark-class", f"org.apache.spark.deploy.{kind.lower()}.{kind}", "--host", host
            variables = {"SPARK_LOCAL_IP": host, "SPARK_MASTER_OPTS": settings, "SPARK_LOCAL_DIRS": folder}
            log = folder / f"{host}.log"
            return started.enter_context(
                running(*command, "--webui-port", pages.pop(), *arguments, log=log, **variables)
            )

        until(lambda: listening(port), start("Master", "127.0.0.1", "--port", port))
        for host in HOSTS:
            workers[host] = start("Worker", host, "--cores", 1, "--work-dir", folder / host, master).pid
        yield master, workers


def prepare(folder):
    """Yesterday's tables, and an input that has since gained a day and some labels."""
    rng, ids = np.random.default_rng(0), np.arange(ROWS)
    rows = pd.DataFrame(
        {"id": ids, "shop": rng.integers(0, 3_000, ROWS), "till": ids % 7, "y": rng.integers(0, 2, ROWS)}
    )
    rows.to_parquet(folder / "rows.parquet")
    rows["t"] = rows["known"] = pd.to_datetime(ids * DAYS * 86_400 // ROWS, unit="s", utc=True).as_unit("us")
    (folder / "job.yml").write_text(json.dumps(JOB))
    (folder / "as_of.yml").write_text(json.dumps(JOB | {"scheme": AS_OF, "input": "source"}))

    is_late, last_day = ids % 100 == 0, ROWS - ROWS // DAYS
    waiting = rows.assign(y=rows["y"].astype("Int64").mask(is_late), known=rows["known"].mask(is_late))
    write_deltalake("source", waiting[:last_day], configuration={"delta.enableChangeDataFeed": "true"})
    assert cli.main(["sync", "as_of.yml", "--train", "synced", "--rates", "synced_rates", "--as-of", "1970-01-20"]) == 0
    write_deltalake("source", waiting[last_day:], mode="append")
    DeltaTable("source").update(
        {"y": "id % 200 / 100", "known": "'1970-01-20T06:00:00Z'"}, predicate=f"y IS NULL AND id < {last_day}"
    )


@pytest.mark.parametrize("trouble", ["kills", "speculation"])
def test_the_tables_are_those_of_an_undisturbed_run(spark, cluster, tmp_path, monkeypatch, trouble):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OUTFOLD_ENGINE", "embedded")
    prepare(tmp_path)
    for command in COMMANDS.values():
        assert cli.main(command.format(rows="rows.parquet", to="calm_", sync="fit").split()) == 0

    master, workers = cluster
    settings = {"spark.executor.memory": "1g", "spark.sql.shuffle.partitions": 4, "spark.locality.wait": 0}
    # Adaptive execution would make one task of so few rows.
    settings |= {"spark.sql.adaptive.coalescePartitions.enabled": "false", "spark.log.level": "INFO"}
    settings |= {"spark.shuffle.io.maxRetries": 0, "spark.ui.liveUpdate.period": 0}
    if trouble == "speculation":
        settings |= {f"spark.speculation{key}": value for key, value in SPECULATING.items()}
    commands = {name: line.format(rows="table:mixed", to="", sync="sync") for name, line in COMMANDS.items()}
    arguments = map(json.dumps, [workers if trouble == "kills" else {}, commands])
    driver = submit("--master", master, ROOT / "tests/deployments/disturbed.py", *arguments, settings=settings)
    with running(*driver, log=tmp_path / "log", OUTFOLD_ENGINE="spark") as process:
        process.wait(timeout=1_800)

    log = (tmp_path / "log").read_text()
    phases = ["aggregation", "shuffle", "write"] if trouble == "kills" else []
    assert re.findall(r"(?m)^\w+: exit .*", log) == [f"{name}: exit 0, killed in {phases}" for name in COMMANDS]
    assert ("ExecutorLostFailure" if phases else "as the attempt 1 succeeded") in log
    assert "Followed the input's changes" in log
    for name in COMMANDS:
        tables = [delta(place) for place in (name, f"calm_{name}")]
        order = [column for column in ("id", "outer_fold") if column in tables[0]]
        pd.testing.assert_frame_equal(
            *(rows.sort_values(order, ignore_index=True) for rows in tables), check_dtype=False
        )
    for name in ("rates", "synced_rates"):
        levels = [outfold.load(place).levels_as("pandas") for place in (name, f"calm_{name}")]
        pd.testing.assert_frame_equal(*(rows.sort_values(["feature", "level"], ignore_index=True) for rows in levels))
