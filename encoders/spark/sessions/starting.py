"""The Spark session: the one that the platform provides, or else a local one that suits this machine."""

import os
import threading
from collections.abc import Mapping
from contextlib import suppress

import pyspark
from pyspark.sql import SparkSession

from outfold.core.errors import OutfoldError
from outfold.spark.engine.releases import connect_channel_builder, refuse_old_spark
from outfold.spark.sessions import defaults, delta_jars, local_spark
from outfold.storage.addresses import on_databricks

_CONNECT_SECONDS = 60
_ONE_AT_A_TIME = threading.Lock()  # a grid search in threads asks for its first session in all of them


def get(
    jars: str | None,
    repository: str | None,
    settings: Mapping[str, str],
    verbose: bool,
    local: Mapping[str, str],
    stores: Mapping[str, bool | None],
) -> SparkSession:
    """`outfold.sessions.get` describes the arguments."""
    refuse_old_spark()
    with _ONE_AT_A_TIME:
        if found := provided():
            return found
        if "SPARK_REMOTE" in os.environ:  # the server gives each client a session of its own
            _require_server(os.environ["SPARK_REMOTE"])
            return SparkSession.builder.config(map={**defaults.FILES, **settings}).getOrCreate()
        if "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit has chosen the cluster, the memory and the jars
            return _start_submitted(settings, verbose)
        if not hasattr(pyspark, "SparkContext"):
            raise OutfoldError("only Spark's client is installed. Run: pip install 'outfold[spark]'")
        return local_spark.start(delta_jars.combined(local, settings), jars, repository, verbose, stores)


def provided() -> SparkSession | None:
    """The session that the caller or the platform has started."""
    with suppress(RuntimeError):
        return SparkSession.active()
    return SparkSession.builder.getOrCreate() if on_databricks() else None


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
