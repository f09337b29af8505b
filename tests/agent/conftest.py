from contextlib import ExitStack
from functools import partial

import pytest

from tests.agent import running


def pytest_collection_modifyitems(items):
    """Whichever test comes first installs or builds the sites."""
    for item in items:
        if item.path.parent == running.SITES.parent:
            item.add_marker(pytest.mark.timeout(600))


@pytest.fixture
def behind_proxy(deploy, monkeypatch):
    running.install()
    monkeypatch.setenv("UNSTALE_AGENT_SECRET", running.SECRET)
    with ExitStack() as cleanup:
        yield partial(running.Deployment, deploy, cleanup)


@pytest.fixture
def express(db, database_url, redis_url):
    """The port of the Express site, with no proxy."""
    running.install()
    db.execute(running.ROWS)
    with running.node(
        running.EXPRESS, port := running.free_port(), DATABASE_URL=database_url, REDIS_URL=redis_url
    ):
        yield port
