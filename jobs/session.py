"""The Spark session: the one that the platform provides, or else a local one that suits this machine."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from outfold import OutfoldError
from outfold.jobs import defaults, delta_jars

_CONNECT_SECONDS = 60


def get(
    jars: str | None = None,
    repository: str | None = None,
    settings: Mapping[str, str] | None = None,
    verbose: bool = False,
    local: Mapping[str, str] | None = None,
) -> SparkSession:
    """`settings` are Spark's, for a session that is started here; `local` only if that is on this machine."""
    if active := SparkSession.getActiveSession():
        return active
    if "DATABRICKS_RUNTIME_VERSION" in os.environ:
        return SparkSession.builder.getOrCreate()
    if "SPARK_REMOTE" in os.environ:  # the server gives each client a session of its own
        _require_server(os.environ["SPARK_REMOTE"])
        return SparkSession.builder.config(map={**defaults.FILES, **(settings or {})}).getOrCreate()
    if "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit has chosen the cluster, the memory and the jars
        return _submitted(settings or {}, verbose)
    _require_java()
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    with tempfile.TemporaryDirectory() as folder, _launch_output(verbose) as output:
        delta = delta_jars.EXTENSIONS | delta_jars.settings(jars, repository, Path(folder))
        chosen = defaults.local(verbose) | delta | dict(local or {}) | dict(settings or {})
        try:
            return SparkSession.builder.config(map=dict(chosen)).getOrCreate()
        except PySparkRuntimeError:
            output.seek(0)
            raise _launch_failure(output.read().decode(errors="replace"), repository) from None


def _submitted(settings: Mapping[str, str], verbose: bool) -> SparkSession:
    from pyspark import SparkConf, SparkContext  # which a Connect-only pyspark lacks

    context = SparkContext.getOrCreate(SparkConf().setAll([*settings.items()]))
    given = dict(context.getConf().getAll())
    if not verbose and "spark.log.level" not in given:
        context.setLogLevel("ERROR")
    flags = " ".join(f"--conf {key}={value}" for key, value in delta_jars.EXTENSIONS.items())
    plain = "Delta" not in given.get("spark.sql.extensions", "")
    if plain:
        raise OutfoldError(f"Delta is not set up. Give spark-submit its jars, and: {flags}")
    unset = {key: value for key, value in defaults.ANYWHERE.items() if key not in given}
    return SparkSession.builder.config(map=dict(unset)).getOrCreate()


def _require_server(remote: str) -> None:
    """Spark's client would try again for over ten minutes, and say nothing."""
    if not remote.startswith("sc://"):
        return
    from pyspark.sql.connect.client import DefaultChannelBuilder  # which names any package that Connect lacks

    import grpc  # isort: skip

    server = DefaultChannelBuilder(remote)
    try:
        grpc.channel_ready_future(server.toChannel()).result(_CONNECT_SECONDS)
    except grpc.FutureTimeoutError:
        raise OutfoldError(
            f"no Spark Connect server answered at {server.endpoint} within {_CONNECT_SECONDS} s. "
            "Start it, or correct SPARK_REMOTE."
        ) from None


def _require_java() -> None:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=os.path.join(home, "bin") if home else None)
    fix = "Install Java 17 or later, and point JAVA_HOME at it."
    if not java:
        raise OutfoldError(f"Spark needs Java, and there is none {f'in {home}' if home else 'on the PATH'}. {fix}")
    said = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    major = re.search(r'version "(?:1\.)?(\d+)', said)
    if major and int(major[1]) < 17:
        raise OutfoldError(f"{java} is Java {major and major[1]}, which is too old for Spark. {fix}")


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
            f"cannot fetch Delta's jars ({delta_jars.package()}) from {repository or 'Maven Central'}.\n"
            "Pass a folder that holds them with --jars, or a Maven repository within reach with --repository."
        )
    last = [line for line in said.splitlines() if line.strip() and not line.startswith("\t")][-3:]
    return OutfoldError("\n".join(["Spark did not start. Run with --verbose to see all that it says.", *last]))
