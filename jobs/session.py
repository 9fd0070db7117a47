"""The Spark session: the one that the platform provides, or else a local one that suits this machine."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import pyspark
from pyspark.sql import SparkSession

from outfold import OutfoldError
from outfold.engine.releases import connect_channel_builder
from outfold.jobs import defaults, delta_jars
from outfold.jobs import s3 as s3_access
from outfold.storage.addresses import on_databricks

_CONNECT_SECONDS = 60


def get(
    jars: str | None = None,
    repository: str | None = None,
    settings: Mapping[str, str] | None = None,
    verbose: bool = False,
    local: Mapping[str, str] | None = None,
    *,
    s3: bool | None = None,
) -> SparkSession:
    """The Spark session that is already running, or else a new one that has Delta.

    A new session is the platform's on Databricks, the server's if `SPARK_REMOTE` is set, the cluster's under
    spark-submit, and otherwise a local one. A session that is already running is not changed.

    Parameters
    ----------
    jars : str, optional
        A folder that holds Delta's jars, for a local session on a machine that cannot fetch them.
    repository : str, optional
        The URL of a Maven repository to fetch jars from, in place of Maven Central.
    settings : mapping of str to str, optional
        Spark's settings for a new session. Packages, jars and extensions are added to Delta's.
    verbose : bool, default False
        Whether to show Spark's logs.
    local : mapping of str to str, optional
        Further settings that hold only if the new session is a local one.
    s3 : bool, optional
        Whether a local session gets the S3 connector, which is a large download. By default it does if
        `AWS_ACCESS_KEY_ID`, `AWS_PROFILE` or `AWS_ENDPOINT_URL` is set, and `jars` is not given.

    Returns
    -------
    SparkSession

    Raises
    ------
    OutfoldError
        If Java is missing or too old, the jars cannot be fetched, no Connect server answers, or spark-submit
        was not given Delta.

    Examples
    --------
    >>> from outfold.jobs import session
    >>> spark = session.get(settings={"spark.driver.memory": "4g"})
    >>> spark.range(3).count()
    3
    """
    settings = dict(settings or {})
    if found := provided():
        return found
    if "SPARK_REMOTE" in os.environ:  # the server gives each client a session of its own
        _require_server(os.environ["SPARK_REMOTE"])
        return SparkSession.builder.config(map={**defaults.FILES, **settings}).getOrCreate()
    if "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit has chosen the cluster, the memory and the jars
        return _start_submitted(settings, verbose)
    given = delta_jars.combined(local or {}, settings)
    if jars:
        given = delta_jars.combined(delta_jars.in_folder(jars), given)
    if s3 is None:
        s3 = s3_access.is_configured() and (not jars or "hadoop-aws" in given["spark.jars"])
    return _start_local(given, repository, verbose, s3)


def provided() -> SparkSession | None:
    """The session that the caller or the platform has started."""
    with suppress(RuntimeError):
        return SparkSession.active()
    return SparkSession.builder.getOrCreate() if on_databricks() else None


def has_context() -> bool:
    """Whether somebody has started a SparkContext, which stopping a session on it would stop too."""
    context = getattr(pyspark, "SparkContext", None)  # which a Connect-only pyspark lacks
    return context is not None and context._active_spark_context is not None


def _start_local(given: Mapping[str, str], repository: str | None, verbose: bool, s3: bool) -> SparkSession:
    _require_java()
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    ours = defaults.local(verbose) | delta_jars.EXTENSIONS
    packages = [] if "delta-spark" in given.get("spark.jars", "") else [delta_jars.package()]
    if s3:
        ours |= s3_access.settings()
        packages.append(s3_access.package())
    if packages := delta_jars.still_needed(packages, given):
        ours[delta_jars.PACKAGES] = ",".join(packages)
    with tempfile.TemporaryDirectory() as folder, _launch_output(verbose) as output:
        if repository:
            ours |= delta_jars.only_from(repository, Path(folder))
        chosen = delta_jars.combined(ours, given)
        try:
            return SparkSession.builder.config(map=dict(chosen)).getOrCreate()
        except RuntimeError:
            output.seek(0)
            said = output.read().decode(errors="replace")
            raise _launch_failure(said, chosen.get(delta_jars.PACKAGES), repository) from None


def _start_submitted(settings: Mapping[str, str], verbose: bool) -> SparkSession:
    submitted = pyspark.SparkConf().setAll([*settings.items()])
    context = pyspark.SparkContext.getOrCreate(submitted)
    given = dict(context.getConf().getAll())
    if not verbose and "spark.log.level" not in given:
        context.setLogLevel("ERROR")
    if "Delta" not in given.get("spark.sql.extensions", ""):
        context.stop()
        flags = " ".join(f"--conf {key}={value}" for key, value in delta_jars.EXTENSIONS.items())
        raise OutfoldError(f"Delta is not set up. Give spark-submit its jars, and: {flags}")
    unset = {key: value for key, value in defaults.ANYWHERE.items() if key not in given}
    return SparkSession.builder.config(map=dict(unset)).getOrCreate()


def _require_server(remote: str) -> None:
    """Spark's client would try again for over ten minutes, and say nothing."""
    if not remote.startswith("sc://"):
        return
    server = connect_channel_builder(remote)
    import grpc  # only now, because the line above says what to install if it is missing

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
        raise OutfoldError(f"{java} is Java {major[1]}, which is too old for Spark. {fix}")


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


def _launch_failure(said: str, packages: str | None, repository: str | None) -> OutfoldError:
    if "unresolved dependency" in said or "download failed" in said:
        source = re.sub(r"//[^/]*@", "//", repository or "Maven Central")  # without its password
        return OutfoldError(
            f"cannot fetch Delta's jars and the other packages ({packages}) from {source}.\n"
            "Pass a folder that holds them with --jars, or a Maven repository within reach with --repository."
        )
    last = [line for line in said.splitlines() if line.strip() and not line.startswith("\t")][-3:]
    return OutfoldError("\n".join(["Spark did not start. Run with --verbose to see all that it says.", *last]))
