"""The embedded engine: Sail, a Spark Connect server that runs inside this process and needs no JVM.

It runs the same DataFrame code as Spark does. Because it shares this process's disk, the driver can do for it what
it lacks: `staging.py` stands in for the cache, and `storage/delta_log.py` for Delta's SQL commands.
"""

import atexit
import os
import shutil
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from pyspark.sql import DataFrame, SparkSession

from outfold.core.errors import OutfoldError

_SESSIONS: WeakKeyDictionary[Any, int] = WeakKeyDictionary()  # each with the process that started it
_CONNECT_MODE = "SPARK_CONNECT_MODE_ENABLED"  # makes `pyspark.sql.functions` build expressions for Connect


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
    """Sail reads its `server_settings` from the environment, once for the process. Those that the user set win."""
    from pyspark.sql.connect.client import DefaultChannelBuilder
    from pyspark.sql.connect.session import SparkSession as ConnectSession

    for name, value in server_settings.items():
        os.environ.setdefault(name, value)
    host, port = _server().listening_address
    without_proxy = [("grpc.enable_http_proxy", 0)]  # gRPC would otherwise send even loopback to `https_proxy`
    channel = DefaultChannelBuilder(f"sc://{host}:{port}", without_proxy)
    os.environ[_CONNECT_MODE] = "1"
    session: Any = ConnectSession.builder.channelBuilder(channel).config(map=dict(settings)).create()
    _SESSIONS[session] = os.getpid()
    return session


def leave_connect_mode() -> None:
    """Before a JVM starts in a process that has stopped an embedded session, or whose parent has one."""
    os.environ.pop(_CONNECT_MODE, None)


@cache
def folder() -> Path:
    """For this process's working files. Only its user can read it, and it goes when the process ends."""
    made = Path(tempfile.mkdtemp(prefix="outfold-"))
    atexit.register(shutil.rmtree, made, ignore_errors=True)
    return made


@cache
def _server() -> Any:
    from pysail.spark import SparkConnectServer

    server = SparkConnectServer("127.0.0.1", port=0)
    server.start()
    return server
