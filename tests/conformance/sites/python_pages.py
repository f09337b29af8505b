"""What the WSGI site and the ASGI one share. The routes are in docs/agents.md."""

import json
import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import httpx
import psycopg

LIFETIMES = {"cache-control": "max-age=60", "cdn-cache-control": "max-age=60"}

client = httpx.Client(trust_env=False)


def run(sql, *arguments):
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as connection:
        return connection.execute(sql, arguments or None).fetchall()


def note(number):
    return run("select text from notes where id = %s", number)[0][0]


def page(name, headers, cookies, query):
    match name:
        case "ahead":
            run("select until from notes where id = 1")
        case "present":
            run("select id from notes where until > %s", datetime.now(UTC))
        case "failing":
            with suppress(psycopg.Error):
                run("select 1 / 0 from notes")
        case "rolled-back":
            with psycopg.connect(os.environ["DATABASE_URL"]) as connection:
                connection.execute("update notes set text = 'draft' where id = 2")
                connection.rollback()
        case "long":
            for _ in range(11):
                run(f"select id from notes where text = '{'x' * 100_000}'")
        case "file":
            return Path(os.environ["FILE"]).read_text()
        case "header":
            return headers["referer"]
        case "headers":
            return json.dumps({name.lower(): value for name, value in headers.items()})
        case "address":
            return headers["x-forwarded-for"]
        case "cookie":
            return cookies["theme"]
        case "parameter":
            return query["page"]
        case "call":
            response = client.request(query["method"], query["url"])
            said = {"status": response.status_code, "headers": dict(response.headers), "body": response.text}
            return json.dumps(said)
    return "done"
