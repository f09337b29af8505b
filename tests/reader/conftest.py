import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.reader.agent import Agent
from tests.reader.rig import AsgiServer, Rig, WsgiServer
from tests.waiting import eventually
from unstale.reader import leases, life, render, response, serve, tally
from unstale.store import pages


@pytest.fixture(scope="module")
def servers():
    with AsgiServer() as asgi, WsgiServer() as wsgi, AsgiServer() as origin:
        yield {"asgi": asgi, "wsgi": wsgi, "origin": origin}


@pytest.fixture
def make_rig(servers, redis_url, caplog, monkeypatch):
    # Tests count Redis's commands and keys, so a reader reports its counts only when it is told to.
    monkeypatch.setattr(tally.Tally, "_report_soon", lambda _: None)
    with ExitStack() as cleanup:
        yield lambda kind, redis_url=redis_url: Rig(kind, servers, redis_url, cleanup)
        # A reader that is still at work would write to the next test's Redis.
        eventually(lambda: not (servers["asgi"].busy or servers["wsgi"].busy))
    # A task that fails unseen shows nowhere else.
    assert [
        record.message for record in caplog.get_records("call") if "never retrieved" in record.message
    ] == []


@pytest.fixture(params=["asgi", "wsgi", "proxy"])
def rig(request, make_rig):
    return make_rig(request.param)


@pytest.fixture
def agent_rig(make_rig, monkeypatch):
    """The proxy, before a site that has an agent."""
    monkeypatch.setenv("UNSTALE_AGENT_SECRET", "s" * 32)
    monkeypatch.setattr("unstale.proxy.agent.GREET_SECONDS", 60)  # a slow greeting is no missing agent
    rig = make_rig("proxy")
    rig.agent = rig.site.asgi = rig.origin.app = Agent(rig.site.asgi)
    return rig


@pytest.fixture(params=["asgi", "wsgi", "agent"])
def watched(request, make_rig):
    """Each reader with a render log, which holds only what `respond` reads."""
    rig = request.getfixturevalue("agent_rig") if request.param == "agent" else make_rig(request.param)
    rig.site.reads_all_headers = False
    return rig


@pytest.fixture
def bare(make_rig):
    """The proxy with no agent, and so with no render log."""
    return make_rig("proxy")


@pytest.fixture
def lasting_locks(monkeypatch):
    """A lock is held until its render ends, however long a busy machine makes that."""
    monkeypatch.setattr(pages, "LOCK_SECONDS", 600)
    monkeypatch.setattr(leases.LeaseKeeper, "keep", lambda *_: None)


class Clock:
    """The readers' own, by which lives end. It moves only when it is told to."""

    monotonic = staticmethod(time.monotonic)

    def __init__(self):
        self._began, self.ahead = int(time.time()), 0

    def time(self):
        return float(self._began + self.ahead)

    def skip(self, seconds):
        self.ahead += seconds


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in (render, response, serve):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(life, "SYNC_SECONDS", 30)  # a loaded machine is no missing worker
    return clock


@pytest.fixture
def notices(rig, clock):
    return rig.listen()


@pytest.fixture
def pool():
    with ThreadPoolExecutor(100) as pool:
        yield pool
