"""Read replicas that lag, restart, stop or follow another history."""

import shutil
import signal
import subprocess

import psycopg
import pytest

from tests.blog import ABOUT, MAP, RETITLE_A, SCHEMA, A, B
from tests.topologies import standby_of
from tests.waiting import eventually
from unstale.demo.servers import Postgres
from unstale.store.purge import purge_route


def ask(server, sql):
    with psycopg.connect(server.url(), autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.description and cursor.fetchone()[0]


def try_to_store(site, target):
    """After a flush the URL is new again, and its first request stores nothing in any case."""
    return [site.get(target).text for _ in range(2)][-1]


@pytest.fixture
def replicated(deploy, monkeypatch):
    """A site that renders from a standby, with A cached."""
    with Postgres(wal_keep_size="1GB") as primary, standby_of(primary) as replica:
        monkeypatch.setenv("REPLICA_URL", replica.url())
        site = deploy(SCHEMA, 'replicas = ["REPLICA_URL"]\n' + MAP, database_url=primary.url())
        site.render_url = replica.url()
        eventually(lambda: ask(replica, "select to_regclass('unstale.log') is not null"))
        eventually(lambda: site.hit(A))
        yield site, primary, replica
        site.stop_worker()


def test_a_page_rendered_from_a_lagging_replica_is_not_kept(replicated):
    site, _, replica = replicated
    ask(replica, "select pg_wal_replay_pause()")
    eventually(lambda: ask(replica, "select pg_get_wal_replay_pause_state()") == "paused")
    site.write("delete from posts where slug = 'a'")
    assert "Post A" in try_to_store(site, A)
    assert not site.cached(A)
    eventually(lambda: site.hit(B))  # the lag costs only the pages that changed

    site.stop_worker()
    site.start_worker()
    try_to_store(site, A)
    assert site.cached(A, B) == [B]

    ask(replica, "select pg_wal_replay_resume()")
    eventually(lambda: site.hit(A))
    assert site.get(A).status_code == 404


def test_a_page_from_a_replica_that_restarted_at_an_earlier_point_is_not_kept(replicated):
    site, primary, replica = replicated
    ask(primary, "checkpoint")
    site.write("update settings set motto = 'after the checkpoint'")
    eventually(lambda: site.hit(ABOUT))
    ask(replica, "checkpoint")
    ask(replica, "alter system set recovery_min_apply_delay = '1h'")  # from its next start
    site.write(RETITLE_A)
    eventually(lambda: site.hit(A))
    site.link.run(purge_route(None))
    eventually(lambda: site.hit(B))

    site.stop_worker()
    replica.stop(signal.SIGQUIT)
    replica.start()
    assert "Post A" in try_to_store(site, A)
    assert not site.cached(A)
    site.start_worker()
    try_to_store(site, A)
    assert not site.cached(A)


def test_a_replica_that_is_ahead_in_an_abandoned_history_has_not_caught_up(replicated):
    site, primary, _ = replicated
    primary.stop()
    subprocess.run(["cp", "-a", primary.data, primary.folder / "copy"], check=True)
    primary.start()
    site.write(f"create table bulk as select generate_series(1, 100000); {RETITLE_A}")
    eventually(lambda: "New A" in site.get(A).text)
    primary.stop()
    shutil.rmtree(primary.data)
    (primary.folder / "copy").rename(primary.data)
    primary.start()
    site.sync()
    for _ in range(3):  # each takes another look at the replica
        site.sync()
        assert "New A" in try_to_store(site, A)
        assert not site.cached(A)


def test_while_a_replica_is_down_pages_are_served_and_dropped_but_not_stored(replicated):
    site, primary, replica = replicated
    eventually(lambda: site.hit(B))
    replica.stop()
    site.render_url = primary.url()
    site.write(RETITLE_A)
    try_to_store(site, A)
    assert site.cached(A, B) == [B]
    replica.start()
    eventually(lambda: site.hit(A))
