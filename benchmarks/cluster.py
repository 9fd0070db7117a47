"""How time and the driver's memory grow, on two executors of one core and 2 GB: `python -m benchmarks.cluster`.

The table has an id, one text feature and a label. Each work runs on a tenth of its size, and then on all of it.
"""

import argparse
import os
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyspark
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from outfold import Spec, fit
from outfold.jobs import cli, session

SPEC = Spec(target="y", task="binary", id="id", features=["device"], smoothing=20, outputs=["te"])
SETTINGS = {"spark.master": "local-cluster[2,1,2048]", "spark.executor.memory": "2g", "spark.driver.memory": "2g"}
SECONDS_BETWEEN_SAMPLES = 5


def start(folder: Path) -> SparkSession:
    home = folder / "spark"  # the workers keep their files in Spark's home
    home.mkdir()
    for part in ("bin", "jars", "python"):
        (home / part).symlink_to(Path(pyspark.__file__).parent / part)
    os.environ["SPARK_HOME"] = str(home)
    own = {"spark.master.rest.enabled": "false", "spark.executor.extraJavaOptions": "-XX:+UseParallelGC"}
    return session.get(settings=SETTINGS | own, engine="spark")


def write_rows(spark: SparkSession, folder: Path, rows: int, levels: int) -> Path:
    device = F.concat(F.lit("d_"), F.col("id") * 7_919 % levels)  # a prime, so that every level occurs
    y = (F.pmod(F.xxhash64("id"), F.lit(10)) == 0).cast("int")
    spark.range(rows).withColumns({"device": device, "y": y}).write.parquet(str(folder / "input"))
    return folder / "input"


def nested(spark: SparkSession, source: Path) -> None:
    (job := source.with_name("job.yml")).write_text(SPEC.model_dump_json())
    cli.run(["nested", str(job), "--input", str(source), "--outer", "5", "--output", str(source.with_name("nested"))])


def five_folds(spark: SparkSession, source: Path) -> None:
    with fit(spark.read.parquet(str(source)), SPEC) as fitted:
        fitted.train.write.parquet(str(source.with_name("train")))


def measure(spark: SparkSession, work: Callable[[], None]) -> tuple[float, float, float]:
    """The seconds, the most megabytes that the driver's heap held after a full collection, and those shuffled."""
    runtime, held, is_done = spark._jvm.Runtime.getRuntime(), [0], threading.Event()

    def sample() -> None:
        while not is_done.wait(SECONDS_BETWEEN_SAMPLES):
            runtime.gc()
            held.append(runtime.totalMemory() - runtime.freeMemory())

    def shuffled() -> int:
        executors = spark._jsc.sc().statusStore().executorList(False)
        return sum(executors.apply(at).totalShuffleWrite() for at in range(executors.size()))

    threading.Thread(target=sample, daemon=True).start()
    before, started = shuffled(), time.perf_counter()
    work()
    is_done.set()
    return time.perf_counter() - started, max(held) / 2**20, (shuffled() - before) / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="of the full sizes")
    parser.add_argument("--folder", type=Path, help="for the tables, which are removed afterwards")
    args = parser.parse_args()
    # The first warms the executors up.
    runs = [
        (five_folds, 1e6, 5e5),
        (five_folds, 1e7, 5e5),
        (five_folds, 1e8, 5e5),
        (nested, 1e6, 5e5),
        (nested, 1e7, 5e6),
    ]
    with tempfile.TemporaryDirectory(dir=args.folder) as home:
        spark = start(Path(home).resolve())
        for work, *sizes in runs:
            rows, levels = (round(size * args.scale) for size in sizes)
            with tempfile.TemporaryDirectory(dir=args.folder) as folder:
                source = write_rows(spark, Path(folder).resolve(), rows, levels)
                seconds, held, shuffled = measure(spark, partial(work, spark, source))
            figures = f"{seconds:.0f} s | {held:,.0f} MB on the driver | {shuffled:,.0f} MB shuffled"
            print(f"| {work.__name__} | {rows:,} rows | {levels:,} levels | {figures} |", flush=True)
        spark.stop()


if __name__ == "__main__":
    main()
