"""A page is stored with a cookie of `vary_cookies` only while every render sets the same value."""

import itertools
import time
from email.utils import formatdate

from tests.reader.rig import page


def in_seconds(seconds):
    return formatdate(time.time() + seconds, usegmt=True)


def test_new_and_returning_visitors_both_hit_and_only_the_new_are_set_the_cookie(rig):
    seconds = itertools.count(1000)

    def respond(asked):
        if asked.cookie("theme"):
            return page()
        return page(set_cookie=f"theme=light; expires={in_seconds(next(seconds))}; Max-Age=900; Path=/")

    rig.site.respond = respond
    assert [rig.get("/themed/a").cache for _ in range(2)] == ["new-url", "miss"]
    new = rig.get("/themed/a")
    assert (new.cache, new.headers["set-cookie"]) == ("hit", "theme=light; Max-Age=900; Path=/")
    assert new.headers["cache-control"] == "private, no-cache"
    assert rig.warm("/themed/a", cookie="theme=dark").headers["set-cookie"] is None


def test_the_value_may_follow_from_the_url_and_from_a_header_that_was_looked_up(watched):
    watched.site.respond = lambda asked: page(set_cookie=f"theme={asked.path}-{asked.header('referer')}")
    for path, referer in itertools.product(("/themed/a", "/themed/b"), "xy"):
        assert watched.warm(path, referer=referer).headers["set-cookie"] == f"theme={path}-{referer}"


def test_a_value_that_differs_is_never_shared(rig):
    ids = itertools.count()
    rig.site.respond = lambda _: page(set_cookie=f"theme={next(ids)}")
    responses = [rig.get("/themed/a") for _ in range(5)]
    assert len({response.headers["set-cookie"] for response in responses}) == 5
    assert [response.cache for response in responses[2:]] == ["set-cookie"] * 3


def test_once_a_lot_has_differed_no_page_of_the_route_is_shared_with_it(rig):
    rig.site.respond = lambda _: page(set_cookie="theme=a")
    rig.warm("/themed/lucky")
    rig.introduce("/themed/other")
    rig.site.respond = lambda _: page(set_cookie="theme=b")
    assert rig.get("/themed/other").headers["set-cookie"] == "theme=b"

    rig.site.respond = lambda _: page(set_cookie="theme=a")
    for path in ("/themed/lucky", "/themed/new"):
        assert {rig.get(path).cache for _ in range(4)} == {"set-cookie"}
    rig.site.respond = lambda _: page()
    rig.warm("/themed/plain")


def test_one_render_alone_is_not_enough(rig):
    rig.introduce("/themed/a")  # which sets none
    rig.site.respond = lambda _: page(set_cookie="theme=light")
    rig.get("/themed/a")
    rig.site.respond = lambda _: page(set_cookie="theme=dark")
    assert {rig.get("/themed/a").cache for _ in range(4)} == {"set-cookie"}


def test_a_new_release_may_set_another_value(agent_rig):
    agent_rig.site.respond = lambda _: page(set_cookie=f"theme={agent_rig.agent.release}")
    agent_rig.warm("/themed/a")
    agent_rig.agent.release = "second"
    agent_rig.restart()
    assert agent_rig.warm("/themed/a").headers["set-cookie"] == "theme=second"


def test_a_cookie_that_the_key_does_not_hold_is_never_shared(rig):
    rig.site.respond = lambda _: page(set_cookie="other=same")
    assert {rig.get("/themed/a").cache for _ in range(3)} == {"set-cookie"}
