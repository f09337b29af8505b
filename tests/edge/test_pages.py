"""Which pages an edge is given to keep, and for how long. These ask the reader itself."""

import re

import pytest

from tests.edge.maps import edge_line
from tests.edge.servers import Cloudflare, Fastly
from tests.reader.rig import BROWSER, page
from unstale.config import parse_map
from unstale.errors import MapError
from unstale.reader import edge
from unstale.reader.edge_rules import edge_rules
from unstale.reasons import Reason
from unstale.store import edge as store
from unstale.store import inbox, pages

SESSION = 'cookies = ["sessionid", "wp_*"]'


@pytest.fixture
def site(make_rig):
    site = make_rig("asgi")
    site.site.reads_all_headers = False
    site.restart(edge_line())
    return site


def lifetime(response):
    found = re.match(r"max-age=(\d+)", response.headers.get("surrogate-control", ""))
    return int(found[1]) if found else None


def varies_on(response):
    return set(response.headers["vary"].lower().split(", ")) - {
        "forwarded",
        "x-forwarded-host",
        "x-forwarded-proto",
    }


@pytest.mark.parametrize("cdn", [Fastly, Cloudflare])
def test_a_hit_has_keys_and_a_lifetime_for_the_edge_and_none_for_browsers(rig, cdn):
    rig.restart(edge_line(cdn.kind))
    rig.site.respond = lambda _: page(
        cache_control="max-age=600", surrogate_key="its-own", cache_tag="its-own"
    )
    assert cdn.read(rig.get("/posts/a").headers)[1] is None  # the visitor's own request
    hit = rig.warm("/posts/a", **BROWSER)
    (whole_site, own_key), directives = cdn.read(hit.headers)
    assert re.fullmatch(r"max-age=([12]\d|[1-9]), stale-while-revalidate=0, stale-if-error=0", directives)
    assert (hit.headers["cache-control"], hit.headers["age"]) == ("no-cache", None)
    assert cdn.read(rig.warm("/posts/a", accept_language="fr").headers)[0] == [whole_site, own_key]
    other = cdn.read(rig.warm("/posts/b").headers)[0]
    assert other[0] == whole_site and other[1] not in (whole_site, own_key)


def test_with_no_edge_in_the_map_a_hit_has_neither(rig):
    assert {"surrogate-control", "surrogate-key"}.isdisjoint(rig.warm("/posts/a").headers)


def test_the_lifetime_ends_with_the_confirmation(site):
    site.warm("/kept/a")
    site.session.confirm(site.session.now() - 590_000_000, 600)
    assert (lifetime(site.get("/kept/a")) or 0) <= 10
    site.session.confirm(site.session.now(), None)  # max_staleness = "off"
    assert 10 < lifetime(site.get("/kept/a")) <= 30


def test_the_lifetime_ends_with_the_pages_life(site, clock, monkeypatch):
    monkeypatch.setattr(edge, "time", clock)
    site.warm("/posts/a")
    clock.skip(25)
    assert lifetime(site.get("/posts/a")) == 5
    clock.skip(4.5)
    response = site.get("/posts/a")
    assert (response.cache, lifetime(response)) == ("hit", None)


def test_the_lifetime_ends_with_the_pages_ttl(site):
    site.warm("/kept/a")
    (name,) = site.stored()
    site.link.perform(pages.Call(("PEXPIRE", f"unstale:{{0}}:{name}", 9000)))
    assert (lifetime(site.get("/kept/a")) or 0) <= 9


def test_a_confirmation_that_came_after_a_pages_drop_does_not_vouch_for_it(site):
    site.warm("/posts/a")
    address = site.address("/posts/a")
    old = site.link.run(pages.get(address))
    assert site.link.run(store.seconds_vouched_for(address, old)) > 0
    site.change("a")
    site.warm("/posts/a")
    assert site.link.run(store.seconds_vouched_for(address, old)) == 0


@pytest.mark.parametrize(
    ("cookies", "looked_up", "suits"),
    [
        ("", "sessionid", True),
        ("", "_ga", False),
        ('cookies = ["...", "_ga"]', "_ga", True),
        (SESSION, "sessionid", True),
        (SESSION, "wp_user", True),
        (SESSION, "cart", False),
        ("cookies = []", "sessionid", False),
    ],
)
def test_a_page_suits_only_if_the_edge_passes_on_each_cookie_that_it_looked_up(
    site, cookies, looked_up, suits
):
    site.restart(edge_line(more=cookies))
    site.site.respond = lambda asked: page(f"{asked.cookie(looked_up)}", vary="Cookie")
    hit = site.warm("/posts/a")
    assert bool(lifetime(hit)) == suits
    assert varies_on(hit) == (set() if suits else {"cookie"})


@pytest.mark.parametrize(("cookies", "suits"), [("", True), (SESSION, False)])
def test_a_page_with_no_log_suits_only_if_all_unknown_cookies_are_passed_on(make_rig, cookies, suits):
    bare = make_rig("proxy")
    bare.restart(edge_line(more=cookies))
    assert bool(lifetime(bare.warm("/posts/a"))) == suits


def test_a_cookie_of_vary_cookies_counts_as_looked_up(site):
    assert lifetime(site.warm("/themed/a"))
    assert not lifetime(site.warm("/themed/a", cookie="theme=dark"))
    site.restart(edge_line(more=SESSION))
    assert not lifetime(site.warm("/themed/a"))


def test_a_page_varies_on_the_headers_that_it_looked_up(site):
    site.site.respond = lambda asked: page(f"{asked.header('accept-language')} {asked.header('hx-request')}")
    assert varies_on(site.warm("/posts/a", **BROWSER)) == {"accept-language", "hx-request"}
    # The edge passes this one on. So if it asks with it, something behind it has added the header.
    assert not lifetime(site.warm("/posts/a", hx_request="true"))


def test_under_an_agent_a_page_also_varies_on_each_unusual_header_that_the_edge_does_not_pass_on(agent_rig):
    agent_rig.restart(edge_line())
    hit = agent_rig.warm("/posts/a", **BROWSER)
    assert lifetime(hit) and {"origin", "x-device"} <= varies_on(hit)


@pytest.mark.parametrize(("kind", "suits"), [("varnish", True), ("fastly", False)])
def test_a_cdn_does_not_key_on_the_country(site, kind, suits):
    site.restart(edge_line(kind))
    site.site.respond = lambda asked: page(f"{asked.header('x-country')}")
    assert bool(lifetime(site.warm("/posts/a", x_country="FR"))) == suits


def test_a_304_renews_a_copy_only_while_its_headers_are_the_same_and_it_still_suits(site):
    site.site.respond = lambda _: page(x_frame_options="DENY")
    etag = site.warm("/posts/a").headers["etag"]
    renewed = site.get("/posts/a", if_none_match=etag)
    assert renewed.status == 304 and lifetime(renewed)
    for respond in (
        lambda _: page(x_frame_options="SAMEORIGIN"),
        lambda asked: asked.cookie("_ga") or page(x_frame_options="DENY"),
    ):
        site.site.respond = respond
        site.change("a")
        site.warm("/posts/a")
        assert site.get("/posts/a", if_none_match=etag).status == 200


@pytest.mark.parametrize(
    "headers", [{"unstale_edge": "of-another-map"}, {"x_varnish": "7"}, {"cdn_loop": "x"}]
)
def test_an_edge_without_the_maps_rules_is_given_nothing_and_the_worker_is_told(site, headers):
    site.warm("/posts/a")
    assert lifetime(site.get("/posts/a", unstale_edge=edge_rules(site.config).id, x_varnish="7"))
    response = site.get("/posts/a", **headers)
    assert (response.cache, lifetime(response)) == ("hit", None)
    messages = site.link.run(inbox.receive(5))
    assert [m.reason for m in messages if isinstance(m, inbox.Notice)] == [Reason.EDGE_RULES]


def test_a_page_that_is_replaced_by_another_counts_as_dropped(site, clock, monkeypatch):
    monkeypatch.setattr("unstale.reader.life.SYNC_SECONDS", 0)  # no worker tells why it changed
    site.warm("/posts/a")
    shard = site.session.shard
    cursor, _ = site.link.run(store.dropped_since(shard, store.Cursor()))
    for version, dropped in ((1, []), (2, ["site.test/posts/a"])):
        site.site.version = version
        clock.skip(86_000)
        site.warm("/posts/a")
        assert site.link.run(store.dropped_since(shard, cursor))[1] == dropped


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ('kind = "nginx"\nurl = "http://a"', 'kind takes one of "varnish", "fastly", "cloudflare"'),
        ('kind = "fastly"', "such as .*/service/SERVICE_ID/purge"),
        ('kind = "varnish"\nurl = "http://me:secret@a"', "with no password"),
        ('kind = "varnish"\nurl = "http://a"\ncookies = ["a\\"b"]', "is not the name of a cookie"),
        ('kind = "varnish"\nurl = "http://a"\npurges_per_minute = 0', "from 1 up"),
        ('kind = "varnish"\nurl = "http://a"\ntoken = "secret"', 'unknown key "token"'),
    ],
)
def test_a_wrong_edge_is_refused_with_its_cause(table, complaint):
    with pytest.raises(MapError, match=rf"\[edge\]: .*{complaint}") as raised:
        parse_map(f'routes."/".reads = []\n[edge]\n{table}')
    assert "secret" not in str(raised.value)
