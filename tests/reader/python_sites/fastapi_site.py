import os
from contextlib import asynccontextmanager

import psycopg
from fastapi import FastAPI, Request
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.middleware.sessions import SessionMiddleware

from unstale.asgi import CacheMiddleware


@asynccontextmanager
async def lifespan(_):
    yield {"database_url": os.environ["DATABASE_URL"]}


site = FastAPI(lifespan=lifespan)
site.add_middleware(SessionMiddleware, secret_key="for tests")
site.add_middleware(GZipMiddleware, minimum_size=1)


async def query(request, sql, *params):
    async with await psycopg.AsyncConnection.connect(request.state.database_url) as connection:
        return await (await connection.execute(sql, params)).fetchone()


@site.get("/posts/{slug}")
async def post(request: Request, slug: str):
    (title,) = await query(request, "select slow_title(%s)", slug)
    name = request.session.get("name", "stranger")
    return HTMLResponse(f"<h1>{title}</h1><p>{name}</p>", 200 if title else 404)


@site.post("/posts/{slug}")
async def edit(request: Request, slug: str):
    title = (await request.body()).decode()
    await query(request, "update posts set title = %s where slug = %s returning 1", title, slug)
    return RedirectResponse(request.url.path, 303)


@site.get("/login/{name}")
def login(request: Request, name: str):
    request.session["name"] = name
    return RedirectResponse("/", 302)


app = CacheMiddleware(site)
