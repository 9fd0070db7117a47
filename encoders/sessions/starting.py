"""The Spark session: the one that the platform provides, or else a local one that suits this machine."""

import os
import threading
from collections.abc import Mapping
from contextlib import suppress

import pyspark
from pyspark.sql import SparkSession

from outfold.core.errors import OutfoldError
from outfold.engine import embedded, engine_of
from outfold.engine.releases import connect_channel_builder
from outfold.sessions import defaults, delta_jars, engines, local_spark
from outfold.storage.addresses import on_databricks

_CONNECT_SECONDS = 60
_ONE_AT_A_TIME = threading.Lock()  # a grid search in threads asks for its first session in all of them


def get(
    jars: str | None = None,
    repository: str | None = None,
    settings: Mapping[str, str] | None = None,
    verbose: bool = False,
    local: Mapping[str, str] | None = None,
    *,
    s3: bool | None = None,
    azure: bool | None = None,
    gcs: bool | None = None,
    engine: str | None = None,
) -> SparkSession:
    """The Spark session that is already running, or else a new one that has Delta.

    A new session is the platform's on Databricks, the server's if `SPARK_REMOTE` is set, the cluster's under
    spark-submit, and otherwise a local one: on Spark if that is installed, or else on the embedded engine.
    A session that is already running is not changed.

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
    azure : bool, optional
        The same for Azure's connector, by default if an `AZURE_STORAGE_…` variable names an account or a secret.
    gcs : bool, optional
        The same for Google Cloud Storage, by default if `GOOGLE_APPLICATION_CREDENTIALS` or
        `STORAGE_EMULATOR_HOST` is set.
    engine : {"spark", "embedded"}, optional
        The engine of a new session, by default that of `OUTFOLD_ENGINE`. The embedded one needs no Java.

    Returns
    -------
    SparkSession

    Raises
    ------
    OutfoldError
        If Java is missing or too old, the jars cannot be fetched, no Connect server answers, or spark-submit
        was not given Delta. Also if the `engine` is not installed, or the running session has the other one.

    Examples
    --------
    >>> from outfold.jobs import session
    >>> spark = session.get(settings={"spark.driver.memory": "4g"})
    >>> spark.range(3).count()
    3
    """
    settings, asked = dict(settings or {}), engines.asked_for(engine)
    with _ONE_AT_A_TIME:
        if found := provided(engine):
            return found
        if engine_of_new_session(asked, jars) == "embedded":
            engines.require("embedded")
            for name, value in defaults.for_stores().items():
                os.environ.setdefault(name, value)  # these have to stay, because every query on a store reads them
            return embedded.start_session(defaults.for_sail(verbose), defaults.EMBEDDED | settings)
        if "SPARK_REMOTE" in os.environ:  # the server gives each client a session of its own
            _require_server(os.environ["SPARK_REMOTE"])
            return SparkSession.builder.config(map={**defaults.FILES, **settings}).getOrCreate()
        if "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit has chosen the cluster, the memory and the jars
            return _start_submitted(settings, verbose)
        engines.require("spark")
        stores = {"s3": s3, "abfss": azure, "gs": gcs}
        return local_spark.start(delta_jars.combined(local or {}, settings), jars, repository, verbose, stores)


def engine_of_new_session(engine: str | None, jars: str | None = None) -> str:
    is_arranged = "SPARK_REMOTE" in os.environ or "PYSPARK_GATEWAY_PORT" in os.environ or has_context()
    return engines.asked_for(engine) or ("spark" if is_arranged else engines.installed(bool(jars)))


def provided(engine: str | None = None) -> SparkSession | None:
    """The session that the caller or the platform has started. One process cannot run both engines."""
    found = None
    with suppress(RuntimeError):
        found = SparkSession.active()
    if found is None and on_databricks():
        found = SparkSession.builder.getOrCreate()
    if found:
        embedded.refuse_after_fork(found)
    if found and engine and engine != engine_of(found).name:
        raise OutfoldError(f"the engine is to be {engine!r}, and a session on the other is running. Stop it first.")
    return found


def has_context() -> bool:
    """Whether somebody has started a SparkContext, which stopping a session on it would stop too."""
    context = getattr(pyspark, "SparkContext", None)  # which a Connect-only pyspark lacks
    return context is not None and context._active_spark_context is not None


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
