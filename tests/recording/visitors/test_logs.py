"""What the render log says of a request that went through a real framework and its usual middleware."""

import json
import os
import subprocess
import sys

import msgspec
import pytest

from tests.recording.visitors import ways
from unstale.recording.log import ALL, RenderLog

FRAMEWORKS = ["django", "django-asgi", "flask", "fastapi"]
BROWSER = {
    "user-agent": "Mozilla/5.0",
    "accept": "text/html",
    "accept-language": "fr",
    "referer": "https://search.test/",
    "cookie": "theme=dark",
    "x-forwarded-for": "10.1.2.3",
    "traceparent": f"00-{'a' * 32}-{'b' * 16}-01",
    "sentry-trace": f"{'a' * 32}-{'b' * 16}-1",
}
# Middleware does look these up. They are the same for all visitors, or the cache handles them itself.
HARMLESS = {"host", "accept-encoding", "origin"}
HARMLESS |= {f"x-forwarded-{part}" for part in ("host", "proto", "port", "prefix")}


@pytest.fixture(scope="module", params=["alone", "sentry"])
def render(request, pytestconfig):
    environment = {"DATABASE_URL": "", "WITH_SENTRY": "yes" * (request.param == "sentry")}
    with subprocess.Popen(
        [sys.executable, "-m", "tests.recording.visitors.logs"],
        cwd=pytestconfig.rootpath,
        env=os.environ | environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def ask(framework, target):
            print(json.dumps([framework, target, BROWSER]), file=process.stdin, flush=True)
            page, log = msgspec.json.decode(process.stdout.readline(), type=tuple[str, RenderLog])
            assert not log.refusals, target
            log.headers -= HARMLESS
            return page, log

        yield ask


@pytest.mark.parametrize("framework", [*FRAMEWORKS, "starlette"])
@pytest.mark.parametrize("query", ["", "?utm_source=news"])
def test_a_stock_page_reads_only_the_session_s_cookies(render, framework, query):
    page, log = render(framework, f"/plain{query}")
    assert "/plain" in page
    assert (log.headers, log.parameters, log.address) == (set(), set(), False)
    assert log.cookies <= {"session", "sessionid", "messages"}


@pytest.mark.parametrize("framework", FRAMEWORKS)
class TestInEachFramework:
    def test_a_parameter_that_is_looked_up_is_named_whether_or_not_it_is_there(self, render, framework):
        for path in ["/source", *(f"/parameters/{way}" for way in ways.ONE_PARAMETER)]:
            page, log = render(framework, f"{path}?utm%5Fsource=news&page=2")
            assert "news" in page, path
            assert log.parameters == render(framework, path)[1].parameters == {"utm_source"}, path

    def test_any_use_of_the_whole_query_is_seen_even_if_it_is_empty(self, render, framework):
        paths = ["/url", "/full-path", "/raw-query", "/next-page", "/json-query"]
        for path in paths + [f"/parameters/{way}" for way in ways.ALL_PARAMETERS]:
            page, log = render(framework, f"{path}?utm_source=news")
            assert "news" in page, path
            assert ALL in log.parameters & render(framework, path)[1].parameters, path
            assert log.headers == set(), path

    def test_a_redirect_that_adds_a_slash_uses_the_whole_query(self, render, framework):
        assert "/folder/?utm_source=news" in render(framework, "/deep/in/folder?utm_source=news")[0]
        assert render(framework, "/deep/in/folder")[1].parameters == {ALL}
        assert render(framework, "/deep/in/folder/")[1].parameters == set()

    def test_a_link_that_leaves_the_query_out_does_not_read_it(self, render, framework):
        page, log = render(framework, "/canonical?utm_source=news")
        assert "http://site.test/canonical" in page
        assert ("news" in page, log.parameters) == (False, set())

    def test_a_header_that_is_looked_up_is_named(self, render, framework):
        for path in ["/language", *(f"/headers/{way}" for way in ways.ONE_HEADER)]:
            assert render(framework, path)[1].headers == {"accept-language"}, path
        assert render(framework, "/content-type")[1].headers == {"content-type"}
        assert render(framework, "/choosing/edition")[1].headers == {"x-edition"}

    def test_a_copy_of_the_headers_names_none_of_them_and_does_not_read_the_address(self, render, framework):
        for way in ways.ALL_HEADERS:
            page, log = render(framework, f"/headers/{way}")
            assert ("fr" in page, log.headers, log.address) == (True, {ALL}, False), way
            assert ALL in log.cookies, way

    def test_cookies_are_named_or_read_whole(self, render, framework):
        for way in ways.ONE_COOKIE:
            assert render(framework, f"/cookies/{way}")[1].cookies & {"theme", ALL} == {"theme"}, way
        for way in ways.ALL_COOKIES:
            assert ALL in render(framework, f"/cookies/{way}")[1].cookies, way

    def test_the_address_counts_everywhere_but_inside_the_logger(self, render, framework):
        for path in ["/address", "/json-address", *(f"/deciding/{way}" for way in ways.DECIDING)]:
            assert render(framework, path)[1].address, path
        _, log = render(framework, "/logging/filter")
        assert (log.headers, log.address) == (set(), False)


def test_a_template_s_lookup_is_not_taken_for_part_of_its_earlier_scan(render):
    assert render("flask", "/scan-then-address")[1].address
