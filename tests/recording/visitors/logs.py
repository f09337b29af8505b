"""Renders the sites' pages with no cache. For each request on its input, it prints the page and its log."""

import asyncio
import json
import sys

import httpx
import msgspec

from tests.recording.reading import recorded
from tests.recording.visitors.sites import SITES
from unstale import wsgi
from unstale.recording.python.recorder import running
from unstale.recording.python.request import watch_environ, watch_scope


def get(framework, target, headers):
    _, reader, site = SITES[framework]
    request = httpx.Request("GET", f"http://site.test{target}", headers=headers)

    def wsgi_site(environ, start_response):
        return site(watch_environ(environ, running().log), start_response)

    async def asgi_site(scope, receive, send):
        await site(watch_scope(scope, running().log), receive, send)

    async def ask_asgi():
        return await httpx.AsyncClient(transport=httpx.ASGITransport(asgi_site)).send(request)

    if reader is wsgi:
        return httpx.Client(transport=httpx.WSGITransport(wsgi_site)).send(request)
    return asyncio.run(ask_asgi())


def report(request):
    responses = []
    _, log = recorded(lambda: responses.append(get(*request)))
    page = f"{responses[0].text} {responses[0].headers.get('location', '')}"
    return msgspec.json.encode([page, log]).decode()


if __name__ == "__main__":
    for line in sys.stdin:
        print(report(json.loads(line)), flush=True)
