"""The Spark session: the one that the platform provides, or else a local one that suits this machine."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import IO
from xml.sax.saxutils import quoteattr

from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from outfold.errors import OutfoldError, refuse

DELTA = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}
_QUIET = Path(__file__).with_name("quiet-log4j2.properties")
_GB = 2**30


def get(
    jars: str | None = None,
    repository: str | None = None,
    settings: Mapping[str, str] | None = None,
    verbose: bool = False,
) -> SparkSession:
    """`settings` are Spark's, and apply only to a session that is started here."""
    if active := SparkSession.getActiveSession():
        return active
    if {"SPARK_REMOTE", "DATABRICKS_RUNTIME_VERSION"} & os.environ.keys():
        return SparkSession.builder.getOrCreate()
    if "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit has chosen the cluster, the memory and the jars
        return _submitted(settings or {})
    _require_java()
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    with tempfile.TemporaryDirectory() as folder, _launch_output(verbose) as output:
        chosen = local(verbose) | delta_jars(jars, repository, Path(folder)) | dict(settings or {})
        try:
            return SparkSession.builder.config(map=dict(chosen)).getOrCreate()
        except PySparkRuntimeError:
            output.seek(0)
            raise _launch_failure(output.read().decode(errors="replace"), repository) from None


def local(verbose: bool = False) -> dict[str, str]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 2
    java = ["-XX:+IgnoreUnrecognizedVMOptions", "-XX:+UseParallelGC", "-XX:+UseTransparentHugePages"]
    return DELTA | {
        "spark.master": f"local[{cores}]",
        "spark.app.name": "outfold",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": f"{min(max(_memory() // 3 // _GB, 1), 32)}g",
        "spark.driver.maxResultSize": "0",
        "spark.driver.extraJavaOptions": " ".join(
            java + [f"-Dlog4j2.configurationFile={_QUIET.as_uri()}"] * (not verbose)
        ),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.legacy.parquet.nanosAsLong": "true",
        "spark.sql.legacy.javaCharsets": "true",
        "spark.sql.shuffle.partitions": str(4 * cores),
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.python.sql.dataFrameDebugging.enabled": "false",
        # Nothing crosses a network here, and with many levels the small first-level hash table only misses.
        "spark.broadcast.compress": "false",
        "spark.sql.inMemoryColumnarStorage.compressed": "false",
        "spark.sql.codegen.aggregate.map.twolevel.enabled": "false",
        "spark.sql.broadcastTimeout": "3600",
        # The JIT compiler skips a longer method, so past this Spark had better generate several.
        "spark.sql.codegen.hugeMethodLimit": "8000",
        "spark.buffer.pageSize": "4m",
        # One task for each core, where the input is small enough: three tasks on two cores leave one idle.
        "spark.sql.files.maxPartitionBytes": "512m",
    }


def delta_package() -> str:
    """The Maven coordinates that match the installed pyspark and delta-spark."""
    try:
        spark, delta = version("pyspark"), version("delta-spark")
    except PackageNotFoundError:
        raise OutfoldError("delta-spark is not installed. Run: pip install 'outfold[spark]'") from None
    built_for = "" if delta.startswith("4.0.") else "_" + ".".join(spark.split(".")[:2])
    return f"io.delta:delta-spark{built_for}_2.13:{delta}"


def delta_jars(jars: str | None, repository: str | None, folder: Path) -> dict[str, str]:
    if jars:
        found = sorted(Path(jars).expanduser().resolve().glob("*.jar"))
        for needed in ("delta-spark", "delta-storage"):
            missing = not any(needed in jar.name for jar in found)
            refuse((missing, f"{jars} holds no {needed} jar. Put {delta_package()} and its dependencies there."))
        return {"spark.jars": ",".join(jar.as_uri() for jar in found)}
    package = {"spark.jars.packages": delta_package()}
    if not repository:
        return package
    # `spark.jars.repositories` would be asked only after Maven Central, which a closed network lets time out.
    resolver = f'<ibiblio name="own" m2compatible="true" root={quoteattr(repository)}/>'
    own = folder / "ivysettings.xml"
    own.write_text(f'<ivysettings><settings defaultResolver="own"/><resolvers>{resolver}</resolvers></ivysettings>')
    return package | {"spark.jars.ivySettings": str(own)}


def _submitted(settings: Mapping[str, str]) -> SparkSession:
    from pyspark import SparkConf, SparkContext

    given = dict(SparkContext.getOrCreate(SparkConf().setAll([*settings.items()])).getConf().getAll())
    missing = {key: value for key, value in DELTA.items() if value not in given.get(key, "")}
    flags = " ".join(f"--conf {key}={value}" for key, value in missing.items())
    refuse(("spark.sql.extensions" in missing, f"Delta is not set up. Give spark-submit its jars, and: {flags}"))
    return SparkSession.builder.getOrCreate()


def _memory() -> int:
    """The machine's memory, or its container's if that is less."""
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 6 * _GB]
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and limit.read_text().strip().isdigit():
        sizes.append(int(limit.read_text()))
    return min(sizes)


def _require_java() -> None:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=os.path.join(home, "bin") if home else None)
    fix = "Install Java 17 or later, and point JAVA_HOME at it."
    if not java:
        raise OutfoldError(f"Spark needs Java, and there is none {f'in {home}' if home else 'on the PATH'}. {fix}")
    said = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    major = re.search(r'version "(?:1\.)?(\d+)', said)
    refuse((major and int(major[1]) < 17, f"{java} is Java {major and major[1]}, which is too old for Spark. {fix}"))


@contextmanager
def _launch_output(verbose: bool) -> Iterator[IO[bytes]]:
    """The JVM inherits our output as it starts. Ivy's report and all its later noise then go to this file."""
    with tempfile.TemporaryFile() as output:
        sys.stdout.flush()
        originals = {} if verbose else {stream: os.dup(stream) for stream in (1, 2)}
        try:
            for stream in originals:
                os.dup2(output.fileno(), stream)
            yield output
        finally:
            for stream, original in originals.items():
                os.dup2(original, stream)
                os.close(original)


def _launch_failure(said: str, repository: str | None) -> OutfoldError:
    if "unresolved dependency" in said or "download failed" in said:
        return OutfoldError(
            f"cannot fetch Delta's jars ({delta_package()}) from {repository or 'Maven Central'}.\n"
            "Pass a folder that holds them with --jars, or a Maven repository within reach with --repository."
        )
    last = [line for line in said.splitlines() if line.strip() and not line.startswith("\t")][-3:]
    return OutfoldError("\n".join(["Spark did not start. Run with --verbose to see all that it says.", *last]))
