"""Real servers for every test. Each test gets a database of its own and an empty Redis."""

import gc
import itertools
import os
import threading

import psycopg
import pytest
import redis
from hypothesis import HealthCheck, settings

from tests.patience import wait_for_lookups
from unstale.demo.servers import Postgres, Redis

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

databases = itertools.count()


def pytest_collection_finish():
    """Each full collection of garbage would walk all the frameworks and tests that have been imported."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch):
    """A developer's own DATABASE_URL must never receive a test's writes."""
    for name in list(os.environ):
        if name.startswith("UNSTALE_") or name in ("DATABASE_URL", "REDIS_URL"):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def no_release_by_digest(monkeypatch):
    """A reader in this process would make a digest of the whole checkout."""
    for driver in ("asgi", "wsgi", "fragments"):
        monkeypatch.setattr(f"unstale.{driver}.find_release", lambda: os.environ.get("UNSTALE_RELEASE", ""))


@pytest.fixture
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    """For tests of commands. They look for a map where they run, and `init` reads each Python file there."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def postgres():
    """Autovacuum would visit some test at random, with its locks, its snapshot and new statistics."""
    with Postgres(autovacuum="off") as server:
        yield server


@pytest.fixture(scope="session")
def redis_server():
    with Redis() as server:
        yield server


@pytest.fixture
def database_url(postgres):
    name = f"test_{next(databases)}"
    with psycopg.connect(postgres.url(), autocommit=True) as admin:
        admin.execute(f"create database {name}")
        yield postgres.url(name)
        admin.execute(f"drop database {name} with (force)")


@pytest.fixture
def db(database_url):
    with psycopg.connect(database_url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def redis_url(redis_server):
    for thread in threading.enumerate():
        if thread.name == "unstale-tally":  # an earlier test's reader is about to report its counts
            thread.cancel()
            if thread.is_alive():  # one that has yet to start will now do nothing
                thread.join()
    with redis.Redis.from_url(redis_server.url()) as client:
        client.flushall()
    return redis_server.url()


@pytest.fixture
def deploy(tmp_path, database_url, redis_url, monkeypatch):
    """Creates a schema, installs a map and starts a worker. By default, on the shared servers."""
    wait_for_lookups(monkeypatch)
    sites = []

    def deploy(schema, map_text, *, database_url=database_url, redis_url=redis_url, worker=True):
        from tests.harness import Site

        folder = tmp_path / f"site{len(sites)}"
        folder.mkdir()
        sites.append(site := Site(folder, database_url, redis_url))
        site.execute(schema)
        site.use_map(map_text)
        site.install()
        if worker:
            site.start_worker()
        return site

    yield deploy
    for site in sites:
        site.close()
