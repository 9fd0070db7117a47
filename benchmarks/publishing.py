"""`publish` against PostgreSQL's own COPY: `python -m benchmarks.publishing`. Run nothing beside it."""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from outfold import RateTable, Spec, fit
from outfold.jobs import session
from tests import postgres


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    """In a process of its own, whose peak memory is then that of the work."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def write_rates(folder: str, levels: int) -> None:
    ids = np.arange(levels)
    rows = pa.table({"id": ids, "device": np.char.add("d_", ids.astype(str)), "y": ids % 3})
    spec = Spec(
        target="y",
        task="regression",
        id="id",
        features="device",
        smoothing=20,
        scheme={"folds": 2},
        outputs=["te", "n"],
    )
    fit(rows, spec).rates.save(folder)


def publish(folder: str, url: str, engine: str) -> tuple[float, float]:
    """The seconds, and the Python process's peak memory in GB. Spark's own heap is held to 1 GB."""
    spark = session.get(engine=engine, settings={"spark.driver.memory": "1g"} if engine == "spark" else None)
    rates, started = RateTable.load(spark, folder), time.perf_counter()
    rates.publish(url, engine)
    return time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--levels", type=int, default=10_000_000)
    with tempfile.TemporaryDirectory() as folder, postgres.server() as server:
        server.autocommit = True
        apart(write_rates, folder, parser.parse_args().levels)
        published = {engine: apart(publish, folder, postgres.url(server), engine) for engine in ("embedded", "spark")}

        file = Path(server.info.host, "rows.csv")
        server.execute(f"COPY embedded TO '{file}' CSV")
        server.execute("CREATE TABLE copied (LIKE embedded)")
        started = time.perf_counter()
        server.execute(f"COPY copied FROM '{file}' CSV")
        copy = time.perf_counter() - started
        server.execute("CREATE INDEX ON copied USING hash (level)")
        indexed = time.perf_counter() - started
    print(f"| COPY | {copy:.1f} s |\n| COPY and the index | {indexed:.1f} s |")
    for engine, (seconds, peak) in published.items():
        print(f"| {engine} | {seconds:.1f} s | {seconds / copy:.2f} | {seconds / indexed:.2f} | {peak:.2f} GB |")


if __name__ == "__main__":
    main()
