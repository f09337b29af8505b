from contextlib import ExitStack

import pytest

from tests.edge.servers import TOKEN, Varnish
from tests.reader.conftest import agent_rig, clock, make_rig, notices, rig  # noqa: F401
from tests.reader.rig import AsgiServer, WsgiServer
from unstale.daemon.edge import varnish
from unstale.reader.edge_rules import site_key


@pytest.fixture(scope="package")
def servers():
    """For all of these tests, since each port takes a Varnish of its own."""
    with AsgiServer() as asgi, WsgiServer() as wsgi, AsgiServer() as origin:
        yield {"asgi": asgi, "wsgi": wsgi, "origin": origin}


@pytest.fixture(scope="package")
def varnish_for():
    """Gives an empty Varnish with the map's VCL. Tests share them, since each start compiles C."""
    running = {}

    def varnish_for(config, port):
        vcl = varnish.configuration(config, ("127.0.0.1", port))
        if vcl not in running:
            running[vcl] = stack.enter_context(Varnish(vcl))
        running[vcl].purge(site_key(config))
        return running[vcl]

    with ExitStack() as stack:
        yield varnish_for


@pytest.fixture(autouse=True)
def token(no_outside_settings, monkeypatch):
    monkeypatch.setenv("UNSTALE_EDGE_TOKEN", TOKEN)
