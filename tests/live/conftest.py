from uuid import uuid4

import pytest

from tests.live.server import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("redis")) as running:
        yield running


@pytest.fixture(params=["memory", "redis"])
def place(request):
    """The arguments of `rates.live` for each store."""
    if request.param == "memory":
        return {}
    return {"url": request.getfixturevalue("server").url, "name": uuid4().hex}
