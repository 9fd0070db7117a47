"""Real processes for the slow tier. Each listens on loopback alone, and is ended by its id."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pandas as pd
import pyspark
from deltalake import DeltaTable

from outfold.spark.sessions.delta_jars import EXTENSIONS, package
from tests.frames import NO_COMPILING

ROOT = Path(__file__).parents[2]
SPARK_HOME = Path(pyspark.__file__).parent
OUTFOLD = Path(sys.executable).with_name("outfold")
SPEC = {"target": "y", "task": "binary", "id": "id", "features": ["shop"], "smoothing": 2}
SMALL = {
    "spark.sql.shuffle.partitions": "2",
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.ui.enabled": "false",
}
QUICK = SMALL | NO_COMPILING  # for tests of what lies around Spark


def environment(**more):
    inherited = {
        key: value for key, value in os.environ.items() if not key.startswith(("PYTEST_", "PYSPARK_", "SPARK_HOME"))
    }
    return (
        inherited
        | {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
        | {key: str(each) for key, each in more.items()}
    )


def run(*command, cwd=ROOT, status=0, **variables):
    """Returns all that it printed."""
    done = subprocess.run(
        [*map(str, command)],
        cwd=cwd,
        env=environment(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    assert done.returncode == status, done.stdout[-6_000:]
    return done.stdout


@contextmanager
def running(*command, log, cwd=None, **variables):
    with open(log, "w") as output:
        process = subprocess.Popen(
            [*map(str, command)],
            cwd=cwd or log.parent,
            env=environment(**variables),
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def until(condition, process, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert process.poll() is None, "the process ended first"
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return found


def free_ports(count):
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def free_port():
    return free_ports(1)[0]


def submit(*arguments, settings=()):
    loopback = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
    chosen = EXTENSIONS | SMALL | loopback | dict(settings)
    flags = [part for key, value in chosen.items() for part in ("--conf", f"{key}={value}")]
    return [SPARK_HOME / "bin/spark-submit", "--jars", ",".join(map(str, delta_jars())), *flags, *arguments]


def delta_jars():
    """As the local session has fetched them."""
    folder = Path(os.environ.get("OUTFOLD_JARS") or next(Path.home().glob(".ivy2*/jars")))
    version = package().rpartition(":")[2]
    return sorted(folder.glob(f"*delta-*-{version}.jar"))


@contextmanager
def connect_server(folder, settings=()):
    port, log = free_port(), folder / "connect.log"
    address = {"spark.connect.grpc.binding.address": "127.0.0.1", "spark.connect.grpc.binding.port": port}
    server = [
        "--master",
        "local[2]",
        "--driver-memory",
        "3g",
        "--class",
        "org.apache.spark.sql.connect.service.SparkConnectServer",
    ]
    chosen = {"spark.log.level": "WARN"} | address | dict(settings)
    with running(*submit(*server, "spark-internal", settings=chosen), log=log) as process:
        until(lambda: listening(port), process)
        yield port


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def write_job(folder, rows=200, **changes):
    ids = pd.Series(range(rows))
    table = pd.DataFrame({"id": ids, "shop": "s" + (ids % 7).astype(str), "y": ids % 3 // 2})
    table.to_parquet(folder / "rows.parquet")
    places = {"input": f"{folder}/rows.parquet", "train": f"{folder}/train", "rates": f"{folder}/rates"}
    (folder / "job.yml").write_text(json.dumps(SPEC | places | changes))
    return table


def delta(path):
    return DeltaTable(path).to_pandas()
