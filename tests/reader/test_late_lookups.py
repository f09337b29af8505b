"""A stream from the key looks up something new, when its visitor has been sent its start already."""

from http.client import IncompleteRead
from threading import Event

import pytest

from tests.reader.rig import BROWSER, opened, page
from tests.reader.visits import outdate, visit, warm

# What the render looks up, how the visitor asks, and what they should find at the end of the page.
LOOKUPS = {
    "header": (lambda asked: asked.header("cf-ipcountry"), "/posts/a", {"cf_ipcountry": "FR"}, "FR"),
    "cookie": (lambda asked: asked.cookie("session"), "/posts/a", {"cookie": "session=ann"}, "ann"),
    "parameter": (lambda asked: asked.parameter("gclid"), "/posts/a?gclid=7", {}, "7"),
    "address": (lambda asked: asked.client, "/posts/a", {}, "127.0.0.1"),
}


@pytest.fixture(params=["asgi", "wsgi"])
def rig(request, make_rig):
    """Only a middleware has the log as it grows."""
    rig = make_rig(request.param)
    rig.site.reads_all_headers = False
    outdate(rig)
    return rig


def stream(asked, look_up, start=b"start\n", gate=None):
    yield start
    assert gate is None or gate.wait(60)
    yield f"for {look_up(asked)}\n".encode()
    yield b"end\n"


@pytest.mark.parametrize("lookup", LOOKUPS)
def test_the_visitor_gets_the_start_at_once_and_then_the_rest_of_their_own_page(rig, lookup):
    look_up, target, headers, value = LOOKUPS[lookup]
    gate = Event()
    rig.site.respond = lambda asked: page(stream(asked, look_up, gate=gate))
    with opened(rig.port, target, **BROWSER | headers) as response:
        assert response.readline() == b"start\n"
        gate.set()
        assert response.read() == f"for {value}\nend\n".encode()
    rig.settle()
    assert len(rig.site.seen) == 2
    assert (visit(rig, target, **headers).text, len(rig.site.seen)) == (f"start\nfor {value}\nend\n", 3)


@pytest.mark.parametrize("lookup", LOOKUPS)
def test_behind_an_agent_the_visitor_gets_their_own_page_too(agent_rig, lookup):
    look_up, target, headers, value = LOOKUPS[lookup]
    agent_rig.site.reads_all_headers = False
    outdate(agent_rig)
    agent_rig.site.respond = lambda asked: page(stream(asked, look_up))
    assert visit(agent_rig, target, **headers).text == f"start\nfor {value}\nend\n"
    assert len(agent_rig.site.seen) == 2


def test_the_interrupted_render_is_stored_for_those_whom_it_suits(rig):
    rig.site.respond = lambda asked: page(stream(asked, LOOKUPS["header"][0]))
    visit(rig, cf_ipcountry="FR")
    response = visit(rig)
    assert (response.text, response.cache) == ("start\nfor None\nend\n", "hit")


def test_a_late_lookup_of_what_the_visitor_lacks_costs_nothing(rig):
    rig.site.respond = lambda asked: page(stream(asked, LOOKUPS["cookie"][0]))
    assert (visit(rig, cookie="basket=1").text, len(rig.site.seen)) == ("start\nfor None\nend\n", 1)


@pytest.mark.parametrize(
    ("status", "start"),
    [(200, b"other\n"), (403, b"start\n"), (200, None)],
    ids=["another start", "another status", "too short"],
)
def test_a_page_that_starts_differently_breaks_off_and_is_not_spliced(rig, status, start):
    def respond(asked):
        if len(rig.site.seen) == 1:
            return page(stream(asked, LOOKUPS["header"][0]))
        return page(stream(asked, LOOKUPS["header"][0], start) if start else iter([b"st"]), status)

    rig.site.respond = respond
    with pytest.raises(IncompleteRead) as broken:
        visit(rig, cf_ipcountry="FR")
    assert broken.value.partial == b"start\n"
    rig.settle()
    rig.site.respond = lambda asked: page(stream(asked, LOOKUPS["header"][0]))
    assert warm(rig, cf_ipcountry="FR") == {"start\nfor FR\nend\n"}
