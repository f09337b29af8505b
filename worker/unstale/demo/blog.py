"""A small blog as a plain ASGI app. It never tells the cache what has changed."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

import psycopg
from psycopg.rows import dict_row

from unstale.asgi import Receive, Scope, Send
from unstale.config import Map, Route
from unstale.demo import pages
from unstale.demo.pages import Page, Row

SLOW_SECONDS = 0.4  # stands in for the templates and queries of a real site
MAX_FORM_BYTES = 100_000
HEADERS = [
    (b"content-type", b"text/html; charset=utf-8"),
    (
        b"content-security-policy",
        b"default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'",
    ),
]
_FORM_PATH = re.compile(r"/posts/([^/]+)/(edit|comments|approve)")


class FormError(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


@dataclass(frozen=True)
class Blog:
    config: Map
    database_url: str
    wait_until_fresh: Callable[[], Awaitable[object]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        status, headers, body = 200, HEADERS, ""
        try:
            if scope["method"] == "POST":
                location = await self._write(scope["path"], await read_form(scope, receive))
                # The worker needs a few milliseconds, and the browser could be back sooner.
                await self.wait_until_fresh()
                status, headers = 303, [(b"location", location.encode())]
            elif scope["method"] in ("GET", "HEAD"):
                body = await self._document(await self._read(scope["path"]))
            else:
                raise FormError(501, "This blog takes only GET, HEAD and POST")
        except FormError as refused:
            status, body = refused.status, await self._document(pages.error(refused.message))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body.encode()})

    async def _read(self, path: str) -> Page:
        if found := self.config.match(path):
            return await self._render(*found)
        post, action = await self._find_post(path)
        if action == "edit":
            return pages.editor(post)
        waiting = "select id, name, body from comments where post_id = :id and not approved order by id"
        return pages.waiting(post, await self._run(waiting, id=post["id"]))

    async def _render(self, route: Route, params: dict[str, str]) -> Page:
        """A real site pastes its queries into the map. This one runs them from there."""
        await asyncio.sleep(SLOW_SECONDS)
        match route.pattern.text, [await self._run(sql, **params) for sql in route.reads]:
            case "/", [posts]:
                return pages.index(posts)
            case "/posts/{slug}", [[post], comments]:
                return pages.post(post, comments)
            case "/authors/{slug}", [[author], posts]:
                return pages.author(author, posts)
        raise FormError(404, "No such page")

    async def _write(self, path: str, form: dict[str, str]) -> str:
        """Returns where the visitor goes next."""
        post, action = await self._find_post(path)
        url = pages.post_url(post["slug"])
        if action == "comments":
            insert = "insert into comments (post_id, name, body) values (:post, :name, :body)"
            await self._run(insert, post=post["id"], **_fields(form, "name", "body"))
            return f"{url}/comments"
        if action == "edit":
            update = "update posts set title = :title, body = :body where id = :post"
            await self._run(update, post=post["id"], **_fields(form, "title", "body"))
        else:
            update = "update comments set approved = true where id = :id and post_id = :post"
            await self._run(update, post=post["id"], **_fields(form, "id"))
        return url

    async def _find_post(self, path: str) -> tuple[Row, str]:
        if found := _FORM_PATH.fullmatch(path):
            for post in await self._run("select * from posts where slug = :slug", slug=found[1]):
                return post, found[2]
        raise FormError(404, "No such page")

    async def _document(self, page: Page) -> str:
        return pages.document(await self._run(self.config.reads[0]), page)

    async def _run(self, sql: str, **params: Any) -> list[Row]:
        async with await psycopg.AsyncConnection.connect(self.database_url, row_factory=dict_row) as conn:
            try:
                cursor = await conn.execute(re.sub(r":(\w+)", r"%(\1)s", sql), params)
            except psycopg.DataError:
                raise FormError(400, "The database cannot take that value") from None
            return await cursor.fetchall() if cursor.description else []


async def read_form(scope: Scope, receive: Receive) -> dict[str, str]:
    if _is_cross_site(dict(scope["headers"])):
        raise FormError(403, "Forms must be sent from this blog")
    body, more = b"", True
    while more:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise FormError(400, "The form was cut short")
        body, more = body + message.get("body", b""), message.get("more_body", False)
        if len(body) > MAX_FORM_BYTES:
            raise FormError(413, f"The form is longer than {MAX_FORM_BYTES:,} bytes")
    return dict(parse_qsl(body.decode(errors="replace")))


def _is_cross_site(headers: dict[bytes, bytes]) -> bool:
    """A client that sends neither header is no browser, so no other site can steer it."""
    if site := headers.get(b"sec-fetch-site"):
        return site != b"same-origin"
    return b"origin" in headers and headers[b"origin"].partition(b"://")[2] != headers.get(b"host")


def _fields(form: dict[str, str], *names: str) -> dict[str, str]:
    # Browsers send CRLF, which would make an untouched text count as changed.
    fields = {name: form.get(name, "").replace("\r\n", "\n").strip() for name in names}
    if empty := [name for name, value in fields.items() if not value]:
        raise FormError(400, f"The {empty[0]} is empty")
    return fields
