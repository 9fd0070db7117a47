import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from pyspark.sql.connect.proto import AnalyzePlanRequest

from tests.deployments.processes import OUTFOLD, connect_server, delta, run, write_job
from tests.deployments.selection import LIBRARY

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    with connect_server(tmp_path_factory.mktemp("connect")) as port:
        yield port


class NoCaching(grpc.GenericRpcHandler):
    """Passes every call on to the real server, except that it refuses to cache, as serverless compute does."""

    def __init__(self, port):
        self.server, self.refused = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]), 0

    def service(self, details):
        def forward(request, context):
            if details.method.endswith("/AnalyzePlan") and AnalyzePlanRequest.FromString(request).HasField("persist"):
                self.refused += 1
                context.abort(grpc.StatusCode.INTERNAL, "PERSIST TABLE is not supported on serverless compute")
            try:
                yield from self.server.unary_stream(details.method)(request)
            except grpc.RpcError as error:
                context.set_trailing_metadata(error.trailing_metadata())
                context.abort(error.code(), error.details())

        return grpc.unary_stream_rpc_method_handler(forward)


def test_the_librarys_tests_pass_through_connect(port):
    assert re.search(
        r"\d+ passed", run(sys.executable, "-m", "pytest", "-q", *LIBRARY, SPARK_REMOTE=f"sc://127.0.0.1:{port}")
    )


def test_a_server_that_does_not_answer_is_named_without_its_token():
    impatient = "from outfold.jobs import session; session._CONNECT_SECONDS = 1; session.get()"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        remote = {"SPARK_REMOTE": f"sc://{address}/;token=secret"}
        ended = subprocess.run(
            [sys.executable, "-c", impatient], env=os.environ | remote, capture_output=True, text=True
        )
    assert f"OutfoldError: no Spark Connect server answered at {address}" in ended.stderr
    assert "secret" not in ended.stderr


def test_fit_writes_the_same_tables_where_caching_is_refused(port, tmp_path):
    write_job(tmp_path, smoothing="auto").to_csv(tmp_path / "rows.csv", index=False)
    gate = grpc.server(ThreadPoolExecutor(8), [handler := NoCaching(port)])
    gated = gate.add_insecure_port("127.0.0.1:0")
    gate.start()
    try:
        for name, its_port in {"cached": port, "uncached": gated}.items():
            flags = ["--input", "rows.csv", "--train", name, "--version", "one"]
            run(OUTFOLD, "fit", "job.yml", *flags, cwd=tmp_path, SPARK_REMOTE=f"sc://127.0.0.1:{its_port}")
    finally:
        gate.stop(0)
    cached, uncached = (delta(tmp_path / name).sort_values("id", ignore_index=True) for name in ("cached", "uncached"))
    assert handler.refused
    assert len(cached) == 200
    assert cached.equals(uncached)
