"""A real worker, before a real Varnish and before stand-ins for the CDNs' APIs."""

import logging

import pytest
import redis
from click.testing import CliRunner

from tests.blog import MAP, RETITLE_A, SCHEMA, A, B
from tests.edge.maps import edge_line
from tests.edge.servers import TOKEN, Cloudflare, Fastly, is_from_varnish
from tests.reader.rig import fetch
from tests.waiting import eventually
from unstale.cli import main
from unstale.daemon.edge import SERVICES
from unstale.daemon.edge.service import PurgeFailed
from unstale.store import edge

EVERYTHING = ["unstale"]


@pytest.fixture(params=[Fastly, Cloudflare])
def cdn(request):
    with request.param() as cdn:
        yield cdn
        cdn.is_open.set()


@pytest.fixture
def fastly():
    with Fastly() as cdn:
        yield cdn
        cdn.is_open.set()


def behind(cdn, deploy):
    site = deploy(SCHEMA, edge_line(cdn.kind, cdn.url) + MAP)
    assert purged(site, cdn) == [EVERYTHING] * len(cdn.purges) != []
    cdn.purges.clear()
    return site


def purged(site, cdn):
    assert site.link.run(edge.wait_until_purged(60))
    return cdn.purges


def key_of(site, cdn, target):
    return eventually(lambda: cdn.read(site.get(target).headers)[0])[1]


def test_after_sync_varnish_has_the_new_page_and_still_has_the_others(deploy, servers, varnish_for):
    site = deploy(SCHEMA, edge_line() + MAP, worker=False)
    varnish = varnish_for(site.config, servers["asgi"].port)
    site.use_map(edge_line(url=varnish.url) + 'max_staleness = "1h"' + MAP)
    servers["asgi"].app = site.app
    site.start_worker()
    assert site.link.run(edge.wait_until_purged(60))
    for target in (A, B):
        eventually(lambda target=target: is_from_varnish(fetch(varnish.port, target).headers))
    site.execute(RETITLE_A)
    assert site.command("sync").returncode == 0
    assert "New A" in fetch(varnish.port, A).text
    assert is_from_varnish(fetch(varnish.port, B).headers)
    assert site.metric("edge_purges_total", outcome="pages") > 0


def test_a_dropped_page_is_purged_at_once_and_again_before_sync_ends(deploy, cdn):
    site = behind(cdn, deploy)
    key, _ = key_of(site, cdn, A), key_of(site, cdn, B)
    site.write(RETITLE_A)
    # A worker that is held up until the second is due sends just that one.
    assert purged(site, cdn) in ([[key], [key]], [[key]])
    assert cdn.refused == []


def test_a_flush_a_deploy_and_a_lost_journal_each_purge_everything(deploy, fastly):
    site = behind(fastly, deploy)
    with redis.Redis.from_url(site.redis_url) as client:
        for event in (
            lambda: client.hset("unstale:{0}#state", "deployed", "r2"),
            lambda: client.hincrby("unstale:{0}#state", "drops", 5),
            client.flushall,
        ):
            fastly.purges.clear()
            event()
            eventually(lambda: EVERYTHING in fastly.purges)
            site.sync()
            assert purged(site, fastly)[-1] == EVERYTHING


def test_an_edge_that_hangs_delays_no_invalidation_and_sync_says_so(deploy, fastly):
    site = behind(fastly, deploy)
    keys = {key_of(site, fastly, target) for target in (A, B)}
    fastly.is_open.clear()
    for slug, target in (("a", A), ("b", B)):
        site.write("update posts set title = 'New' where slug = %s", [slug])
        assert site.cached(target) == []
    done = site.command("sync", "--timeout", "2")
    assert done.returncode == 1 and "the edge was not purged" in done.stderr
    assert fastly.purges == []
    fastly.is_open.set()
    assert {key for batch in purged(site, fastly) for key in batch} == keys


def test_a_refused_purge_shows_everywhere_without_the_token_until_one_succeeds(deploy, fastly, caplog):
    caplog.set_level(logging.DEBUG)
    site = behind(fastly, deploy)
    key = key_of(site, fastly, A)
    fastly.is_authorized = lambda _: False  # and its answer repeats the token
    site.write(RETITLE_A)
    eventually(
        lambda: site.metric("edge_wait_seconds") and site.metric("edge_purges_total", outcome="failed")
    )
    status = site.command("status")
    assert status.returncode == 1 and "it answered 401. Check UNSTALE_EDGE_TOKEN" in status.stdout
    assert "it answered 401" in caplog.text
    assert TOKEN not in status.stdout + caplog.text
    del fastly.is_authorized
    assert purged(site, fastly)[0] == [key]
    assert site.link.run(edge.failure()) == ""
    eventually(lambda: site.metric("edge_wait_seconds") == 0)


def test_the_worker_does_not_start_without_a_token(deploy):
    done = deploy(SCHEMA, edge_line() + MAP, worker=False).command("run", UNSTALE_EDGE_TOKEN="")
    assert done.returncode == 2 and "UNSTALE_EDGE_TOKEN is not set" in done.stderr


@pytest.mark.parametrize(
    ("answer", "text", "seconds"),
    [
        ((429, {"retry-after": "40"}, b""), "429. Lower `purges_per_minute`", 40),
        ((429, {"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}, b""), "429", 0),
        ((503, {"retry-after": "86400"}, b""), "503", 300),
        ((307, {"location": "/elsewhere"}, b""), "307", 0),
        ((200, {}, b"<p>Not an API"), "Check `url`", 0),
        ((200, {}, b'{"success": false, "errors": [{"code": 1134}]}'), "Check `url`", 0),
    ],
)
def test_only_an_answer_that_says_so_counts_as_a_purge(cdn, answer, text, seconds):
    cdn.next_answers.append(answer)
    with pytest.raises(PurgeFailed, match=text) as raised:
        SERVICES[cdn.kind].purge(cdn.url, TOKEN, ["key"])
    assert (raised.value.retry_seconds, cdn.purges, cdn.refused) == (seconds, [], [])


def test_explain_says_why_a_page_or_a_request_stays_with_the_reader(deploy, fastly):
    themed = 'routes."/themed" = { reads = [], vary_cookies = ["theme"] }'
    site = deploy(SCHEMA, edge_line("fastly", fastly.url, 'cookies = ["sessionid"]') + MAP + themed)
    site.warm(A, "/themed")
    for arguments, words in {
        (A,): "The edge may keep it too",
        (A, "-H", "X-Odd: 1"): "passes on a request with the header x-odd",
        ("/themed",): "it depends on the cookie theme. Add that to `cookies` in [edge]",
    }.items():
        assert words in CliRunner().invoke(main, ["explain", *arguments], env=site.environment()).output


def test_status_tells_of_a_worker_whose_map_has_no_edge(deploy, monkeypatch):
    monkeypatch.setattr("unstale.cli.diagnosis.edge.wait_until_purged", lambda _: edge.is_followed())
    site = deploy(SCHEMA, MAP)
    site.use_map(edge_line() + MAP)
    assert "has not purged the edge" in CliRunner().invoke(main, ["status"], env=site.environment()).output
