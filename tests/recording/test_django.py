import json
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.harness import HOST, patient
from tests.recording.conftest import MAP


@pytest.mark.parametrize("setup", [("psycopg2", "wsgi"), ("psycopg", "asgi")], ids="-".join)
def test_cursors_and_caches(record, setup):
    site = record(map_text=MAP + 'record.recompute = ["listed:"]')
    command = [sys.executable, Path(__file__).with_name("django_site.py"), *setup]
    env = site.environment(REDIS_URL=patient(site.redis_url))
    with subprocess.Popen(
        command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as django:

        def get(target):
            print(f"http://{HOST}{target}", file=django.stdin, flush=True)
            status, text = json.loads(django.stdout.readline())
            return httpx.Response(200, headers={"cache-status": status}, text=text)

        site.get = get
        pages = ("/raw/one", "/raw/two", "/listed/one", "/other/one")
        site.warm(*pages)
        site.write("update posts set title = 'New' where slug = 'one'")
        assert site.cached(*pages) == ["/raw/two"]

        site.warm(*pages)
        assert get("/raw/one").text == get("/listed/one").text == "New Three"
        assert get("/other/one").text == "One Three"  # as the site's own cache has it
        assert site.seconds_left("/other/one") <= 30 < site.seconds_left("/listed/one")
        assert 'starts with "other"' in site.explain("/other/one")["meaning"]

        site.warm("/count/one")
        assert site.seconds_left("/count/one") <= 30
