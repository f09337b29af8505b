"""`explain` and `status` tell what readers have met: why a page is not cached, and why a hit rate is low."""

import json
import tomllib

import pytest
import redis
from click.testing import CliRunner

from tests.harness import HOST
from tests.reader.rig import ANDROID, BROWSER, IPHONE, page
from unstale.cli import main, splits
from unstale.config import parse_map
from unstale.demo.servers import free_port
from unstale.reader.reader import Reader
from unstale.reasons import Bypass, Reason
from unstale.store import pages, traffic
from unstale.store.link import Link
from unstale.store.operation import SHARDS


@pytest.fixture
def ask(tmp_path):
    """Runs a command once the reader has reported, by default with no `origin`. Postgres is down."""

    def ask(rig, *arguments, origin=False):
        rig.settle()
        tally(rig).report()
        path = tmp_path / "unstale.toml"
        lines = [line for line in rig.map_text.splitlines()[1:] if "on_change" not in line]
        path.write_text(rig.map_text if origin else "\n".join(lines))
        env = {"REDIS_URL": rig.redis_url, "DATABASE_URL": f"postgresql://127.0.0.1:{free_port()}/none"}
        output = CliRunner().invoke(
            main, [*arguments, "--config", str(path)], env=env, catch_exceptions=False
        )
        return json.loads(output.stdout) if "--json" in arguments else output.stdout

    return ask


def tally(rig):
    return rig.front.app._reader.context.tally


def reasons(status, route="/posts/{slug}"):
    return {(r["reason"], r["name"]): r for r in status["routes"][route]["last_hour"]["reasons"]}


@pytest.mark.parametrize("origin", [False, True])
def test_explain_gives_the_reason_that_readers_last_met(rig, ask, origin):
    rig.restart('ignore_query = ["..."]', publish=True)
    # A render from the key has no Referer, so it would find nothing wrong.
    rig.site.respond = lambda seen: page(set_cookie="visit=hunter2") if "referer" in seen.headers else page()
    rig.get("/posts/a?utm_source=x", referer="https://example.com/", host="shop.test", **BROWSER)
    found = ask(rig, "explain", "/posts/a", "--json", origin=origin)
    assert (found["cached"], found["reason"]) == (False, "set-cookie")
    assert ask(rig, "explain", "/posts/a", origin=origin).startswith(
        "/posts/a is not cached\n  The response sets a cookie (visit). A reader met this "
    )
    assert ask(rig, "explain", "http://other.test/posts/a", "--json")["reason"] is None


def test_an_editors_visit_does_not_hide_what_is_wrong_with_the_page(rig, ask):
    rig.site.respond = lambda _: page(cache_control="private")
    rig.get("/posts/a")
    rig.get("/posts/a", authorization="Bearer hunter2")
    found = ask(rig, "explain", "/posts/a", "--json")
    assert (found["reason"], [met["reason"] for met in found["also_met"]]) == (
        "cache-control",
        ["authorization"],
    )


def test_a_reason_is_forgotten_once_the_page_can_be_stored(rig, ask):
    rig.get("/posts/a", x_api_key="hunter2")
    assert ask(rig, "explain", "/posts/a", "--json")["reason"] == "header"
    assert ask(rig, "explain", "/posts/a", "--json", "-H", "Accept: */*")["reason"] is None
    rig.get("/posts/a")
    assert ask(rig, "explain", "/posts/a", "--json")["reason"] is None


def test_explain_says_why_a_visitor_missed_a_page_that_is_cached(rig, ask):
    rig.site.respond = lambda asked: page(f"{asked.cookie('sessionid')}")
    rig.warm("/posts/a")
    rig.get("/posts/a", cookie="_ga=1; sessionid=hunter2")
    output = ask(rig, "explain", "/posts/a")
    assert output.startswith("/posts/a is cached")
    assert "went to the site" in output
    assert "sessionid looks like a session's" in output
    assert "under another scheme or host: http://site.test/" in ask(rig, "explain", f"https://{HOST}/posts/a")


def test_a_cookie_is_not_blamed_before_a_render_has_shown_that_it_matters(make_rig, ask):
    rig = make_rig("wsgi")
    found = ask(rig, "explain", "/recorded/new", "--json", "-H", "Cookie: widget=1")
    assert (found["reason"], found["unjudged_cookie"]) == (None, "widget")
    # With no agent, the proxy has no render log.
    rig = make_rig("proxy")
    assert (
        ask(rig, "explain", "/posts/new", "--json", "-H", "Cookie: widget=1", origin=True)["reason"]
        == "cookie"
    )


def test_status_gives_each_routes_hit_rate_and_reasons(rig, ask):
    for _ in range(7):
        rig.get("/posts/a")
    for _ in range(3):
        rig.get("/posts/a", x_api_key="hunter2")
    rig.get("/elsewhere")
    found = ask(rig, "status", "--json")
    rate = found["routes"]["/posts/{slug}"]["last_hour"]
    assert (rate["requests"], rate["hits"], rate["hit_rate"]) == (10, 5, 0.5)
    assert [(*key, r["requests"], r["line"]) for key, r in reasons(found).items()] == [
        ("header", "x-api-key", 3, None),
        ("miss", None, 1, None),
        ("new-url", None, 1, None),
    ]
    assert found["unrouted"]["requests"] == 1
    rows = [line.split() for line in ask(rig, "status").splitlines()]
    assert ["/posts/{slug}", "1", "10", "50%", "30%", "header", "x-api-key"] in rows


def test_the_counts_of_all_readers_add_up_and_outlast_an_outage(make_rig, ask, monkeypatch):
    rig = make_rig("wsgi")
    rig.get("/posts/a")
    with monkeypatch.context() as patch:
        patch.setattr(tally(rig), "_link", Link(f"redis://127.0.0.1:{free_port()}", "unstale"))
        tally(rig).report()
    tally(rig).report()
    rig.restart()
    rig.get("/posts/a")
    assert ask(rig, "status", "--json")["routes"]["/posts/{slug}"]["last_hour"]["requests"] == 2


def test_the_lines_that_status_gives_mend_the_hit_rate(make_rig, ask):
    rig = make_rig("proxy")
    rig.restart(settings := 'ignore_cookies = ["...", "ours"]', publish=True)
    rig.warm("/posts/a")
    rig.get("/posts/a", cookie="_ga=1; ours=1; widget=1")
    rig.get("/posts/a", x_edge_hop="1")
    lines = [r["line"] for r in reasons(ask(rig, "status", "--json")).values() if r["line"]]
    assert lines == [settings.replace('"]', '", "widget"]'), 'ignore_headers = ["x-edge-hop"]']
    assert all(line in ask(rig, "status") for line in lines)
    rig.restart("\n".join(lines), publish=True)
    rig.warm("/posts/a")
    assert rig.get("/posts/a", cookie="_ga=1; ours=1; widget=2", x_edge_hop="2").cache == "hit"


def test_no_one_is_advised_to_ignore_what_the_site_uses(make_rig, ask):
    rig = make_rig("proxy")
    rig.site.respond = lambda seen: page(set_cookie="who=1") if seen.method == "POST" else page(vary="X-Shop")
    rig.get("/login", "POST")
    rig.warm("/posts/a")
    cookies = ("who", "PHPSESSID", "connect.sid", "*", "x" * 100)
    for name in cookies:
        rig.get("/posts/a", cookie=f"{name}=1")
    for header in ("x_shop", "hx_request"):
        rig.get("/posts/a", **{header: "1"})
    found = reasons(ask(rig, "status", "--json"))
    assert {name for _, name in found} >= {"x-shop", "hx-request", *(name[:64] for name in cookies)}
    assert [r["line"] for r in found.values() if r["line"]] == []


def test_a_preference_that_the_site_reads_may_join_the_key(make_rig, ask):
    rig = make_rig("proxy")
    rig.site.respond = lambda _: page(set_cookie="lang=he")
    rig.get("/language", "POST")
    rig.get("/themed/a", cookie="lang=he")
    line = reasons(ask(rig, "status", "--json"), "/themed/{slug}")["cookie", "lang"]["line"]
    assert tomllib.loads(line) == {"vary_cookies": ["theme", "lang"]}


def test_only_names_reach_redis_and_they_stay_text(make_rig, ask, redis_url):
    rig = make_rig("proxy")
    rig.site.respond = lambda _: page(set_cookie="hunter2; Path=/")
    rig.get("/posts/a")
    for cookie in ("widget=hunter2", "hunter2", '_ga={"a"; "hunter2"=1}', "\x9b2J=1"):
        rig.get("/posts/hunter2", cookie=cookie)
    rig.get("/posts/b?%1B[2Jtoken=hunter2")
    output = ask(rig, "status") + ask(rig, "explain", "/posts/b?%1B[2Jtoken=1")
    assert "\\x1b[2Jtoken" in output
    assert output.replace("\n", "").isprintable()
    with redis.Redis.from_url(redis_url) as client:
        client.config_set("rdbcompression", "no")
        stored = b"".join(client.dump(key) for key in client.scan_iter())
    assert (b"widget" in stored, b"hunter2" in stored) == (True, False)


def test_junk_stays_within_its_share_and_the_commonest_name_stays_in_sight(make_rig, redis_url):
    rig, limit = make_rig("wsgi"), 8 * 2**20
    rig.warm("/posts/a")
    reader = Reader(parse_map(rig.map_text), rig.redis_url, "")
    junk = reader.context.tally
    with redis.Redis.from_url(redis_url) as client:
        client.hset(rig.link.perform(SHARDS)[0].state, "limit", limit)
        before = set(client.keys())
        for number in range(5000):
            target = reader.target(f"/posts/{number}{'x' * 500}")
            junk.count("bypass", target, "h" * 250, Bypass(Reason.COOKIE, f"{number}{'x' * 500}"))
            if number % 50 == 0:
                junk.count("bypass", target, HOST, Bypass(Reason.COOKIE, "widget"))
            if number % 100 == 0:
                junk.report()
        used = sum(client.memory_usage(key, samples=0) for key in set(client.keys()) - before)
    assert 0 < used < limit / 64
    named = [(count, series.name) for series, count in rig.link.run(traffic.recent_counts()).items()]
    assert max(pair for pair in named if pair[1]) == (99, "widget")
    assert rig.get("/posts/a").cache == "hit"


def test_an_origin_that_is_down_is_not_blamed_on_the_page(make_rig, ask):
    rig = make_rig("wsgi")
    rig.site.respond = lambda _: page(status=500)
    assert ask(rig, "explain", "/posts/a", "--json", origin=True)["reason"] == "error"
    rig.map_text = rig.map_text.replace(str(rig.origin.port), str(free_port()))
    found = ask(rig, "explain", "/posts/a", "--json", origin=True)
    assert (found["reason"], "gave no answer" in found["origin_error"]) == (None, True)


def test_a_shell_without_the_agents_secret_is_not_blamed_on_the_page(make_rig, ask, monkeypatch):
    monkeypatch.delenv("UNSTALE_AGENT_SECRET", raising=False)
    found = ask(make_rig("proxy"), "explain", "/recorded/new", "--json", origin=True)
    assert (found["reason"], "UNSTALE_AGENT_SECRET" in found["origin_error"]) == (None, True)


def test_a_mistyped_url_is_told_what_the_site_answers(make_rig, ask):
    rig = make_rig("wsgi")
    rig.site.reads_all_headers = False
    rig.site.respond = lambda _: page(status=404)
    assert "answers it with a 404" in ask(rig, "explain", "/posts/typo", origin=True)


def test_no_one_is_advised_to_ignore_the_parameter_of_nexts_router(make_rig, ask):
    rig = make_rig("proxy")
    rig.get("/posts/a?_rsc=1")
    rig.get("/posts/a?ref=1")
    found = reasons(ask(rig, "status", "--json"))
    assert (
        found["new-url", "?_rsc"]["advice"],
        "ignore_query" in found["new-url", "?ref"]["advice"],
    ) == (None, True)


def verdict(ask, rig, url, *headers):
    """What `explain` says of a request, in the words of `Response.cache`."""
    found = ask(rig, "explain", url, "--json", *(part for header in headers for part in ("-H", header)))
    expected = {"store": "miss", "revalidate": "stale", "new-url": "new-url"}
    return "hit" if found["cached"] else found["reason"] or expected[found["next_request"]]


def test_explain_foretells_what_the_reader_then_does(rig, ask):
    rig.site.reads_all_headers = False
    rig.site.respond = lambda asked: page(f"{asked.header('x-shop')} {asked.cookie('skin')}")
    rig.warm("/posts/a")
    requests = [
        ("/posts/a", {"user-agent": IPHONE}),
        ("/posts/a", {"x-shop": "north"}),
        ("/posts/a", {"cookie": "skin=red"}),
        ("/posts/a", {"cookie": "widget=1"}),
        ("/posts/a", {"cookie": "_ga=1"}),
        ("/posts/a?gclid=1", {"accept": "*/*"}),
        ("/posts/a", {"authorization": "Bearer 1"}),
        ("/themed/a", {"cookie": "theme=dark"}),
    ]
    for target, headers in requests:
        lines = [f"{name}: {value}" for name, value in headers.items()]
        for _ in range(3):
            foretold = verdict(ask, rig, f"http://{HOST}{target}", *lines)
            assert foretold == rig.get(target, **headers).cache, (target, headers)


def test_with_no_agent_a_cookie_or_a_click_id_is_blamed_even_on_a_new_url(make_rig, ask):
    rig = make_rig("proxy")
    rig.get("/posts/other")
    assert verdict(ask, rig, "/posts/new", "Cookie: widget=1") == "cookie"
    assert verdict(ask, rig, "/recorded/new") == "no-agent"
    assert ask(rig, "explain", "/posts/new?gclid=1", "--json")["line"] == 'ignore_query = ["..."]'


def test_an_agents_pages_are_explained_from_a_shell_without_its_secret(make_rig, ask, monkeypatch):
    monkeypatch.delenv("UNSTALE_AGENT_SECRET", raising=False)
    rig = make_rig("proxy")
    rig.get("/posts/other")
    monkeypatch.setattr(rig.front.app._reader.context, "agent", "some release")
    found = ask(rig, "explain", "/posts/new?gclid=1", "--json", "-H", "Cookie: widget=1", origin=True)
    assert (found["reader"], found["reason"]) == ("agent", None)
    assert (found["unjudged_cookie"], found["unjudged_parameter"]) == ("widget", "gclid")
    assert "UNSTALE_AGENT_SECRET" in found["origin_error"]


def test_a_page_is_cached_if_any_browser_has_a_copy_unless_headers_are_given(rig, ask):
    rig.warm("/posts/a", **BROWSER)
    assert verdict(ask, rig, "/posts/a") == "hit"
    output = ask(rig, "explain", "/posts/a", "-H", f"User-Agent: {IPHONE}")
    assert output.startswith("/posts/a is not cached\n  No copy is for this request's values of user-agent.")


def test_explain_shows_a_pages_life_and_says_when_it_has_ended(rig, ask):
    rig.restart('max_staleness = "1h"')
    rig.warm("/posts/a")
    rig.warm("/kept/a")
    assert " left of a life of 60 min, 24 h left of its ttl\n" in ask(rig, "explain", "/posts/a")
    assert ask(rig, "explain", "/kept/a", "--json")["copies"][0]["life_seconds"] is None
    rig.link.run(pages.end_lives(rig.address("/posts/a").route))
    output = ask(rig, "explain", "/posts/a")
    assert output.startswith("/posts/a is not cached\n  Its life has ended")
    assert "its life of 60 min has ended, 24 h left of its ttl\n" in output
    assert verdict(ask, rig, "/posts/a") == rig.get("/posts/a").cache == "stale"


def test_explain_says_when_a_page_is_served_past_its_life_because_the_site_fails(
    rig, ask, clock, monkeypatch
):
    monkeypatch.setattr(Reason.ERROR, "hit_for_pass", 600)  # however slow the machine, no retry is due
    rig.warm("/posts/a")
    clock.skip(60)
    rig.site.respond = lambda _: page(status=503)
    assert verdict(ask, rig, "/posts/a") == "stale"
    assert rig.get("/posts/a").cache == "outage"
    assert verdict(ask, rig, "/posts/a") == "outage"


def test_explain_shows_what_a_render_looked_up(make_rig, ask):
    rig = make_rig("wsgi")
    rig.site.reads_all_headers = False
    rig.warm("/posts/plain")
    assert "looked up nothing" in ask(rig, "explain", "/posts/plain")
    rig.site.respond = lambda asked: page(f"{asked.header('x-shop')} {asked.cookie('skin')} {asked.query}")
    rig.warm("/posts/a")
    shown = "looked up:\n  Headers     x-shop\n  Cookies     skin\n  Parameters  all of them\n"
    assert shown in ask(rig, "explain", "/posts/a")


def test_the_line_for_click_ids_mends_a_site_with_no_agent(make_rig, ask):
    rig = make_rig("proxy")
    rig.warm("/posts/a")
    assert rig.get("/posts/a?gclid=1").cache == "query"
    rig.restart(reasons(ask(rig, "status", "--json"))["query", "gclid"]["line"], publish=True)
    rig.warm("/posts/a?gclid=2")
    assert rig.get("/posts/a?utm_source=news").cache == "hit"


def test_a_page_that_reads_its_click_id_is_offered_no_line(make_rig, ask):
    rig = make_rig("wsgi")
    rig.site.respond = lambda asked: page(f"{asked.parameter('gclid')}")
    rig.get("/posts/a?gclid=1")
    found = reasons(ask(rig, "status", "--json"))["query", "gclid"]
    assert (found["meaning"].startswith("The page reads the parameter gclid"), found["line"]) == (True, None)


def test_a_404_with_no_agent_is_offered_a_line_and_a_page_that_shows_the_address_is_not(make_rig, ask):
    rig = make_rig("proxy")
    rig.site.respond = lambda asked: (
        page(status=404) if "typo" in asked.path else page(asked.header("x-forwarded-for"))
    )
    rig.get("/kept/typo")
    for _ in range(2):
        rig.get("/kept/echo")
    found = reasons(ask(rig, "status", "--json"), "/kept/{slug}")
    assert found["address", "404"]["line"] == 'accept = ["address", "private", "unseen"]'
    assert found["address", None]["line"] is None
    assert "The site answered 404. With no agent" in ask(rig, "explain", "/kept/typo")


def visit_with_three_browsers(rig, target, **headers):
    for browser in (BROWSER, {"user_agent": IPHONE}, {"user_agent": ANDROID}):
        rig.warm(target, **BROWSER | {"sec_ch_ua_mobile": str(len(browser))} | browser | headers)


def test_status_names_a_header_whose_copies_are_all_alike_and_its_line_joins_them(rig, ask):
    rig.restart('ignore_headers = ["dnt"]')
    rig.site.respond = lambda asked: page(f"{asked.header('accept-language')}")
    for target in ("/posts/a", "/posts/b"):
        visit_with_three_browsers(rig, target)
        visit_with_three_browsers(rig, target, accept_language="fr")
    line = 'ignore_headers = ["dnt", "user-agent"]'
    assert ask(rig, "status", "--json")["splits"] == {
        "sampled_urls": 2,
        "needless": {"user-agent": 2},
        "matter": ["accept-language"],
        "line": line,
    }
    assert line in ask(rig, "status")

    rig.restart(line)
    rig.warm("/posts/a", **BROWSER)
    assert rig.get("/posts/a", **BROWSER | {"user_agent": "Another/1.0"}).cache == "hit"
    assert ask(rig, "status", "--json")["splits"]["line"] is None


@pytest.mark.parametrize("header", ["user-agent", "x-shop"])
def test_one_url_that_a_header_changes_keeps_it_out_of_every_line(make_rig, ask, header):
    rig = make_rig("proxy")
    rig.site.respond = lambda asked: page(asked.header(header) if asked.path == "/search" else "the same")
    for target in ("/posts/a", "/posts/b", "/search"):
        for value in ("one", "two"):
            rig.warm(target, **{header: value})
    assert "ignore_headers = " not in ask(rig, "status")


def test_copies_that_differ_in_two_headers_at_once_clear_neither(make_rig, ask):
    rig = make_rig("proxy")
    rig.site.respond = lambda asked: page(f"{asked.header('user-agent') == IPHONE}")
    rig.warm("/posts/a", user_agent="Firefox", accept_language="en")
    rig.warm("/posts/a", user_agent="Chrome", accept_language="en")
    rig.warm("/posts/a", user_agent=IPHONE, accept_language="fr")
    assert ask(rig, "status", "--json")["splits"]["needless"] == {}


def test_no_line_is_offered_for_a_header_that_the_key_would_hold_anyway(make_rig, ask):
    rig = make_rig("proxy")
    rig.site.respond = lambda _: page(vary="User-Agent")
    for value in ("one", "two"):
        rig.warm("/posts/a", user_agent=value)
        rig.warm("/themed/a", x_device=value, cookie=f"theme={value}")
    found = ask(rig, "status", "--json")["splits"]
    assert (found["sampled_urls"], found["line"]) == (2, None)


def test_the_sample_is_bounded_and_the_routes_share_it(make_rig, ask, monkeypatch):
    monkeypatch.setattr(splits, "MAX_PAGES", 4)
    rig = make_rig("proxy")
    for value in ("one", "two"):
        rig.warm("/search", referer=value)
        for slug in "abcd":
            rig.warm(f"/posts/{slug}", user_agent=value)
    assert ask(rig, "status", "--json")["splits"]["needless"] == {"referer": 1, "user-agent": 1}


@pytest.mark.parametrize(("header", "requests"), [("x-request-id", 3), ("x-edge-serial", 30)])
def test_a_header_that_is_new_on_each_request_is_named_though_it_has_no_copies(
    make_rig, ask, header, requests
):
    rig = make_rig("wsgi")
    rig.site.respond = lambda asked: page(f"Logged: {asked.header(header) and ''}")
    for number in range(requests):
        assert rig.get("/posts/a", **BROWSER, **{header: str(number)}).cache == "new-url"
    (found,) = (reason for reason in reasons(ask(rig, "status", "--json")).values() if reason["line"])
    assert found["meaning"].startswith(f"The key holds {header}, which seems to have a new value")
    rig.restart(found["line"])
    rig.warm("/posts/a", **BROWSER, **{header: "one"})
    assert rig.get("/posts/a", **BROWSER, **{header: "two"}).cache == "hit"


def test_status_shows_learning_though_it_is_not_among_the_commonest_reasons(make_rig, ask):
    rig = make_rig("wsgi")
    target = rig.front.app._reader.target("/recorded/a")
    rig.get("/")
    for reason in (Reason.STATUS, Reason.VARY, Reason.CSRF, Reason.BUSY, Reason.ERROR, Reason.HEAD) * 2:
        tally(rig).count("miss", target, HOST, Bypass(reason))
    tally(rig).count("miss", target, HOST, Bypass(Reason.LEARNING))
    assert f"\nlearning\n  {Reason.LEARNING.meaning}" in ask(rig, "status")
