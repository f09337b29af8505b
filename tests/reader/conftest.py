from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.reader.rig import AsgiServer, Rig, WsgiServer


@pytest.fixture(scope="module")
def servers():
    with AsgiServer() as asgi, WsgiServer() as wsgi, AsgiServer() as origin:
        yield {"asgi": asgi, "wsgi": wsgi, "origin": origin}


@pytest.fixture
def make_rig(servers, redis_url, caplog):
    with ExitStack() as cleanup:
        yield lambda kind, redis_url=redis_url: Rig(kind, servers, redis_url, cleanup)
    # A task that fails unseen shows nowhere else.
    assert [
        record.message for record in caplog.get_records("call") if "never retrieved" in record.message
    ] == []


@pytest.fixture(params=["asgi", "wsgi", "proxy"])
def rig(request, make_rig):
    return make_rig(request.param)


@pytest.fixture
def pool():
    with ThreadPoolExecutor(100) as pool:
        yield pool
