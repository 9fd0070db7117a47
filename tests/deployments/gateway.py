"""A gateway in front of a real Connect server, which refuses what Databricks' serverless compute refuses."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from pyspark.sql.connect import proto

_OPEN_SETTINGS = {
    "spark.sql.ansi.enabled",
    "spark.sql.files.maxPartitionBytes",
    "spark.sql.legacy.timeParserPolicy",
    "spark.sql.session.timeZone",
    "spark.sql.shuffle.partitions",
}
# pyspark's own client reads these, and Databricks' client copes without them.
_CLIENT_SETTINGS = (
    "spark.python.",
    "spark.sql.execution.",
    "spark.sql.session.",
    "spark.sql.timestampType",
    "spark.connect.",
    "spark.sql.pyspark.",
)
# The reader's option as protobuf writes a map's key, so that the same word within a message does not count.
_TIME_TRAVEL = b"\n\x0bversionAsOf"


def refusal(method, request):
    """The name of the error for a call, or None.

    A table called `filtered` has a row filter, `masked` has a mask, and `locked` is somebody else's.
    """
    if b"`locked`" in request:
        return "INSUFFICIENT_PERMISSIONS"
    if method == "AnalyzePlan" and proto.AnalyzePlanRequest.FromString(request).HasField("persist"):
        return "NOT_SUPPORTED_WITH_SERVERLESS"
    if method == "Config":
        asked = proto.ConfigRequest.FromString(request).operation
        keys = [*asked.get.keys, *asked.get_option.keys]
        keys += [pair.key for pair in (*asked.get_with_default.pairs, *asked.set.pairs)]
        if any(key not in _OPEN_SETTINGS and not key.startswith(_CLIENT_SETTINGS) for key in keys):
            return "CONFIG_NOT_AVAILABLE"
    if b"DESCRIBE HISTORY `filtered`" in request:
        return "ROW_LEVEL_SECURITY_FEATURE_NOT_SUPPORTED"
    if b"`masked`" in request and _TIME_TRAVEL in request:
        return "COLUMN_MASKS_FEATURE_NOT_SUPPORTED"
    return None


class _Handler(grpc.GenericRpcHandler):
    def __init__(self, port):
        self.server = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
        self.refused = Counter()

    def service(self, details):
        def forward(request, context):
            if error := refusal(details.method.rpartition("/")[2], request):
                self.refused[error] += 1
                context.abort(grpc.StatusCode.INTERNAL, f"[{error}] This compute does not offer that.")
            try:
                yield from self.server.unary_stream(details.method)(request)
            except grpc.RpcError as error:
                context.set_trailing_metadata(error.trailing_metadata())
                context.abort(error.code(), error.details())

        return grpc.unary_stream_rpc_method_handler(forward)


@contextmanager
def refusing_gateway(port):
    """Yields its own port, and a count of each refusal."""
    handler = _Handler(port)
    gateway = grpc.server(ThreadPoolExecutor(8), [handler])
    own_port = gateway.add_insecure_port("127.0.0.1:0")
    gateway.start()
    try:
        yield own_port, handler.refused
    finally:
        gateway.stop(0)
