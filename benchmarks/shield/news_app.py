"""A news site that renders three pages at a time, in 200 ms each. It sleeps, so that takes no CPU."""

import os
import time
from pathlib import Path

from psycopg_pool import ConnectionPool

RENDER_SECONDS, AT_ONCE = 0.2, 3
PAGE = "<!doctype html><title>{title}</title><nav>{menu}</nav><p>{body}<footer>{release}</footer>"


def make_site():
    # A render holds a connection throughout, so the others queue here. A hit in the middleware needs none.
    pool = ConnectionPool(os.environ["DATABASE_URL"], min_size=AT_ONCE, open=True, timeout=60)
    pool.wait()
    log = os.open(os.environ["RENDERS"], os.O_WRONLY | os.O_APPEND)
    release, is_failing = os.environ["UNSTALE_RELEASE"], "FAILING" in os.environ

    def site(environ, start_response):
        os.write(log, f"{time.monotonic()}\n".encode())  # before the queue, which would smooth a burst
        if is_failing:
            start_response("503 Service Unavailable", [("content-length", "0")])
            return []
        id = int(environ["PATH_INFO"].removeprefix("/articles/"))
        with pool.connection() as conn:
            # The rows are read last, so a render that began before nginx was emptied stores no old page.
            time.sleep(RENDER_SECONDS)
            menu = " ".join(label for (label,) in conn.execute("select label from menu order by id"))
            title, body = conn.execute("select title, body from articles where id = %s", [id]).fetchone()
        page = PAGE.format(title=title, menu=menu, body=body, release=release).encode()
        headers = [("content-type", "text/html; charset=utf-8"), ("content-length", str(len(page)))]
        start_response("200 OK", [*headers, ("x-rendered", str(time.monotonic()))])
        return [page]

    return site


def plain():
    return _announce(make_site())


def with_unstale():
    from unstale.wsgi import CacheMiddleware

    return _announce(CacheMiddleware(make_site()))


def _announce(application):
    Path(os.environ["READY"]).touch()
    return application
