"""A small blog as a plain ASGI app. It never tells the cache what it reads, or what has changed."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg.rows import dict_row

from unstale.asgi import Receive, Scope, Send
from unstale.demo import pages
from unstale.demo.pages import Row

Database = psycopg.AsyncConnection[Row]

SLOW_SECONDS = 0.4  # stands in for the templates and queries of a real site
# A draft has no time, and a scheduled post's has not come. Every query of posts starts from here.
PUBLISHED = "posts p join authors a on a.id = p.author_id where p.published_at <= now()"
BYLINE = "p.slug, p.title, p.published_at, a.name as author, a.slug as author_slug"
LIST = f"select {BYLINE}, p.summary from {PUBLISHED}"
POST = f"select {BYLINE}, p.body from {PUBLISHED} and p.slug = %s"
COMMENTS = """select c.name, c.body from comments c join posts p on p.id = c.post_id
              where p.slug = %s order by c.id"""


class BlogError(Exception):
    """What the visitor is told in place of what they asked for."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status, self.message = status, message


@dataclass(frozen=True)
class Blog:
    database_url: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if scope["method"] not in ("GET", "HEAD"):
                raise BlogError(501, "This blog takes only GET and HEAD.")
            await asyncio.sleep(SLOW_SECONDS)
            async with connect(self.database_url) as db:
                status, html = 200, await render(db, scope["path"])
        except BlogError as error:
            status, html = error.status, pages.error(error.message)
        headers = [(b"content-type", b"text/html; charset=utf-8")]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": html.encode()})


async def render(db: Database, path: str) -> str:
    match path.split("/")[1:]:
        case [""]:
            return pages.front(await rows(db, f"{LIST} order by p.published_at desc, p.id limit 5"))
        case ["posts", slug]:
            return pages.post(one(await rows(db, POST, slug)), await rows(db, COMMENTS, slug))
        case ["authors", slug]:
            author = one(await rows(db, "select name, bio from authors where slug = %s", slug))
            posts = await rows(db, f"{LIST} and a.slug = %s order by p.published_at desc, p.id", slug)
            return pages.author(author, posts)
    raise BlogError(404, "No such page.")


async def site_map(db: Database, most: int) -> dict[str, str]:
    """The names of the blog's pages, by their paths. It has the `most` latest posts, and their authors."""
    posts = await rows(db, f"{LIST} order by p.published_at desc, p.id limit %s", most)
    names = {"/": "The front page"}
    names |= {pages.post_url(post): post["title"] for post in posts}
    names |= {pages.author_url(post): f"Posts by {post['author']}" for post in posts}
    return names


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Database]:
    """One transaction, which commits if the block raises nothing."""
    try:
        async with await psycopg.AsyncConnection.connect(url, row_factory=dict_row, connect_timeout=5) as db:
            yield db
    except psycopg.DataError:
        raise BlogError(400, "The database cannot take that value.") from None
    except psycopg.OperationalError:
        raise BlogError(503, "The blog cannot reach Postgres. Restart the demo.") from None
    except psycopg.Error as error:
        advice = "Undo your change to the tables, or restart the demo."
        raise BlogError(500, f"Postgres says: {error.diag.message_primary}. {advice}") from None


async def rows(db: Database, sql: str, *values: Any) -> list[Row]:
    cursor = await db.execute(sql, values)
    return await cursor.fetchall()


def one(found: list[Row]) -> Row:
    if not found:
        raise BlogError(404, "No such page.")
    return found[0]
