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

pytestmark = pytest.mark.slow

LIBRARY = [
    "-m",
    "slow or not slow",
    "tests/test_cases.py",
    "tests/test_against_oracle.py::test_training_and_serving_follow_the_definitions[kfold, weights, parent]",
    "tests/test_against_oracle.py::test_training_and_serving_follow_the_definitions[permutations]",
    "tests/test_against_oracle.py::test_splitting_busy_levels_into_buckets_changes_nothing[as_of, refresh and lag]",
    "tests/test_folds.py::test_stratified_folds_share_each_label_out_evenly_in_any_row_order",
    "tests/test_long_form.py::test_busy_levels_are_split_and_null_stays_apart_from_empty_text",
    "tests/test_long_form.py::test_the_last_of_many_features_gets_what_it_gets_alone_from_a_few_steps[kfold]",
    "tests/test_long_form.py::test_the_longest_chain_of_steps_fits_javas_default_stack[kfold]",
    "tests/test_plans.py::test_an_input_of_many_steps_gives_the_same_tables",
    "tests/test_plans.py::test_targets_of_very_different_sizes_are_left_out_exactly",
    "tests/test_references.py::test_nested_equals_scikit_learn_fitted_inside_each_outer_fold",
    "tests/test_versions.py::test_forget_removes_a_value_from_every_version_cross_and_span",
    "tests/test_versions.py::test_a_change_drawn_up_from_a_stale_snapshot_is_drawn_up_again",
    "tests/test_versions.py::test_a_table_of_format_1_serves_and_updates",
]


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
