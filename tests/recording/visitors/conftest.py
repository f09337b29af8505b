import itertools
import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
import redis

from tests.harness import Site
from tests.reader.rig import fetch
from unstale.demo.servers import Redis

MAP = """
routes."/{rest:path}".reads = []
routes."/counted".record = true
routes."/translated".record = true
routes."/authored".record = true
routes."/first/translation".record = true
"""
SCHEMA = "create table posts (body text, views int); insert into posts values ('', 0)"
hosts = itertools.count()


@pytest.fixture(scope="module", params=["alone", "sentry"])
def deployment(request, postgres, tmp_path_factory):
    with psycopg.connect(postgres.url(), autocommit=True) as admin, Redis() as cache:
        admin.execute("drop database if exists visitors with (force)")
        admin.execute("create database visitors")
        with closing(Site(tmp_path_factory.mktemp("site"), postgres.url("visitors"), cache.url())) as site:
            site.execute(SCHEMA)
            site.use_map(MAP)
            site.install()
            site.start_worker()
            with subprocess.Popen(
                [sys.executable, "-m", "tests.recording.visitors.sites"],
                cwd=Path(__file__).parents[3],
                env=site.environment(WITH_SENTRY="yes" * (request.param == "sentry")),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            ) as process:
                site.ports = json.loads(process.stdout.readline())
                try:
                    yield site
                finally:
                    process.kill()


class Front:
    """One framework's site, under a host name that no other test has used."""

    def __init__(self, deployment, framework):
        self.deployment, self.framework = deployment, framework
        self._port, self._host = deployment.ports[framework], f"site{next(hosts)}.test"

    def get(self, path, method="GET", **headers):
        return fetch(self._port, path, method, host=self._host, **headers)

    def settle(self, path, **headers):
        """The first answer that is a hit, or that says why there will be none."""
        for _ in range(100):
            response = self.get(path, **headers)
            if response.cache not in ("new-url", "miss", "learning", "overtaken", "unconfirmed"):
                break
            if response.cache not in ("new-url", "miss"):
                self.deployment.sync()
        return response

    def warm(self, path):
        assert self.settle(path).cache == "hit", path

    def accepts(self, token, cookie):
        return self.get("/submit", "POST", cookie=f"csrftoken={cookie}", x_csrftoken=token).status == 200

    def all_in_redis(self):
        with redis.Redis.from_url(self.deployment.redis_url) as client:
            client.config_set("rdbcompression", "no")
            return b"".join(client.dump(key) or b"" for key in client.scan_iter())


@pytest.fixture(params=["django", "django-asgi", "flask", "fastapi"])
def site(request, deployment):
    return Front(deployment, request.param)


@pytest.fixture(params=["django", "django-asgi"])
def django(request, deployment):
    return Front(deployment, request.param)
