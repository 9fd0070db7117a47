import json
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

from tests.test_docs import ROOT, blocks


def test_the_scoring_service_scores_a_payment_and_learns_its_label(server):
    names = {}
    for block in blocks(ROOT / "docs/live.md", "python"):
        exec(block, names)
    names["rates"].live(server.url, name="fraud")

    def post(path, **event):
        connection = HTTPConnection(*service.server_address)
        connection.request("POST", path, json.dumps(event))
        answering = pool.submit(service.handle_request)
        with connection.getresponse() as reply:
            answering.result()
            return reply.status, json.load(reply)

    service = names["make_service"](server.url, lambda encoded: encoded["merchant_te"], port=0)
    with service, ThreadPoolExecutor(1) as pool:
        assert post("/score", id=3, paid_at="2026-03-03", merchant="b")[1]["score"] == 0.5
        assert post("/label", id=3, fraud=1)[1]["relabelled"] == 1
        learnt = (1 + 20 * 2 / 3) / 21
        assert post("/score", id=4, paid_at="2026-03-04", merchant="b")[1]["score"] == pytest.approx(learnt)
        assert post("/score", id=5, paid_at="2026-03-04")[0] == 422
