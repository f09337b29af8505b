import json
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.harness import HOST, patient
from tests.recording.conftest import MAP

SCHEMA = """
create table django_site (id int primary key, domain text, name text);
create table auth_group (id int primary key, name text);
insert into django_site values (1, 'site.test', 'Old');
insert into auth_group values (1, 'Old');
"""
DECLARED = """
record.recompute = ["listed:"]
routes."/declared/{rest:path}".reads = ["posts", "django_site"]
"""


@pytest.fixture(params=[("psycopg2", "wsgi"), ("psycopg", "asgi")], ids="-".join)
def site(request, record):
    site = record(map_text=MAP + DECLARED, schema=SCHEMA)
    command = [sys.executable, Path(__file__).with_name("django_site.py"), *request.param]
    env = site.environment(REDIS_URL=patient(site.redis_url))
    with subprocess.Popen(
        command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as django:

        def get(target):
            print(f"http://{HOST}{target}", file=django.stdin, flush=True)
            status, text = json.loads(django.stdout.readline())
            return httpx.Response(200, headers={"cache-status": status}, text=text)

        site.get = get
        yield site


def test_cursors_and_caches(site):
    pages = ("/raw/one", "/raw/two", "/bare/one", "/bare/two", "/listed/one", "/template/one", "/other/one")
    site.warm(*pages)
    site.write("update posts set title = 'New' where slug = 'one'")
    assert site.cached(*pages) == ["/raw/two", "/bare/two", "/other/one"]

    site.warm(*pages)
    assert {site.get(f"/{kind}/one").text for kind in ("raw", "bare", "listed", "template")} == {"New Three"}
    assert site.get("/other/one").text == "One Three"  # as the site's own cache has it
    assert site.seconds_left("/other/one") <= 30 < site.seconds_left("/listed/one")
    assert 'starts with "other"' in site.explain("/other/one")["meaning"]

    site.warm("/site/a")
    site.write("update django_site set name = 'New'")
    assert not site.cached("/site/a")
    site.warm("/site/a")
    assert site.get("/site/a").text == "New Three"

    for page, reason in {
        "/count/one": "framework-cache",
        "/cacheops/a": "service",
        "/declared/template/one": "framework-cache",
        "/declared/other/one": "framework-cache",
        "/declared/site/a": "framework-cache",
    }.items():
        site.warm(page)
        assert site.seconds_left(page) <= 30, page
        assert site.explain(page)["short_lived"] == reason

    for page in ("/site/a", "/template/one", "/cold/a", "/sentry/a"):
        site.warm(page)
        assert site.seconds_left(page) > 30, site.explain(page)
    assert site.get("/sentry/a").text == "True Three"
