"""The gRPC channel of an embedded session, which starts another server if it has lost its own."""

import os
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import grpc
from pyspark.sql.connect import proto
from pyspark.sql.connect.client import ChannelBuilder

from outfold.core.errors import OutfoldError
from outfold.spark.engine.private_server import PrivateServer


class Builder(ChannelBuilder):
    def __init__(self, server_settings: Mapping[str, str]) -> None:
        super().__init__()
        self._server_settings = server_settings

    @property
    def host(self) -> str:
        return "127.0.0.1"

    def toChannel(self) -> Any:
        return _Channel(lambda: PrivateServer.start(self._server_settings, self._channel_options))


class _Channel:
    """As much of `grpc.Channel` as Spark's client uses.

    A server's port is closed, so a connection that drops cannot be made again. Frames are plans that read files, and
    work as well on a new server, once that has the session's settings.
    """

    def __init__(self, start_server: Callable[[], PrivateServer]) -> None:
        self._start_server = start_server
        self._server = start_server()
        self._process = os.getpid()
        self._one_at_a_time = threading.Lock()
        self._changes: dict[tuple[str, ...], Callable[[Any], object]] = {}  # the calls that changed settings, in order

    def unary_unary(self, method: str, **codecs: Any) -> Callable[..., Any]:
        def call(request: Any, **options: Any) -> Any:
            def send(channel: Any) -> Any:
                return channel.unary_unary(method, **codecs)(request, **options)

            response = send(self._usable_server().channel)
            if isinstance(request, proto.ConfigRequest) and (keys := _changed_keys(request.operation)):
                with self._one_at_a_time:
                    self._changes.pop(keys, None)
                    self._changes[keys] = send
            return response

        return call

    def unary_stream(self, method: str, **codecs: Any) -> Callable[..., Any]:
        """Runs a query."""

        def call(request: Any, **options: Any) -> Iterator[Any]:
            channel = self._usable_server().channel
            request.operation_id = request.operation_id or str(uuid.uuid4())
            try:
                yield from channel.unary_stream(method, **codecs)(request, **options)
            finally:
                _forget_query(channel, request)

        return call

    def stream_unary(self, method: str, **codecs: Any) -> Callable[..., Any]:
        def call(requests: Any, **options: Any) -> Any:
            return self._usable_server().channel.stream_unary(method, **codecs)(requests, **options)

        return call

    def close(self) -> None:
        if os.getpid() == self._process:
            self._server.close()

    def _usable_server(self) -> PrivateServer:
        if os.getpid() != self._process:
            raise OutfoldError("the embedded engine cannot be used in a forked process. Start workers with `spawn`.")
        with self._one_at_a_time:
            if not self._server.is_usable():
                server = self._start_server()
                for send in self._changes.values():
                    send(server.channel)
                self._server.close()
                self._server = server
            return self._server


def _changed_keys(operation: Any) -> tuple[str, ...]:
    """Empty for a request that only reads settings."""
    return (*(pair.key for pair in operation.set.pairs), *operation.unset.keys)


def _forget_query(channel: Any, query: proto.ExecutePlanRequest) -> None:
    """Sail keeps a query and the end of its result until it is interrupted, even one that has finished."""
    request = proto.InterruptRequest(
        session_id=query.session_id,
        user_context=query.user_context,
        interrupt_type=proto.InterruptRequest.INTERRUPT_TYPE_OPERATION_ID,
        operation_id=query.operation_id,
    )
    with suppress(grpc.RpcError, ValueError):  # the connection has dropped, or the channel is closed
        proto.SparkConnectServiceStub(channel).Interrupt(request)
