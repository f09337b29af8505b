"""The log holds whatever the site's code looked up in the request, and nothing that its framework did."""

import gzip
import json
import re

import pytest

from tests.agent.running import (
    EXPRESS,
    NEXT,
    PACKAGE,
    ROWS,
    build,
    build_edge,
    install,
    looked_up,
    node,
    recorded,
)
from tests.agent.test_next import SCHEMA
from tests.reader.rig import fetch
from unstale.demo.servers import free_port
from unstale.recording.log import ADDRESS_HEADER

ALL_HEADERS = {"header:*", "cookie:*"}
UNWATCHED = ALL_HEADERS | {"address"}  # the site has them all where no lookup can be seen
WHOLE_QUERY = {"parameter:*"}
PREVIEW = {"cookie:__prerender_bypass", "cookie:__next_preview_data"}  # Next.js reads these for every page
NEXTS_OWN = PREVIEW | {"header:authorization"}  # and its `fetch` reads this, of headers that it is given

IN_EXPRESS = {
    "nothing": set(),
    "cookie": {"cookie:session"},
    "jar": {"cookie:*", "cookie:a"},
    "cookie-header": {"cookie:*"},
    "language": {"header:accept-language"},
    "country": {"header:cf-ipcountry"},
    "tracing": {"header:x-request-id"},
    "address": {"address"},
    "viewer": {"address"},
    "copy": UNWATCHED,
    "raw": UNWATCHED,
    "distinct": UNWATCHED,
    "around-copy": UNWATCHED | {"header:x-request-id", "header:dnt"},
    "address-and-via": ALL_HEADERS | {"address"},
    "fetch-api": ALL_HEADERS | {"header:accept"},
    "fetch-api-address": ALL_HEADERS | {"address"},
    "fetch-api-loop": UNWATCHED,
    "parameter": {"parameter:utm_source"},
    "path": set(),
    **dict.fromkeys(("query", "url", "original-url", "parsed"), WHOLE_QUERY),
}
IN_HANDLERS = {
    "path": set(),
    "referer": {"header:referer"},
    "address": {"address"},
    "cookie": {"cookie:session"},
    "jar": {"cookie:*"},
    "functions": {"header:dnt", "cookie:session"},
    "parameter": {"parameter:gclid"},
    **dict.fromkeys(("query", "search", "url", "url-clone", "clone-url"), WHOLE_QUERY),
    "clone-address": {"address"},
    "copy-referer": {"header:referer"},
    "loop": UNWATCHED,
    "sent": UNWATCHED | WHOLE_QUERY,
}
IN_MIDDLEWARE = IN_HANDLERS | {"passed-on": set(), "loop-and-passed-on": UNWATCHED}


@pytest.fixture
def blog(db, database_url):
    """The port of the Next.js site, with no proxy."""
    build()
    db.execute(SCHEMA)
    with node(NEXT, port := free_port(), DATABASE_URL=database_url, DRIVER="pg"):
        yield port


def check(port, prefix, expected, **headers):
    found = {look: looked_up(port, prefix + look, **headers) - NEXTS_OWN for look in expected}
    wrong = {look: words for look, words in found.items() if words != expected[look]}
    assert wrong == {}


@pytest.mark.parametrize("package", ["express4", "express"])
def test_express_shows_lookups_by_name(db, database_url, package):
    install()
    db.execute(ROWS)
    with node(EXPRESS, port := free_port(), DATABASE_URL=database_url, EXPRESS=package):
        check(port, "/look/", IN_EXPRESS)
        check(port, "/", {"mounted/page?gclid=1": set(), "look/parameter?gclid=1": {"parameter:utm_source"}})
        assert recorded(port, "/look/query?a=1")[0].text == fetch(port, "/look/query?a=1").text
        assert "*" in recorded(port, "/look/owned")[1]["cookies"]  # with none to find
    with node(EXPRESS, port, DATABASE_URL=database_url, EXPRESS=package, OWN_PARSER="1"):
        check(port, "/look/", {"own-parser": WHOLE_QUERY})


def test_a_plain_server_that_reads_the_url_has_read_the_whole_query():
    site = """
    const answer = (request) => (request.headers.dnt ? request.url : `${"originalUrl" in request}`);
    const { createServer } = require("node:http");
    createServer((got, out) => out.end(answer(got))).listen(process.env.PORT, "127.0.0.1");
    """
    with node(["--eval", site], port := free_port()):
        assert (looked_up(port, "/"), recorded(port, "/")[0].text) == ({"header:dnt"}, "false")
        assert looked_up(port, "/", dnt="1") == {"header:dnt"} | WHOLE_QUERY


def test_a_lookup_is_reported_ahead_of_the_part_that_shows_it(express):
    response, _ = recorded(express, "/late/parameter?utm_source=mail", cookie="last=end")
    said = json.loads(response.headers["unstale-agent"])["lookups"]
    assert said == {"headers": [], "cookies": [], "parameters": [], "address": False}
    first, one, second, two, third = re.split(rb"\0\w{32}\+(.*)\n", response.with_reports)
    assert (first, second, third) == (b"head1", b" mail", b" end")
    assert json.loads(one) == said | {"parameters": ["utm_source"]}
    assert json.loads(two) == said | {"parameters": ["utm_source"], "cookies": ["last"]}

    response, _ = recorded(express, "/late/parameter?utm_source=mail", accept_encoding="gzip")
    assert gzip.decompress(response.content) == b"head1 mail undefined"


def test_a_proxy_that_asks_for_no_reports_gets_none_and_no_star(express):
    """Such a proxy may pass on a visitor's header of that name, but no visitor knows the nonce."""
    response, log = recorded(express, "/late/copy", unstale_reports="1")
    assert b"\0" not in response.with_reports
    assert "lookups" not in response.headers["unstale-agent"]
    assert (log["headers"], log["cookies"], log["parameters"]) == (None, None, [])


def test_the_agent_and_the_proxy_know_the_same_address_headers():
    assert f"/^(?:{ADDRESS_HEADER.pattern})$/" in (PACKAGE / "lib/lookups.js").read_text()


def test_the_pages_of_next_show_lookups_by_name(blog):
    plain = ["posts/post-1", "posts/post-1?gclid=1", "look/nothing", "older/nothing", "older/path"]
    whole = ["look/query", "look/whole-hook", "client", "initial"]
    whole += [f"older/{look}" for look in ("resolved-url", "url", "router", "as-path")]
    expected = {
        **{page: set() for page in plain},
        **dict.fromkeys(whole, WHOLE_QUERY),
        "look/parameter": {"parameter:utm_source"},
        "older/parameter": {"parameter:utm_source"},
        "look/hook": {"parameter:gclid"},
        "older/hook": {"parameter:gclid"},
        "look/metadata": {"parameter:utm_campaign"},
        "look/viewer": {"address"},
        "look/copy-address": ALL_HEADERS | {"address"},
        "look/copy": ALL_HEADERS,
        "look/plain-copy": UNWATCHED,
        "greeting?header=Accept-Language": {"parameter:header", "header:accept-language"},
        "greeting?header=cookie": {"parameter:header", "cookie:*"},
        "old/post-1?header=referer": {"parameter:header", "cookie:session", "header:referer"},
        "api/address": ALL_HEADERS | WHOLE_QUERY | {"address"},
    }
    check(blog, "/", expected)
    for handed_to_the_browser in ("/look/handed", "/older/query"):
        assert looked_up(blog, handed_to_the_browser) >= WHOLE_QUERY
    check(blog, "/look/", {"nothing?_rsc": set(), "parameter?_rsc": {"parameter:utm_source"}}, rsc="1")


def test_the_rules_of_next_show_lookups_by_name(blog):
    expected = {
        "moved": {"cookie:member", "parameter:gclid"},
        "authors/2": {"parameter:utm_term"},
        "guarded/moved": {"header:dnt"},  # after middleware has run
    }
    check(blog, "/", expected)


def test_middleware_and_route_handlers_show_lookups_by_name(blog):
    check(blog, "/guarded/", IN_MIDDLEWARE)
    check(blog, "/guarded/", {"referer": {"header:referer"}}, referer="http://spam.test/")
    check(blog, "/handled/", IN_HANDLERS)


def test_middleware_in_the_edge_runtime_shows_lookups_by_name():
    build_edge()
    with node((*NEXT, "edge"), port := free_port()):
        check(port, "/guarded/", IN_MIDDLEWARE)
