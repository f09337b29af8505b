"""A small blog as a plain ASGI app. It never tells the cache what it reads, or what has changed."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg.rows import dict_row

from unstale.asgi import Receive, Scope, Send
from unstale.demo import forms, pages
from unstale.demo.forms import BlogError, Form
from unstale.demo.pages import Page, Row

Database = psycopg.AsyncConnection[Row]

SLOW_SECONDS = 0.4  # stands in for the templates and queries of a real site
# A draft has no time, and a scheduled post's has not come. Every query of posts starts from here.
PUBLISHED = "posts p join authors a on a.id = p.author_id where p.published_at <= now()"
BYLINE = "p.slug, p.title, p.published_at, a.name as author, a.slug as author_slug"
LIST = f"select {BYLINE}, p.summary from {PUBLISHED}"


@dataclass(frozen=True)
class Blog:
    database_url: str
    wait_until_fresh: Callable[[], Awaitable[object]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"].split("/")[1:]
        status, headers = 200, [(b"content-type", b"text/html; charset=utf-8")]
        form: Form = {}
        settings: list[Row] = []
        try:
            if scope["method"] not in ("GET", "HEAD", "POST"):
                raise BlogError(501, "This blog takes only GET, HEAD and POST")
            if posted := scope["method"] == "POST":
                form = await forms.read_form(scope, receive)
            async with connect(self.database_url) as db:
                settings = await rows(db, "select name, motto from settings")
                answer = await (write(db, path, form) if posted else read(db, path))
        except BlogError as error:
            status, answer = error.status, refusal(path, form, error)
        if isinstance(answer, str):
            # The worker needs a few milliseconds, and the browser could be back sooner.
            await self.wait_until_fresh()
            status, headers, body = 303, [(b"location", answer.encode())], ""
        else:
            body = pages.document(settings, answer)
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body.encode()})


async def read(db: Database, path: list[str]) -> Page:
    match path:
        case ["posts", slug, "edit"]:
            return pages.editor(slug, opened(await find_post(db, slug)))
        case ["posts", slug, "comments"]:
            return pages.waiting(await find_post(db, slug), await comments(db, slug, "not c.approved"))
    await asyncio.sleep(SLOW_SECONDS)
    match path:
        case [""]:
            return await index(db, 1)
        case ["page", number] if re.fullmatch("[1-9][0-9]{0,8}", number):
            return await index(db, int(number))
        case ["posts", slug]:
            return pages.post(await find_post(db, slug), await comments(db, slug, "c.approved"))
        case ["authors", slug]:
            author = one(await rows(db, "select name, bio from authors where slug = %s", slug))
            posts = await rows(db, f"{LIST} and a.slug = %s order by p.published_at desc", slug)
            return pages.author(author, posts)
    raise BlogError(404, "No such page")


async def write(db: Database, path: list[str], form: Form) -> str:
    """Returns where the visitor goes next."""
    match path:
        case ["posts", slug, "edit"]:
            await edit(db, slug, form)
        case ["posts", slug, "comments"]:
            name, body = forms.check(form, forms.COMMENT).values()
            # A double click sends the same ticket and text twice. Two visitors never hold the same ticket.
            receipt = forms.digest(form["ticket"], name, body) if "ticket" in form else None
            insert = """insert into comments (post_id, name, body, receipt) values (%s, %s, %s, %s)
                        on conflict (receipt) do nothing"""
            await rows(db, insert, (await find_post(db, slug))["id"], name, body, receipt)
            return f"{pages.post_url(slug)}/comments"
        case ["posts", slug, "approve"]:
            update = "update comments set approved = true where id = %s and post_id = %s"
            await rows(db, update, form.get("id"), (await find_post(db, slug))["id"])
        case ["posts", slug, "try"] if change := pages.EXPERIMENTS.get(form.get("column", "")):
            await rows(db, f"update posts set {change} where id = %s", (await find_post(db, slug))["id"])
            if re.fullmatch(r"/(\w[!-~]*)?", back := form.get("back", ""), re.ASCII):  # on this site
                return f"{back}#written"
        case _:
            raise BlogError(404, "No such page")
    return pages.post_url(slug)


def refusal(path: list[str], form: Form, error: BlogError) -> Page:
    """Whatever went wrong, what the visitor typed comes back in its form."""
    match path:
        case ["posts", slug, "edit"] if form:
            return pages.editor(slug, form, error)
        case ["posts", slug, "comments"] if form:
            return pages.unsent_comment(slug, form, error)
    return pages.error(error)


async def index(db: Database, number: int) -> Page:
    latest = f"{LIST} order by p.published_at desc, p.id limit {pages.PER_PAGE}"
    if number == 1:
        return pages.index(await rows(db, latest), number)
    return pages.index(await rows(db, f"{latest} offset %s", (number - 1) * pages.PER_PAGE), number)


async def find_post(db: Database, slug: str, lock: str = "") -> Row:
    return one(await rows(db, f"select p.id, {BYLINE}, p.body from {PUBLISHED} and p.slug = %s {lock}", slug))


async def comments(db: Database, slug: str, which: str) -> list[Row]:
    query = f"""select c.id, c.name, c.body from comments c join posts p on p.id = c.post_id
                where p.slug = %s and {which} order by c.id"""
    return await rows(db, query, slug)


def opened(post: Row) -> Form:
    """The editor's fields, each with a digest by which a later save can tell that it has changed."""
    fields = {name: forms.as_typed(name, post[name]) for name in forms.EDITOR}
    return fields | {f"{name}_was": forms.digest(text) for name, text in fields.items()}


async def edit(db: Database, slug: str, form: Form) -> None:
    """If someone else has changed the post, it saves nothing, and brings `form` up to date."""
    typed = forms.check(form, forms.EDITOR)
    post = await find_post(db, slug, "for update of p")
    now, clashes = opened(post), []
    for name, label in forms.EDITOR.items():
        was = f"{name}_was"
        if typed[name] != now[name] and form.get(was, now[was]) != now[was]:
            clashes.append(f"“{label}”")
            # A field that the visitor left alone takes the new text. Otherwise that is shown beside theirs.
            form[name if forms.digest(typed[name]) == form[was] else f"{name}_now"] = now[name]
        form[was] = now[was]
    if clashes:
        message = f"Someone changed {' and '.join(clashes)} after you opened this editor"
        raise BlogError(
            409, message, "Nothing was saved. Their change and yours are below: check them, and save."
        )
    title, body = (post[name] if text == now[name] else text for name, text in typed.items())
    await rows(db, "update posts set title = %s, body = %s where id = %s", title, body, post["id"])


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Database]:
    """One transaction, which commits if the block raises nothing."""
    try:
        async with await psycopg.AsyncConnection.connect(url, row_factory=dict_row, connect_timeout=5) as db:
            yield db
    except psycopg.DataError:
        raise BlogError(400, "The database cannot take that value") from None
    except psycopg.OperationalError:
        advice = "Start Postgres, and try again. Under “unstale demo”, press Ctrl-C and run it anew."
        raise BlogError(503, "The blog cannot reach Postgres", advice) from None
    except psycopg.Error as error:
        advice = (
            f"It says: {error.diag.message_primary}. Undo your change to the tables, or restart the demo."
        )
        raise BlogError(500, "Postgres refused the blog's SQL", advice) from None


async def rows(db: Database, sql: str, *values: Any) -> list[Row]:
    cursor = await db.execute(sql, values)
    return await cursor.fetchall() if cursor.description else []


def one(found: list[Row]) -> Row:
    if not found:
        raise BlogError(404, "No such page")
    return found[0]
