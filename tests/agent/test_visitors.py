"""Each visitor gets what a Node site would have given them, and a hit where that is the same for all."""

import psycopg
import pytest

from tests.agent.running import EXPRESS, NEXT, RECORDED, ROWS, agent_without, build, chromium
from tests.agent.test_next import SCHEMA
from tests.reader.rig import BROWSER, IPHONE, fetch, opened
from tests.waiting import eventually

# Its headers differ from BROWSER's in all that a page seldom reads.
OTHER = {"user_agent": IPHONE, "accept_language": "fr", "referer": "http://elsewhere.test/", "cookie": "a=1"}


@pytest.fixture
def blog(behind_proxy):
    build()
    routes = f'trusted_proxies = ["127.0.0.1"]\n{RECORDED}'  # so that a test can name the visitor's address
    return behind_proxy(SCHEMA, routes).start(NEXT, DRIVER="pg")


@pytest.mark.parametrize("package", ["express4", "express"])
def test_a_click_id_reaches_the_express_pages_that_read_it(behind_proxy, package):
    site = behind_proxy(ROWS, RECORDED).start(EXPRESS, EXPRESS=package)
    site.warm("/look/nothing", "/look/parameter", "/look/url", **BROWSER)
    assert site.get("/look/nothing?utm_source=mail&gclid=1", **OTHER).cache == "hit"
    for page in ("/look/parameter", "/look/url"):
        own = site.get(f"{page}?utm_source=mail")
        assert (own.cache, "mail" in own.text) == ("query", True)
        assert "mail" not in site.warm(page).text


def test_a_click_id_reaches_the_next_pages_that_read_it(blog):
    for page in ("/posts/post-1", "/older/nothing", "/guarded/path", "/handled/path"):
        blog.warm(page, **BROWSER)
        assert blog.get(f"{page}?utm_source=mail&gclid=1", **OTHER).cache == "hit", page
    readers = ["look/parameter", "look/hook", "older/parameter", "older/resolved-url", "handled/parameter"]
    for page in readers:
        blog.warm(f"/{page}")
        own = blog.get(f"/{page}?utm_source=from-mail&gclid=from-mail")
        assert (own.cache, "from-mail" in own.text) == ("query", True), page
    blog.warm("/guarded/kept-click", "/moved")
    assert "click=7" in blog.get("/guarded/kept-click?gclid=7").headers["set-cookie"]
    assert "Bob" in blog.get("/moved?gclid=7").text


def test_a_page_that_was_rendered_with_no_click_id_keeps_one_in_the_address_bar(blog):
    with chromium(blog.port) as browser:

        def hits(target):
            browser("visitor")
            return browser("tour", target, [])["responses"][0]["cache"] == "unstale; hit"

        for page in ("/posts/post-1", "/guarded/path", "/look/effect", "/older/effect"):
            # A site that has just started takes a few renders to store its first page.
            assert any(hits(page) for _ in range(8)), page
            assert hits(f"{page}?gclid=7"), page
            assert browser("evaluate", "location.search") == "?gclid=7", page
            if page.endswith("effect"):
                eventually(lambda: browser("evaluate", "window.seenClick") == "7")


def test_middleware_refuses_whom_it_would_have_refused(blog):
    blog.warm("/guarded/referer")
    assert [blog.get("/guarded/referer", referer="http://spam.test/").status for _ in range(3)] == [403] * 3
    assert blog.get("/guarded/referer", user_agent=IPHONE).cache == "hit"

    blog.until("/guarded/address", "address")
    for _ in range(3):
        assert blog.get("/guarded/address", x_forwarded_for="192.0.2.1").status == 200
        assert blog.get("/guarded/address", x_forwarded_for="192.0.2.66").status == 403


def test_a_page_that_reads_a_cdns_header_for_the_address_is_each_visitors_own(blog):
    blog.until("/look/viewer", "address")
    for address in ("192.0.2.1:1", "192.0.2.2:2", "192.0.2.3:3"):
        assert address in blog.get("/look/viewer", cloudfront_viewer_address=address).text
    assert blog.cached("/look/viewer") == []


@pytest.mark.parametrize("reports", [True, False], ids=["reports", "no reports"])
def test_a_stream_that_looks_up_the_country_late_is_each_countrys_own(behind_proxy, tmp_path, reports):
    site = behind_proxy(ROWS, RECORDED)
    if reports:
        site.start(EXPRESS)
    else:
        asked = "REPORTS_HEADER in request.headers && takeHeader(request, REPORTS_HEADER) === nonce"
        site.start(EXPRESS, agent=agent_without(tmp_path, "lib/server.js", asked, "false"))
    for country in ("FR", "DE", "FR"):
        own = fetch(site.origin, "/countries", cf_ipcountry=country).text
        assert f"selected>{country}" in own
        assert [site.get("/countries", cf_ipcountry=country).text for _ in range(3)] == [own] * 3
        assert site.warm("/countries", cf_ipcountry=country).text == own


def test_a_visitor_has_the_start_of_a_stream_while_it_renders_and_the_rest_is_their_own(behind_proxy):
    site = behind_proxy(ROWS, RECORDED).start(EXPRESS)
    site.warm("/look/nothing")
    for target, cookie in (("/late/nothing", "other=1"), ("/late/nothing?again", "last=ann")):
        site.warm(target)
        site.write("update tails set text = text || '!'")
        with psycopg.connect(site.site.database_url) as holder:
            holder.execute("lock tails")
            with opened(site.port, target, "GET", None, cookie=cookie) as response:
                assert response.read(5) == b"head1"
                holder.commit()
                assert response.read() == (b"  ann" if "ann" in cookie else b"  undefined")


def test_a_visitor_cannot_pass_the_header_that_asks_for_reports_to_the_site(behind_proxy):
    site = behind_proxy(ROWS, RECORDED).start(EXPRESS, agent=None)
    assert "unstale-reports" not in site.get("/look/copy", unstale_reports="1").text
