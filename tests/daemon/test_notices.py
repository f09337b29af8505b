"""What readers find out reaches the log, a metric and `status`."""

import json

import msgspec

from tests.blog import MAP, SCHEMA, A
from tests.waiting import eventually
from unstale.reasons import Reason
from unstale.store.inbox import MAX_DETAIL_LENGTH, MAX_DETAILS, Notice, post

POSTS = "/posts/{slug}"
STALE = ["http://site.test/posts/a", "- Open until five", "+ Open until six"]


def tell(site, reason, *examples):
    site.link.run(post(*(Notice(site.config.routes[0].id, reason, details) for details in examples)))


def await_notices(site, reason, count):
    """`sync` alone would not do: a tick that is under way can answer it before the inbox is read."""
    eventually(lambda: site.metric("notices_total", route=POSTS, reason=reason) == count)
    site.settle()


def notices(site):
    routes = json.loads(site.command("status", "--json").stdout)["routes"]
    return {notice["reason"]: (notice["count"], notice["details"]) for notice in routes[POSTS]["notices"]}


def test_a_notice_names_its_route_and_shows_its_text_and_leaves_status_healthy(deploy, caplog):
    site = deploy(SCHEMA, MAP)
    tell(site, Reason.METHOD, ["no notice"])
    tell(site, Reason.MISSED_INPUT, ["http://site.test/posts/b", "- earlier"], STALE)
    tell(site, Reason.NO_AGENT, ["no secret"], ["another secret"], ["another secret"])
    await_notices(site, "no-agent", 3)
    assert f"{POSTS}, missed-input" in caplog.text
    assert " ".join(STALE) in caplog.text
    assert caplog.text.count("no-agent") == 2
    assert site.metric("notices_total", route=POSTS, reason="missed-input") == 2
    assert notices(site) == {
        "missed-input": (2, STALE),
        "no-agent": (3, ["another secret"]),
    }
    status = site.command("status")
    assert status.returncode == 0
    for part in (f"{POSTS}: missed-input", *STALE, "UNSTALE_AGENT_SECRET"):
        assert part in status.stdout

    site.stop_worker()
    site.start_worker()
    assert list(notices(site)) == ["missed-input"]


def test_the_details_of_forgotten_reads_add_up(deploy, caplog):
    site = deploy(SCHEMA, MAP)
    tell(site, Reason.FORGOTTEN, ["public.menu"], ["public.tags"], ["public.menu"])
    await_notices(site, "forgotten", 3)
    assert caplog.text.count(f"{POSTS}, forgotten") == 2
    assert notices(site) == {"forgotten": (3, ["public.menu", "public.tags"])}


def test_a_saved_reason_that_this_release_lacks_costs_neither_the_cache_nor_the_other_notices(deploy):
    site = deploy(SCHEMA, MAP)
    site.warm(A)
    tell(site, Reason.MISSED_INPUT, STALE)
    await_notices(site, "missed-input", 1)
    site.stop_worker()
    ((report,),) = site.execute("select report from unstale.worker")
    report["notices"].append(report["notices"][0] | {"reason": "needless-checks"})
    site.execute("update unstale.worker set report = %s", [json.dumps(report)])
    assert notices(site) == {"missed-input": (1, STALE)}

    site.start_worker()
    site.settle()
    assert site.command("status").returncode == 0
    assert notices(site) == {"missed-input": (1, STALE)}
    assert "; hit" in site.get(A).headers["cache-status"]


def test_many_examples_are_counted_and_few_are_logged(deploy, caplog):
    site = deploy(SCHEMA, MAP)
    tell(site, Reason.MISSED_INPUT, *([f"/posts/{number}"] for number in range(50)))
    await_notices(site, "missed-input", 50)
    assert caplog.text.count("missed-input") == 5


def test_a_notice_is_bounded_and_printable_whoever_sent_it():
    sent = {"type": "Notice", "route": "", "reason": "no-agent", "details": ["a\n\x1b\0", *["\0" * 999] * 99]}
    details = msgspec.json.decode(json.dumps(sent), type=Notice).details
    assert details[0] == r"a\n\x1b\x00"
    assert (len(details), len(details[1])) == (MAX_DETAILS, MAX_DETAIL_LENGTH)
