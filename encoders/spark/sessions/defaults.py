"""Spark's settings for a session that outfold starts. Whatever the user sets wins."""

import os
from pathlib import Path

from outfold.core.machine import GB, memory

_QUIET = Path(__file__).with_name("quiet-log4j2.properties")

# Files as pandas and Windows save them.
FILES = {"spark.sql.legacy.parquet.nanosAsLong": "true", "spark.sql.legacy.javaCharsets": "true"}

ANYWHERE = FILES | {
    # With many levels, the small first-level hash table only misses.
    "spark.sql.codegen.aggregate.map.twolevel.enabled": "false",
    # The JIT compiler skips a longer method, so past this Spark had better generate several.
    "spark.sql.codegen.hugeMethodLimit": "8000",
    # A task writes the few partitions of a version side by side, and so need not sort its rows.
    "spark.sql.maxConcurrentOutputFileWriters": "8",
    "spark.sql.inMemoryColumnarStorage.compressed": "false",
    "spark.sql.broadcastTimeout": "3600",
    "spark.python.sql.dataFrameDebugging.enabled": "false",
}


def local(verbose: bool = False) -> dict[str, str]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 2
    java = ["-XX:+IgnoreUnrecognizedVMOptions", "-XX:+UseParallelGC", "-XX:+UseTransparentHugePages"]
    if not verbose:
        java.append(f"-Dlog4j2.configurationFile={_QUIET.as_uri()}")
    heap_gb = min(max(memory() // 3 // GB, 1), 32)
    chosen = ANYWHERE | {
        "spark.master": f"local[{cores}]",
        "spark.app.name": "outfold",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": os.environ.get("SPARK_DRIVER_MEMORY") or f"{heap_gb}g",
        "spark.driver.maxResultSize": "0",
        "spark.driver.extraJavaOptions": " ".join(java),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": str(4 * cores),
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.broadcast.compress": "false",
        "spark.buffer.pageSize": "4m",
        # One task for each core, where the input is small enough: three tasks on two cores leave one idle.
        "spark.sql.files.maxPartitionBytes": "512m",
    }
    given = os.environ.get("PYSPARK_SUBMIT_ARGS", "")
    given = given.replace("--driver-memory", "spark.driver.memory").replace("--master", "spark.master")
    return {key: value for key, value in chosen.items() if key not in given}
