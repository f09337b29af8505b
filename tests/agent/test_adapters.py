"""Under a framework on the Fetch API, a lookup counts by name, and one that cannot be seen counts as all.

The site here imitates each framework. `make versions` runs the same checks on the real ones.
"""

import json

import psycopg
import pytest

from tests.agent.running import RECORDED, ROWS, SECRET, agent_without, install, looked_up, node, recorded
from tests.reader.rig import BROWSER, IPHONE, fetch, opened
from unstale.demo.servers import free_port
from unstale.proxy.agent import ask

SERVER = ("adapters/server.js",)
FRAMEWORKS = ["react-router", "sveltekit", "astro"]
ALL_HEADERS = {"header:*", "cookie:*", "address"}
ALL_COOKIES = {"cookie:*"}

IN_ANY = {
    "nothing": set(),
    "header": {"header:dnt"},
    "copied": {"header:referer"},
    "loop": ALL_HEADERS,
    "address": {"address"},
    "cookie-header": ALL_COOKIES,
}
WITH_A_JAR = {"cookie": {"cookie:session"}, "cookie-and-header": {"cookie:session", "cookie:*"}}
IN_SVELTEKIT = {
    "jar": ALL_COOKIES,
    "inner-nothing": set(),
    "inner-cookie": {"cookie:session"},
    "inner-cookie-header": ALL_COOKIES,
    "inner-loop": ALL_HEADERS,
    "outer": ALL_COOKIES,
}
LOOKS = {
    "react-router": IN_ANY,
    "astro": IN_ANY | WITH_A_JAR,
    "sveltekit": IN_ANY | WITH_A_JAR | IN_SVELTEKIT,
}
# Each has the query as text, and so may read any parameter.
ALWAYS = {"parameter:*"}


def check_lookups(port, framework, *, but_for=frozenset()):
    """`but_for` is what the framework may look up by itself."""
    for cookie in ("a=1", ""):  # a render from the key has none
        for at, expected in LOOKS[framework].items():
            found = looked_up(port, f"/look/{at}", cookie=cookie, host="127.0.0.1")
            assert found - but_for == (expected | ALWAYS) - but_for, at
    assert recorded(port, "/look/nothing")[1]["doubts"] == {}


def check_cookies(site, framework):
    site.warm("/look/nothing", **BROWSER)
    assert site.get("/look/nothing", **BROWSER | {"cookie": "unlisted=1; session=ann"}).cache == "hit"
    page = "/look/cookie-header" if framework == "react-router" else "/look/cookie"
    site.warm(page, **BROWSER)
    own = site.get(page, **BROWSER | {"cookie": "session=ann", "accept_encoding": "gzip"})
    assert (own.cache, "ann" in own.text) == ("cookie", True)
    other = site.get(page, **BROWSER | {"cookie": "unlisted=1"})
    assert other.cache == ("cookie" if framework == "react-router" else "hit")


def check_stream(site):
    """The page's second part waits for a table that we have locked."""
    # React Router streams nothing to a crawler, and takes the tests' short User-Agent for one.
    whole_name = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"
    visitor = BROWSER | {"cookie": "unlisted=1", "user_agent": whole_name}
    site.warm("/stream", **visitor)
    site.write("update heads set text = 'first part' where id = 1")
    with psycopg.connect(site.site.database_url) as connection:
        connection.execute("lock tails")
        with opened(site.port, "/stream", **visitor) as response:
            assert response.headers["cache-status"] == "unstale; fwd=miss"
            start = b""
            while b"first part" not in start:
                part = response.read1()
                assert part
                start += part
            connection.rollback()
            rest = response.read()
    assert b"tail1" in rest
    assert b"$RX(" not in start + rest  # React sends that once it has given up waiting for a part


def check_sveltekit_data(site):
    data = "/look/cookie/__data.json"
    assert site.warm(data, cookie="unlisted=1", user_agent=IPHONE).headers["cache-control"] == "no-cache"
    own = site.get(data, cookie="session=ann")
    assert ("ann" in own.text, own.headers["cache-control"]) == (True, "private, no-store")
    site.write("update heads set text = 'edited' where id = 1")
    assert "edited" in site.get(data).text
    site.until("/look/private/__data.json", "cache-control")
    site.until("/look/failing/__data.json", "status")


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_visitors_get_hits_and_streams_unless_the_page_reads_their_cookie(behind_proxy, framework):
    site = behind_proxy(ROWS, f"background_renders = 0\n{RECORDED}").start(SERVER, FRAMEWORK=framework)
    check_lookups(site.origin, framework)
    check_cookies(site, framework)
    check_stream(site)
    if framework == "sveltekit":
        check_sveltekit_data(site)


def test_astros_cookies_count_as_all_until_their_class_is_known(db, database_url):
    install()
    db.execute(ROWS)
    with node(SERVER, port := free_port(), DATABASE_URL=database_url, FRAMEWORK="astro"):
        assert looked_up(port, "/look/cookie") == ALL_COOKIES | ALWAYS


def test_a_copy_counts_as_all_unless_an_adapter_that_fits_has_made_it(db, database_url, tmp_path, capfd):
    install()
    db.execute(ROWS)
    for habit in ("unknown", "own-via"):
        with node(SERVER, port := free_port(), DATABASE_URL=database_url, FRAMEWORK=habit):
            assert looked_up(port, "/look/nothing") >= ALL_HEADERS, habit
    agent = agent_without(tmp_path, "lib/integrations/sveltekit.js", 'oldest: "2.', 'oldest: "2.99')
    with node(SERVER, port, agent=agent, DATABASE_URL=database_url, FRAMEWORK="sveltekit"):
        for _ in range(2):
            assert looked_up(port, "/look/nothing") >= ALL_HEADERS
        assert recorded(port, "/look/nothing")[1]["refusals"] == {}
    assert capfd.readouterr().err.count("@sveltejs/kit 2.40.0; the agent fits 2.99") == 1


def test_doctor_is_shown_the_sites_lookup_and_not_the_adapters_copy(db, database_url):
    install()
    db.execute(ROWS)
    with node(SERVER, port := free_port(), DATABASE_URL=database_url, FRAMEWORK="react-router"):
        nonce, asking = ask(SECRET, "/look/cookie-header")
        response = fetch(
            port, "/look/cookie-header", unstale_agent=asking, unstale_clues=nonce, via="1.1 unstale"
        )
    clues = json.loads(response.content.rpartition(nonce.encode())[2])["clues"]
    assert [where.split(":")[0] for kind, _, where in clues if kind == "cookie"] == ["adapters/looks.js"]
