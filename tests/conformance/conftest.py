"""Starts each agent's site once. To try an agent of your own, put the command of its site in AGENT_SITE."""

import os
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psycopg
import pytest

from tests.agent import running
from tests.conformance.mock_api import MockApi
from tests.conformance.wire import RELEASE, SECRET
from unstale.demo.servers import free_port

FOLDER = Path(__file__).parent / "sites"
NOTES = """
create table notes (id int primary key, text text, until timestamptz);
insert into notes select id, 'note ' || id, '2100-01-01 00:00Z' from generate_series(1, 20) id;
"""


class Site(NamedTuple):
    command: str  # for a shell, in FOLDER
    follows: bool = True  # whether its agent obeys UNSTALE_FOLLOW
    prepare: object = None  # a function to call first


_NODE = (
    f'NODE_PATH="{running.SITES}/node_modules" exec node --require "{running.PACKAGE}/register.js" node.js'
)
_PYTHON = f'exec "{sys.executable}" -m'
SITES = {
    "node-fetch": Site(f"CLIENT=fetch {_NODE}", prepare=running.install),
    "node-http": Site(f"CLIENT=http {_NODE}", prepare=running.install),
    "wsgi": Site(f"{_PYTHON} flask --app wsgi_site run --port $PORT", follows=False),
    "asgi": Site(f"{_PYTHON} uvicorn asgi_site:application --port $PORT --no-access-log", follows=False),
}
if "AGENT_SITE" in os.environ:
    SITES = {"own": Site(os.environ["AGENT_SITE"])}


def pytest_generate_tests(metafunc):
    """A test that takes `follower` runs only on the agents that follow calls."""
    if "site" in metafunc.fixturenames:
        names = [name for name in SITES if SITES[name].follows or "follower" not in metafunc.fixturenames]
        metafunc.parametrize("site", names, indirect=True)


def pytest_collection_modifyitems(items):
    """Whichever test comes first may have to install a site."""
    for item in items:
        if item.path.parent == FOLDER.parent:
            item.add_marker(pytest.mark.timeout(600))


@pytest.fixture(scope="package")
def api():
    """The origin that the sites follow."""
    with MockApi() as server:
        yield server


@pytest.fixture(scope="package")
def start_site(postgres, api, tmp_path_factory):
    (file := tmp_path_factory.mktemp("conformance") / "motto.txt").write_text("a motto")
    with psycopg.connect(postgres.url(), autocommit=True) as admin:
        admin.execute("drop database if exists conformance with (force)")
        admin.execute("create database conformance")
    with psycopg.connect(url := postgres.url("conformance")) as connection:
        connection.execute(NOTES)
    env = {"DATABASE_URL": url, "FILE": str(file), "UNSTALE_FOLLOW": api.origin}
    env |= {"UNSTALE_AGENT_SECRET": SECRET, "UNSTALE_RELEASE": RELEASE}

    with ExitStack() as cleanup:

        @cache
        def start(name):
            if SITES[name].prepare:
                SITES[name].prepare()
            port = free_port()
            command = ["sh", "-c", SITES[name].command]
            cleanup.enter_context(
                running.serving(command, port, os.environ | env | {"PORT": str(port)}, FOLDER)
            )
            return port

        yield start


@pytest.fixture
def site(request, start_site):
    """Its port."""
    return start_site(request.param)


@pytest.fixture
def follower(site):
    return site
