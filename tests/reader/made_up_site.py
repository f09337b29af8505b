"""Serves made-up pages through Werkzeug and Starlette, and keeps a note of each render."""

from dataclasses import dataclass, field

from starlette.requests import Request as StarletteRequest
from starlette.responses import Response, StreamingResponse
from werkzeug.wrappers import Request as WerkzeugRequest

from tests.reader.made_up import Input, answer
from unstale.recording.python.request.watcher import parsing

OWN = "x-request-id"  # every visitor sends it and no key holds it, so it tells whose request the site has


@dataclass
class Render:
    headers: dict  # of its request
    lookups: set = field(default_factory=set)  # the inputs that it looked up, and the names in its Vary
    status: int = 0  # it stays so if the site crashes before its head
    can_be_shared: bool = False
    is_whole: bool = False

    @property
    def has_failed(self):
        return self.status in (429, 500) or not self.is_whole

    @property
    def is_from_key(self):
        return OWN not in self.headers


class MadeUpSite:
    """One release of it. `data` has each path's rows and files, and all releases add to `renders`."""

    version = 0  # the rig counts changes in it

    def __init__(self, pages, data, renders, behind_proxy):
        self.pages, self._data, self._renders, self._behind_proxy = pages, data, renders, behind_proxy

    def wsgi(self, environ, start_response):
        request = WerkzeugRequest(environ)
        sources = {
            "header": lambda: request.headers,
            "cookie": lambda: request.cookies,
            "parameter": lambda: request.args,
            "address": lambda: {"client": request.remote_addr},
        }
        made = self._render(request.path, sources)
        start_response(f"{made.status} Made up", list(made.headers.items()))
        return list(made.parts) if self.pages[request.path].delivery == "whole" else made.parts

    async def asgi(self, scope, receive, send):
        request = StarletteRequest(scope, receive)

        def address():
            return request.headers["x-forwarded-for"] if self._behind_proxy else request.client.host

        sources = {
            "header": lambda: request.headers,
            "cookie": lambda: request.cookies,
            "parameter": lambda: request.query_params,
            "address": lambda: {"client": address()},
        }
        made = self._render(scope["path"], sources)

        async def stream():
            for part in made.parts:
                yield part

        if self.pages[scope["path"]].delivery == "whole":
            response = Response(b"".join(made.parts), made.status, made.headers)
        else:
            response = StreamingResponse(stream(), made.status, made.headers)
        await response(scope, receive, send)

    def _render(self, path, sources):
        with parsing():  # the test's own note is no lookup of the page's
            render = Render({name.lower(): str(value) for name, value in sources["header"]().items()})
        self._renders.append(render)

        def look_up(input):
            values = sources[input.kind]() if input.kind in sources else self._data[path][input.kind]
            if input.whole:
                values = {name.lower(): value for name, value in values.items()}
            render.lookups.add(input)
            return values.get(input.name.lower() if input.whole else input.name)

        def to_the_end(parts):
            yield from parts
            render.is_whole = True

        made = answer(self.pages[path], look_up)
        render.status, render.can_be_shared = made.status, made.can_be_shared
        render.lookups |= {Input("vary", name) for name in self.pages[path].vary}
        made.parts = to_the_end(made.parts)
        return made
