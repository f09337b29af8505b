"""Real frameworks under real servers, in several processes, with a database and a worker."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.harness import patient
from tests.reader.rig import fetch
from tests.waiting import eventually
from unstale.demo.servers import free_port
from unstale.release import COMMIT_VARIABLES

HERE = Path(__file__).parent
SCHEMA = """
create table posts (slug text primary key, title text);
insert into posts values ('שלום עולם', 'First'), ('other', 'Other');
create sequence renders;
create function slow_title(wanted text) returns text language sql as $$
  select nextval('renders'), pg_sleep(0.1);
  select title from posts where slug = wanted
$$
"""
MAP = """
origin = "http://127.0.0.1:{port}"
routes."/posts/{{slug}}" = {{ on_change = "render", reads = ["select title from posts where slug = :slug"] }}
"""
GUNICORN = "gunicorn --workers 2 --threads 8 --preload --bind 127.0.0.1:{port}"
UVICORN = "uvicorn --workers 2 --no-access-log --port {port}"
SERVERS = {
    "django-wsgi": f"{GUNICORN} django_site:wsgi_application",
    "django-asgi": f"{UVICORN} django_site:asgi_application",
    "flask": f"{GUNICORN} flask_site:app",
    "fastapi": f"{UVICORN} fastapi_site:app",
    "node": "unstale proxy --listen 127.0.0.1:{port}",
}
TEMPLATED_SITE = """
import flask
from unstale.wsgi import CacheMiddleware

site = flask.Flask(__name__)
site.get("/page")(lambda: flask.render_template("page.html"))
app = CacheMiddleware(site)
"""
RELEASE_VARIABLES = ("UNSTALE_RELEASE", *COMMIT_VARIABLES)
POST = "/posts/" + quote("שלום עולם")


def answers(port):
    try:
        return fetch(port, "/").status == 404
    except OSError:
        return False


@pytest.fixture(params=SERVERS)
def running(request, deploy, redis_url, tmp_path):
    """The deployment, and the port that visitors use."""

    def start(command, folder):
        process = cleanup.enter_context(subprocess.Popen(command, cwd=folder, env=environment))
        cleanup.callback(process.terminate)
        return process

    port = origin = free_port()
    if request.param == "node":
        origin = free_port()
    site = deploy(SCHEMA, MAP.format(port=origin), redis_url=patient(redis_url))
    environment = os.environ | {
        "DATABASE_URL": site.database_url,
        "REDIS_URL": site.redis_url,
        "UNSTALE_CONFIG": str(site.path),
        "NODE_ENV": "production",
        "XDG_RUNTIME_DIR": str(tmp_path),  # for gunicorn's control socket
    }
    with ExitStack() as cleanup:
        if request.param == "node":
            folder = shutil.copytree(HERE / "node_site", tmp_path / "node_site")
            subprocess.run(
                ["npm", "ci", "--no-audit", "--no-fund", "--ignore-scripts"], cwd=folder, check=True
            )
            start(["node", "server.js", str(origin)], folder)
        server = start(
            [sys.executable, "-m", *SERVERS[request.param].format(port=port).split()], HERE / "python_sites"
        )
        eventually(lambda: answers(port), 60)
        yield site, port
    assert request.param != "node" or server.returncode == 0  # the proxy stops cleanly


def test_a_deploy_gets_new_pages_and_a_restart_keeps_the_old(deploy, tmp_path):
    site, port = deploy(SCHEMA, 'routes."/page" = { reads = [], accept = ["unseen"] }'), free_port()
    environment = {name: value for name, value in os.environ.items() if name not in RELEASE_VARIABLES} | {
        "REDIS_URL": patient(site.redis_url),
        "UNSTALE_CONFIG": str(site.path),
        "XDG_RUNTIME_DIR": str(tmp_path),
    }
    (templates := tmp_path / "site" / "templates").mkdir(parents=True)
    (templates.parent / "app.py").write_text(TEMPLATED_SITE)

    def first_answer(template):
        (templates / "page.html").write_text(template)
        command = f"gunicorn --bind 127.0.0.1:{port} --access-logfile access.log app:app"
        with subprocess.Popen(
            [sys.executable, "-m", *command.split()], cwd=templates.parent, env=environment
        ) as server:
            try:
                eventually(lambda: answers(port), 60)
                first = fetch(port, "/page")
                eventually(lambda: fetch(port, "/page").cache == "hit")
            finally:
                server.terminate()
        return first.text, first.cache == "hit"

    assert list(map(first_answer, ("old", "old", "new"))) == [("old", False), ("old", True), ("new", False)]


def test_a_site_is_cached_fresh_and_private(running, pool, request):
    site, port = running

    def renders():
        return site.execute("select last_value from renders")[0][0]

    crowd = list(pool.map(lambda _: fetch(port, POST), range(100)))
    assert all("<h1>First</h1><p>stranger</p>" in response.text for response in crowd)
    assert renders() == 2  # the first visitor's own request, and then the page

    cookie = fetch(port, "/login/ann").headers["set-cookie"].partition(";")[0]
    assert "<p>ann</p>" in fetch(port, POST, cookie=cookie).text
    assert "<p>stranger</p>" in fetch(port, POST).text

    assert [fetch(port, f"/posts/{slug}").status for slug in ("new", "other") * 2] == [404, 200] * 2
    # That site has no agent, so its 404 may have been for this address alone, and is not stored.
    missing = [] if request.node.callspec.id == "node" else ["/posts/new"]
    eventually(lambda: len(site.cached("/posts/new", "/posts/other")) == 1 + len(missing))
    before = renders()
    site.write(
        "update posts set title = 'Second' where title = 'First'; insert into posts values ('new', 'New')"
    )
    dropped = [POST, *missing]
    eventually(lambda: len(site.cached(*dropped)) == len(dropped))  # by the worker, with no visitor
    titles = {POST: "Second", "/posts/new": "New", "/posts/other": "Other"}
    for target in (*dropped, "/posts/other"):
        response = fetch(port, target)
        assert (response.cache, f"<h1>{titles[target]}</h1>" in response.text) == ("hit", True)
    assert renders() == before + len(dropped)
    assert "<h1>New</h1>" in fetch(port, "/posts/new").text

    site.stop_worker()  # so that only the POST itself can drop the page
    assert fetch(port, POST, "POST", "Third").status == 303
    assert "<h1>Third</h1>" in fetch(port, POST).text
