"""What every reader stores, under which key, and how it serves it."""

from email.utils import formatdate
from functools import cache
from threading import Event
from urllib.parse import quote

import pytest
from prometheus_client import REGISTRY

from tests.reader.rig import HOST, opened, page
from tests.waiting import eventually
from unstale.store import scripts

LONG = "words " * 500


def test_a_page_is_rendered_once_until_its_row_changes(rig):
    assert rig.get("/posts/a").headers["cache-status"] == "unstale; fwd=miss; detail=new-url"
    first, second = rig.get("/posts/a"), rig.get("/posts/a")
    assert first.headers["cache-status"] == "unstale; fwd=miss; stored"
    assert second.headers["cache-status"] == "unstale; hit"
    assert (first.text, second.text, len(rig.site.seen)) == ("/posts/a v1", "/posts/a v1", 2)
    assert rig.change("a") == [f"{HOST}/posts/a"]
    response = rig.get("/posts/a")
    assert (response.text, response.cache) == ("/posts/a v2", "miss")


def test_an_odd_slug_refreshes_and_takes_no_other_page_with_it(rig):
    slugs = ["a b", "สวัสดี", "שלום", "100%", "a%20b", "*", "a*", "{0}", "{", "a?b", "a#b", "a+b", "[a-z]", "a"]
    targets = {slug: f"/posts/{quote(slug, safe='*')}" for slug in slugs}
    for target in targets.values():
        rig.warm(target)
    for slug, target in targets.items():
        assert rig.change(slug) == [HOST + target]
        assert rig.get(target).text == f"/posts/{slug} v{rig.site.version}"


def test_a_query_parameter_makes_the_tag_that_the_site_sees(rig):
    for target in ("/search", "/search?slug=a+b", "/search?slug=a%2Bb", "/search?%73lug=c&x=1"):
        rig.warm(target)
    assert [seen.query for seen in rig.site.seen[1::2]] == ["", "slug=a%20b", "slug=a%2Bb", "slug=c&x=1"]
    assert [len(rig.change(slug)) for slug in ("all", "a b", "a+b", "c")] == [1, 1, 1, 1]


def test_an_ambiguous_url_goes_to_the_site_as_it_was_spelled(rig):
    assert [rig.get("/search?slug=a&slug=b").cache for _ in range(3)] == ["ambiguous-url"] * 3
    assert (rig.stored(), rig.site.seen[-1].query) == ([], "slug=a&slug=b")


def test_click_ids_and_analytics_cookies_neither_split_a_page_nor_reach_it(rig):
    rig.restart('ignore_query = ["utm_*", "gclid", "fbclid"]', publish=True)
    rig.introduce("/posts/a?x=1")
    rig.get("/posts/a?utm_source=mail&x=1&gclid=abc", cookie="_ga=1; _hjSession=2")
    assert (rig.site.seen[0].query, rig.site.seen[0].headers.get("cookie")) == ("x=1", None)
    assert rig.get("/posts/a?x=1&fbclid=9", cookie="_ga=2").cache == "hit"
    assert rig.get("/posts/a?x=2").cache == "new-url"


def test_a_redirect_keeps_the_visitors_click_ids(rig):
    rig.site.respond = lambda seen: page("", 301, location=f"/posts/b?{seen.query}")
    for _ in ("new", "missed", "stored"):
        assert rig.get("/posts/a?utm_source=x").headers["location"] == "/posts/b?utm_source=x"
    assert rig.warm("/posts/a").headers["location"] == "/posts/b?"


def test_a_site_that_learns_of_https_in_its_own_way_is_not_put_in_a_loop(rig):
    upgrade = page("", 301, location=f"https://{HOST}/posts/a")
    rig.site.respond = lambda seen: page() if "x-secure" in seen.headers else upgrade
    assert [rig.get("/posts/a").cache for _ in range(3)] == ["redirect"] * 3
    assert rig.get("/posts/a", x_secure="1").status == 200


def test_every_encoding_and_language_changes_together(rig):
    def respond(seen):
        return page(
            f"{seen.headers.get('accept-language')} v{rig.site.version} {LONG}", vary="Accept-Language"
        )

    def all_variants():
        return [
            rig.get("/posts/a", accept_language=language, accept_encoding=encoding)
            for language in ("en", "he")
            for encoding in ("identity", "gzip")
        ]

    rig.site.respond = respond
    assert [response.text[:5] for response in all_variants()] == ["en v1", "en v1", "he v1", "he v1"]
    assert len(rig.site.seen) == 4  # for each language, a visitor's own request and a render
    assert [response.cache for response in all_variants()] == ["hit"] * 4
    rig.change("a")
    assert [response.text[:5] for response in all_variants()] == ["en v2", "en v2", "he v2", "he v2"]


def test_a_new_process_learns_what_a_page_varies_on_from_the_page(rig):
    rig.site.respond = lambda seen: page(seen.headers.get("accept-language", "none"), vary="accept-language")
    rig.warm("/posts/a", accept_language="he")
    rig.restart()
    response = rig.get("/posts/a", accept_language="he")
    assert (response.text, response.cache) == ("he", "hit")
    rig.restart()
    assert [rig.get("/posts/a").text, rig.get("/posts/a", accept_language="th").text] == ["none", "th"]


def test_a_route_has_one_copy_for_each_value_that_it_varies_on(rig):
    rig.site.respond = lambda seen: page(f"{seen.headers.get('x-device')} {seen.headers.get('cookie')}")
    assert rig.warm("/themed/a").text == "None None"
    rig.warm("/themed/a", cookie="theme=dark")
    assert rig.get("/themed/a", cookie="_ga=1; theme=dark").text == "None theme=dark"
    response = rig.warm("/themed/a", cookie="theme=light", x_device="phone")
    assert response.text == "phone theme=light"
    assert response.headers["vary"] == "X-Device, X-Api-Key, Cookie"
    assert rig.get("/themed/a", cookie="theme=dark; theme=light").cache == "cookie"
    assert len(rig.change("a")) == 3


def test_a_new_release_never_serves_the_last_ones_pages(rig, monkeypatch):
    for release in ("v1", "v 2/#"):
        monkeypatch.setenv("UNSTALE_RELEASE", release)
        rig.restart()
        rig.site.respond = lambda _, release=release: page(release)
        assert rig.get("/posts/a").text == rig.warm("/posts/a").text == release
    assert rig.stored() == [f"{HOST}/posts/a#release=v%202%2F%23;", f"{HOST}/posts/a#release=v1;"]


def test_a_page_is_compressed_once_and_only_for_those_who_ask(rig):
    rig.site.respond = lambda _: page(LONG)
    zipped = rig.warm("/posts/a", accept_encoding="br, gzip")
    assert "accept-encoding" not in rig.site.seen[-1].headers
    assert (zipped.text, zipped.headers["vary"]) == (LONG, "Accept-Encoding")
    assert len(zipped.content) < 100
    assert rig.get("/posts/a").content == LONG.encode()


@pytest.mark.parametrize("streamed", [False, True])
def test_the_sites_own_cache_status_comes_before_ours(rig, streamed):
    rig.site.respond = lambda _: page(
        iter([b"a ", b"page"]) if streamed else "a page", cache_status="site; hit"
    )
    ours = []
    for method in ("GET", "GET", "GET", "POST"):
        theirs, last = ", ".join(rig.get("/posts/a", method).headers.get_all("cache-status")).split(", ")
        assert theirs == "site; hit"
        ours.append(last.split("; ")[:2])
        rig.settle()
    assert ours == [["unstale", outcome] for outcome in ("fwd=miss", "fwd=miss", "hit", "fwd=method")]


def test_an_etag_gets_a_304_until_the_page_changes(rig):
    rig.site.respond = lambda _: page(f"v{rig.site.version}", etag='"the same for ever"')
    etag = rig.warm("/posts/a").headers["etag"]
    response = rig.get("/posts/a", if_none_match=f'"other", {etag}')
    assert (response.status, response.content, response.headers["etag"]) == (304, b"", etag)
    rig.change("a")
    assert rig.get("/posts/a", if_none_match=etag).text == "v2"


def test_a_write_with_the_etag_that_we_sent_meets_the_sites_own(rig):
    def respond(seen):
        return page(status=200 if seen.headers.get("if-match", '"7"') == '"7"' else 412, etag='"7"')

    rig.site.respond = respond
    responses = [rig.get("/posts/a") for _ in range(3)]
    assert [response.cache for response in responses] == ["new-url", "miss", "hit"]
    for etag in [response.headers["etag"] for response in responses]:
        assert rig.get("/posts/b", "PUT", b"new", if_match=etag).status == 200
    assert rig.get("/posts/b", "PUT", b"new", if_match=etag.replace("7", "6", 1)).status == 412


@pytest.mark.parametrize(("max_age", "seconds"), [(200, 200), (31_536_000, 86_400)])
def test_a_page_is_kept_no_longer_than_it_says_unless_its_route_sets_a_ttl(rig, max_age, seconds):
    rig.site.respond = lambda _: page(cache_control=f"max-age={max_age}")
    rig.warm("/posts/a")
    rig.warm("/kept/a")
    assert seconds - 100 < rig.seconds_left("/posts/a") <= seconds
    assert 3500 < rig.seconds_left("/kept/a") <= 3600


@pytest.mark.parametrize(("seconds", "pages"), [(0, 1), (25, 0)])
def test_a_lifetime_that_ends_during_the_render_is_not_forgotten(rig, clock, seconds, pages):
    rig.introduce("/posts/a")
    gate = Event()

    def body():
        yield b"a "
        assert gate.wait(60)
        yield b"page"

    rig.site.respond = lambda _: page(body(), expires=formatdate(clock.time() + 20, usegmt=True))
    with opened(rig.port, "/posts/a") as response:  # so its head has been judged
        clock.skip(seconds)
        gate.set()
        assert response.read() == b"a page"
    rig.settle()
    eventually(lambda: len(rig.stored()) == pages, 10)


def test_a_page_with_a_link_that_is_signed_for_a_while_is_kept_briefly(rig):
    rig.site.respond = lambda _: page('<img src="//bucket.test/a?X-Amz-Expires=3600&amp;X-Amz-Signature=1">')
    rig.warm("/posts/a")
    assert 0 < rig.seconds_left("/posts/a") <= 30


def test_only_a_route_that_accepts_unseen_keeps_such_a_link_for_long(rig):
    rig.restart('max_staleness = "1h"')
    rig.warm("/late/plain")
    assert rig.seconds_left("/late/plain") > 30
    links = (
        "//bucket.test/a?X-Amz-Expires=300",
        "/_next/image?url=%2F%2Fbucket.test%2Fa%3FX-Amz-Expires%3D300",
        "//cdn.test/a?Policy=e30_&amp;Signature=1&amp;Key-Pair-Id=K",
        r"//blob.test/a?sv=1\u0026se=2030-01-01",
    )
    for number, link in enumerate(links):
        rig.site.respond = lambda _, link=link: page(f'<img src="{link}">')
        rig.warm(f"/late/{number}")
        assert 0 < rig.seconds_left(f"/late/{number}") <= 30, link
    rig.warm("/kept/a")
    assert rig.seconds_left("/kept/a") > 30


def test_a_redirect_to_such_a_link_is_kept_briefly(rig):
    rig.site.respond = lambda _: page(status=301, location="//bucket.test/a?X-Amz-Expires=3600")
    rig.warm("/posts/a")
    assert 0 < rig.seconds_left("/posts/a") <= 30


def test_a_route_may_accept_a_site_that_calls_everything_private(rig):
    rig.site.respond = lambda _: page(cache_control="private, no-cache, no-store, max-age=0")
    assert rig.get("/kept/a").headers["cache-control"] == "private, no-cache, no-store, max-age=0"
    assert rig.warm("/kept/a").headers["cache-control"] == "no-cache"
    rig.site.respond = lambda _: page(cache_control="private", set_cookie="session=1")
    assert rig.get("/kept/b").cache == "set-cookie"


def test_a_conditional_request_does_not_store_a_304(rig):
    rig.site.respond = lambda seen: page("", 304) if "if-modified-since" in seen.headers else page()
    rig.warm("/posts/a", if_modified_since="Thu, 01 Jan 2099 00:00:00 GMT")
    assert rig.get("/posts/a").text == "a page"


def test_head_shares_the_page_of_get(rig):
    rig.introduce("/posts/a")
    head = rig.get("/posts/a", "HEAD")
    assert (head.content, head.headers["content-length"], head.headers["age"].isdigit()) == (b"", "11", True)
    response = rig.get("/posts/a")
    assert (response.cache, response.text) == ("hit", "/posts/a v1")


def test_no_lifetime_reaches_a_browser_or_a_cdn(rig):
    lifetimes = {"expires": "Thu, 01 Jan 2099 00:00:00 GMT", "cdn_cache_control": "max-age=600"}
    lifetimes |= {"x_accel_expires": "600"}
    lifetimes |= {"surrogate_control": "max-age=600", "cache_control": "public, max-age=60, s-maxage=600"}
    rig.site.respond = lambda _: page(**lifetimes)
    for response in [rig.get("/posts/a") for _ in ("new", "stored", "hit")]:
        assert [response.headers[name.replace("_", "-")] for name in lifetimes] == [None] * 4 + ["no-cache"]
    rig.site.respond = lambda _: page(cache_control="max-age=600, immutable")
    assert rig.warm("/posts/b").headers["cache-control"] == "max-age=600, immutable"


def test_a_visitor_cannot_ask_for_a_render(rig):
    rig.warm("/posts/a")
    assert (
        rig.get("/posts/a", cache_control="no-cache, no-store, max-age=0", pragma="no-cache").cache == "hit"
    )


def test_headers_of_one_connection_are_not_stored(rig):
    rig.site.respond = lambda _: page(
        connection="x-hop", x_hop="1", keep_alive="timeout=5", x_kept="ש".encode().decode("latin-1")
    )
    headers = rig.warm("/posts/a").headers
    assert (headers["x-hop"], headers["keep-alive"], headers["x-kept"].encode("latin-1")) == (
        None,
        None,
        "ש".encode(),
    )


def test_lasting_answers_are_stored_and_passing_ones_are_not(watched):
    watched.site.respond = lambda seen: page(status=int(seen.path[-3:]), location="/elsewhere")
    for status in (200, 301, 404, 302, 403, 500):
        assert [watched.get(f"/posts/{status}").status for _ in range(2)] == [status, status]
    assert [name.partition("#")[0][-3:] for name in watched.stored()] == ["200", "301", "404"]


def test_a_successful_post_drops_its_url_and_its_location_on_its_own_site(rig):
    for target in ("/posts/a", "/posts/b", "/posts/c"):
        rig.warm(target)
    rig.warm("/posts/c", host="other.test")
    everything = rig.stored()
    rig.site.respond = lambda seen: page(status=int(seen.body[:3]), location=seen.body[3:].decode())
    assert rig.get("/posts/a", "POST", "403b").cache == "method"
    rig.get("/comments", "POST", "303http://other.test/posts/c")
    assert rig.stored() == everything
    rig.get("/posts/a", "POST", "303b#comment-1")
    assert rig.stored() == ["other.test/posts/c", f"{HOST}/posts/c"]


def test_at_the_limit_on_a_urls_variants_the_least_used_goes(rig, monkeypatch):
    monkeypatch.setitem(scripts._CONSTANTS, "MAX_VARIANTS", 3)
    monkeypatch.setattr(scripts, "_load", cache(scripts._load.__wrapped__))
    for device, hits in (("phone", 5), ("fridge", 0), ("laptop", 5), ("watch", 0)):
        rig.warm("/themed/a", x_device=device)
        for _ in range(hits):
            rig.get("/themed/a", x_device=device)
    outcomes = [rig.get("/themed/a", x_device=name).cache for name in ("phone", "laptop", "watch", "fridge")]
    assert (outcomes, len(rig.stored())) == (["hit", "hit", "hit", "miss"], 3)


def test_nothing_is_served_or_stored_without_the_workers_word(rig):
    rig.warm("/posts/a")
    rig.restart('ignore_cookies = ["another map"]')
    assert rig.get("/posts/a").cache == "unknown-route"
    rig.restart()
    rig.session.confirm(rig.session.now() - 31_000_000, 30)
    assert rig.get("/posts/a").cache == "unconfirmed"


def test_requests_are_counted_by_route_pattern(rig):
    def counts():
        return [
            REGISTRY.get_sample_value(
                "unstale_reader_requests_total",
                {"route": "/posts/{slug}", "result": result, "reason": reason},
            )
            or 0
            for result, reason in (("miss", "new-url"), ("miss", ""), ("hit", ""), ("bypass", "cookie"))
        ]

    before = counts()
    for cookie in ("", "", "", "", "session=1"):
        rig.get("/posts/a", cookie=cookie)
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [1, 1, 2, 1]
