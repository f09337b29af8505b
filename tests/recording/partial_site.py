"""A site in a process of its own, since an integration is installed or not for the life of a process.

It answers each path on its input with its Cache-Status. The last part of the path names the view.
"""

import asyncio
import logging
import os
import sys

import asyncpg
import httpx
import jwt
import psycopg
import psycopg2
import sqlalchemy

from unstale.wsgi import CacheMiddleware

URL, SQL = os.environ["DATABASE_URL"], "select title from posts where id = 1"
conn = psycopg.connect(URL, autocommit=True)
engine = sqlalchemy.create_engine("sqlite://")  # so that no driver of Postgres answers for it
sqlalchemy.__version__ = "1.4.54"


def through_sqlalchemy():
    with engine.connect() as connection:
        connection.execute(sqlalchemy.text("select 1"))


def through_psycopg2():
    psycopg2.connect(URL).cursor().execute(SQL)


async def _through_asyncpg():
    connection = await asyncpg.connect(URL)
    await connection.fetch(SQL)
    await connection.close()


VIEWS = {
    "psycopg": lambda: None,
    "sqlalchemy": through_sqlalchemy,
    "psycopg2": through_psycopg2,
    "asyncpg": lambda: asyncio.run(_through_asyncpg()),
    "pyjwt": lambda: jwt.encode({}, "s" * 32),
}


def site(environ, start_response):
    VIEWS[environ["PATH_INFO"].rpartition("/")[2]]()
    title = conn.execute(SQL).fetchone()[0]
    start_response("200 OK", [])
    return [title.encode()]


logging.basicConfig(filename=sys.argv[1])
client = httpx.Client(transport=httpx.WSGITransport(CacheMiddleware(site)))
for url in sys.stdin:
    print(client.get(url.strip()).headers["cache-status"], flush=True)
