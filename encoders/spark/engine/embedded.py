"""The embedded engine: Sail, a Spark Connect server that runs inside this process and needs no JVM.

It runs the same DataFrame code as Spark does. Because it shares this process's disk, the driver can do for it what
it lacks: `staging.py` stands in for the cache, and `sail.py` for Delta's SQL commands.
"""

import atexit
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import pyspark.util
from pyspark.sql import DataFrame, SparkSession

from outfold.core.errors import OutfoldError
from outfold.spark.engine import variables, working_folder
from outfold.spark.engine.releases import import_connect

_SESSIONS: WeakKeyDictionary[Any, int] = WeakKeyDictionary()  # each with the process that started it


def is_embedded(held: SparkSession | DataFrame) -> bool:
    return getattr(held, "sparkSession", held) in _SESSIONS


def refuse(held: SparkSession | DataFrame, what: str, instead: str) -> None:
    """Does nothing on Spark."""
    if is_embedded(held):
        raise OutfoldError(
            f"the embedded engine cannot {what}. {instead}, or run on Spark: pip install 'outfold[spark]', and pass "
            "--engine spark or set OUTFOLD_ENGINE=spark."
        )


def refuse_after_fork(session: SparkSession) -> None:
    """A forked process has the session but none of the threads that serve it."""
    if _SESSIONS.get(session, os.getpid()) != os.getpid():
        refuse(session, "be used in a forked process", "Start your workers with `spawn`, as joblib does by default")


def start_session(server_settings: Mapping[str, str], settings: Mapping[str, str]) -> SparkSession:
    """The `server_settings` are variables that Sail reads as it starts. Those that the user has set win."""
    if os.name != "posix":
        raise OutfoldError(
            "the embedded engine cannot close its port to other users on this system. Use WSL, or run on Spark: "
            "pip install 'outfold[spark]', and set OUTFOLD_ENGINE=spark."
        )
    # Otherwise gRPC starts its threads again in every forked process, which at times crashes that process.
    with variables.set_briefly({"GRPC_ENABLE_FORK_SUPPORT": "0"}):
        session = _connect(server_settings, settings)
    # A query that was cut off fails, because sending it again could write its rows twice.
    session.client.disable_reattachable_execute().set_retry_policies([])
    atexit.unregister(session.client._on_exit)  # its last call, to free Spark ML's models, could start a server
    _SESSIONS[session] = os.getpid()
    # `pyspark.sql.functions` now builds expressions for Connect. Its variable for this would reach child processes.
    pyspark.util._is_remote_only = True  # type: ignore[assignment]
    return session


def _connect(server_settings: Mapping[str, str], settings: Mapping[str, str]) -> Any:
    import_connect()
    from pyspark.sql.connect.session import SparkSession as ConnectSession

    from outfold.spark.engine import channel

    to_server: Any = channel.Builder(server_settings)
    return ConnectSession.builder.channelBuilder(to_server).config(map=dict(settings)).create()


def leave_connect_mode() -> None:
    """Before a JVM starts in a process that has stopped an embedded session. pyspark then finds out for itself."""
    pyspark.util._is_remote_only = None
    os.environ.pop("SPARK_CONNECT_MODE_ENABLED", None)  # which pyspark leaves set after a Connect session


def folder() -> Path:
    """For the frames that this process stages."""
    frames = working_folder.root() / "frames"
    frames.mkdir(exist_ok=True)
    return frames
