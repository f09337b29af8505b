from contextlib import ExitStack

import psycopg
import pytest

from tests.capture.watching import POSTS_TABLE, install, watch
from unstale import capture
from unstale.demo.servers import Postgres


@pytest.fixture
def db(database_url):
    with capture.connect(database_url) as connection:
        yield connection


@pytest.fixture
def session(database_url):
    """Opens another connection, as the application would."""
    with ExitStack() as stack:

        def session(**settings):
            connection = psycopg.connect(database_url, autocommit=True, **settings)
            stack.callback(connection.close)
            return connection

        yield session


@pytest.fixture
def posts(db):
    """One post. The trigger watches its title and captures its id."""
    db.execute(f"{POSTS_TABLE}; insert into posts values (1, 'one', 'One')")
    install(db, watch())


@pytest.fixture(scope="session")
def special_postgres():
    """For two-phase commit and logical replication."""
    with Postgres(max_prepared_transactions=2, wal_level="logical", wal_retrieve_retry_interval=50) as server:
        yield server
