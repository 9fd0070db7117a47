"""A Sail server that only this process can reach.

Sail listens on a TCP port and asks for no password, and whoever connects can read and write files as our user. So we
connect once, take the listening socket away from it, and check that it accepted nobody else.
"""

import os
import socket
import stat
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import grpc
from pysail.spark import SparkConnectServer

from outfold.core.errors import OutfoldError
from outfold.spark.engine import variables, working_folder

_LOOPBACK = "127.0.0.1"
_ATTEMPTS = 3
_CONNECT_SECONDS = 60
_CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),  # gRPC would otherwise send even loopback to `https_proxy`
    ("grpc.client_idle_timeout_ms", 2**31 - 1),  # which means never. By default it hangs up after 30 idle minutes
    ("grpc.use_local_subchannel_pool", 1),  # no other channel shares the connection
]


class _NotPrivateError(Exception):
    """Somebody else may have reached the server, or may still."""


class PrivateServer:
    """A running server, and the `channel` that holds its only connection."""

    def __init__(self, settings: Mapping[str, str], channel_options: list[tuple[str, Any]]) -> None:
        self._spill = Path(tempfile.mkdtemp(prefix="spill-", dir=working_folder.root()))
        with variables.set_briefly({"SAIL_RUNTIME__TEMPORARY_FILES__PATHS": f'["{self._spill}"]', **settings}):
            self._sail: Any = SparkConnectServer(_LOOPBACK, port=0)  # which is when it reads them

        with ExitStack() as on_failure, _unreachable_listener() as stand_in:
            self._reservation = on_failure.enter_context(socket.socket())
            self._sail.start()
            self._address = self._sail.listening_address
            on_failure.callback(self._stop_and_evict)
            listener = self._only_socket()

            self.channel = grpc.insecure_channel("{}:{}".format(*self._address), channel_options + _CHANNEL_OPTIONS)
            on_failure.callback(self.channel.close)
            grpc.channel_ready_future(self.channel).result(_CONNECT_SECONDS)

            os.dup2(stand_in.fileno(), listener, inheritable=False)
            self._reserve_port()
            self._accepted = self._only_socket()
            on_failure.pop_all()

    @classmethod
    def start(cls, settings: Mapping[str, str], channel_options: list[tuple[str, Any]]) -> "PrivateServer":
        """Sail reads its `settings` as variables. Those that the user has set win."""
        for _ in range(_ATTEMPTS):
            try:
                return cls(settings, channel_options)
            except (_NotPrivateError, grpc.FutureTimeoutError, OSError) as error:
                cause = str(error) or "it did not answer"
        raise OutfoldError(
            f"the embedded engine was stopped, because its port could not be closed to other users: {cause}. "
            "Try again, or run on Spark: pip install 'outfold[spark]', and set OUTFOLD_ENGINE=spark."
        )

    def is_usable(self) -> bool:
        """Sail closes its end of a connection that has dropped, and cannot spill if its folder was cleaned away."""
        return _local_address(self._accepted) == self._address and self._spill.is_dir()

    def close(self) -> None:
        self.channel.close()
        self._reservation.close()
        self._sail = None  # a server that nobody holds stops in the background

    def _only_socket(self) -> int:
        """The one descriptor at the server's address: at first its listener, and later its end of our connection."""
        found = [each for each in _sockets_at(self._address) if each != self._reservation.fileno()]
        if len(found) != 1:
            raise _NotPrivateError("another client connected to it" if found else "its socket was not found")
        return found[0]

    def _reserve_port(self) -> None:
        """The port can be bound only if nothing listens on it, after which no further client can appear."""
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # our connection is on it too
        try:
            self._reservation.bind(self._address)
        except OSError:
            raise _NotPrivateError("something still listens on it") from None
        # Kept, so that nobody can listen here and pass for the server if gRPC dials again.
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)

    def _stop_and_evict(self) -> None:
        """Sail stops only once its clients have left."""
        self._sail = None
        for descriptor in _sockets_at(self._address):
            with suppress(OSError), _borrowed(descriptor) as each:
                each.getpeername()  # which fails for the listener
                each.shutdown(socket.SHUT_RDWR)


def _unreachable_listener() -> socket.socket:
    """What Sail gets in place of its listener. On a socket that does not listen, a late `accept` would be an error."""
    listener = socket.socket(socket.AF_UNIX)
    name = working_folder.root() / uuid.uuid4().hex[:8]
    listener.bind(str(name))
    name.unlink()
    listener.listen()
    listener.setblocking(False)
    return listener


def _sockets_at(address: tuple[str, int]) -> list[int]:
    """This process's descriptors of the sockets whose own end has the address."""
    try:
        descriptors = [int(name) for name in os.listdir("/dev/fd")]
    except OSError:
        return []
    return [descriptor for descriptor in descriptors if _local_address(descriptor) == address]


def _local_address(descriptor: int) -> object:
    """None for anything but a socket that does not block, as all of Sail's are. Wrapping another could change it."""
    with suppress(OSError):
        if stat.S_ISSOCK(os.fstat(descriptor).st_mode) and not os.get_blocking(descriptor):
            with _borrowed(descriptor) as each:
                return each.getsockname()
    return None


@contextmanager
def _borrowed(descriptor: int) -> Iterator[socket.socket]:
    wrapped = socket.socket(fileno=descriptor)
    try:
        yield wrapped
    finally:
        wrapped.detach()
