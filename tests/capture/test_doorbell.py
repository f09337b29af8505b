"""Waiting for changes. A wait of FOREVER that is never ended fails by the test's time-out."""

import socket
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.capture.watching import POSTS, SCHEMA, drained, one
from tests.topologies import PgBouncer
from tests.waiting import eventually
from unstale import capture
from unstale.capture import doorbell as module

FOREVER = 600
WRITE = "insert into posts values (2)"


@pytest.fixture
def patient_probe(monkeypatch):
    """A loaded machine must not look like a pooler."""
    monkeypatch.setattr(module, "PROBE_TIMEOUT", FOREVER)


@pytest.fixture
def doorbell(posts, database_url, monkeypatch, patient_probe):
    """With no heartbeat, which would find a change that failed to ring."""
    monkeypatch.setattr(module, "HEARTBEAT", FOREVER)
    monkeypatch.setattr(module, "IDLE_LIMIT", 3 * FOREVER)
    with capture.Doorbell(database_url, SCHEMA) as doorbell:
        yield doorbell


def asleep(db):
    query = "select count(*) from pg_locks where locktype = 'advisory' and mode = 'ExclusiveLock'"
    return bool(one(db, query))


def fall_asleep(db, doorbell):
    eventually(lambda: doorbell.wait(0.01) or asleep(db))


def rings(db, session):
    """Whether a write sends a notification now."""
    listener = session()
    listener.execute(f"listen {SCHEMA}")
    db.execute(WRITE)
    db.execute(f"notify {SCHEMA}, 'end'")
    return next(listener.notifies()).payload != "end"


def test_a_commit_wakes_the_sleeper_again_and_again(db, doorbell):
    assert doorbell.mode == "listen"
    with ThreadPoolExecutor() as pool:
        for _ in range(3):
            waiting = pool.submit(doorbell.wait, FOREVER)
            eventually(lambda: asleep(db))
            assert not waiting.done()
            db.execute(WRITE)
            waiting.result()
            assert POSTS in drained(db)


def test_a_writer_that_began_before_the_sleep_is_not_slept_through(db, doorbell, session):
    writer = session()
    writer.execute(f"begin; {WRITE}")
    doorbell.wait(0.1)
    assert not asleep(db)
    writer.execute("commit")
    doorbell.wait(FOREVER)
    assert POSTS in drained(db)


def test_no_commit_is_lost_between_sleeping_and_polling(db, doorbell, session):
    def write(conn):
        for number in range(150):
            conn.execute(f"{WRITE}; select pg_sleep({number % 50 == 0:d} * 0.05)")

    seen = 0
    with ThreadPoolExecutor() as pool:
        for _ in range(2):
            pool.submit(write, session())
        while seen < 300:
            doorbell.wait(FOREVER)
            seen += len(drained(db).get(POSTS, ()))
    assert seen == 300


def test_writers_ring_only_while_the_worker_sleeps(db, doorbell, session):
    assert not rings(db, session)
    drained(db)
    fall_asleep(db, doorbell)
    assert rings(db, session)


def test_under_steady_writes_the_ringing_stops(db, doorbell, session):
    fall_asleep(db, doorbell)

    def burst():
        for _ in range(2 * module.BUSY_RINGS):
            db.execute(WRITE)
        doorbell.wait(FOREVER)
        return not asleep(db)

    eventually(burst)
    assert not rings(db, session)


def test_after_a_busy_batch_it_only_pauses_but_a_sleeper_still_waits_for_a_ring(db, doorbell):
    doorbell.wait(FOREVER, changes=module.BUSY_CHANGES)
    assert not asleep(db)
    fall_asleep(db, doorbell)
    db.execute(WRITE)
    doorbell.wait(FOREVER, changes=module.BUSY_CHANGES)
    assert len(doorbell.rings) == 1


def test_an_interrupt_ends_the_wait(db, doorbell):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.send(b"x")
        doorbell.wait(FOREVER, ours)
        fall_asleep(db, doorbell)
        doorbell.wait(FOREVER, ours)


@pytest.mark.usefixtures("patient_probe")
def test_a_frozen_worker_loses_the_lock_and_carries_on_when_it_thaws(db, posts, database_url, monkeypatch):
    monkeypatch.setattr(module, "IDLE_LIMIT", 2)
    monkeypatch.setattr(module, "HEARTBEAT", 1.8)
    with capture.Doorbell(database_url, SCHEMA) as doorbell:
        fall_asleep(db, doorbell)
        eventually(lambda: not asleep(db))
        db.execute(WRITE)
        doorbell.wait(FOREVER)


def test_a_lost_connection_is_an_error(db, doorbell):
    fall_asleep(db, doorbell)
    db.execute("select pg_terminate_backend(%s)", [doorbell.conn.info.backend_pid])
    with pytest.raises(psycopg.OperationalError):
        doorbell.wait(FOREVER)


def test_behind_a_transaction_pooler_it_polls_and_takes_no_lock(db, posts, postgres):
    with PgBouncer(postgres) as pooler, capture.Doorbell(pooler.url(db.info.dbname), SCHEMA) as doorbell:
        assert (doorbell.mode, "pooler" in doorbell.reason) == ("poll", True)
        doorbell.wait(0.1)
        assert not asleep(db)
        db.execute(WRITE)
        doorbell.wait(FOREVER)
        with capture.connect(pooler.url(db.info.dbname)) as pooled:
            assert POSTS in drained(pooled)
