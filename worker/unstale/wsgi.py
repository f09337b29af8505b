"""The reader for WSGI sites: `application = CacheMiddleware(application)`, outside all other middleware."""

import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import lru_cache
from http.client import responses
from io import BytesIO
from typing import Any
from urllib.parse import unquote
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from unstale.reader.exchange import Exchange
from unstale.reader.flow import SAFE_METHODS, MapSource, Reader, log
from unstale.reader.key import CLIENT, Key
from unstale.reader.messages import Edits, Headers, Reply, Request, cache_status
from unstale.reader.orders import Report
from unstale.reader.target import spell_path
from unstale.reasons import Bypass
from unstale.recording.python.request import watch_environ
from unstale.release import find_release
from unstale.store.link import Link

# What servers put in an environ. The first kind is the same for all visitors, so a render keeps it.
# What is of neither kind, and not a variable of the process, may say who the visitor is.
_CONSTANT = re.compile(
    r"(wsgi|uwsgi|mod_wsgi)\.(?!input|request_|connection_)\w+|GATEWAY_INTERFACE|SERVER_(SOFTWARE|ADMIN)"
    r"|(CONTEXT_)?DOCUMENT_ROOT|CONTEXT_PREFIX|SCRIPT_FILENAME"
)
_ANONYMOUS = re.compile(
    r"(wsgi|uwsgi|mod_wsgi|apache|gunicorn|waitress|werkzeug|eventlet)\..+|(HTTP|SERVER|REQUEST|SCRIPT|PATH)_.+"
    r"|CONTENT_(TYPE|LENGTH)|QUERY_STRING|RAW_URI|REMOTE_(ADDR|HOST|PORT)|HTTPS|UWSGI_\w+|UNIQUE_ID"
    r"|SSL_(TLS_SNI|PROTOCOL|CIPHER)|PROXY_(PROTOCOL|ADDR|PORT)|ACTUAL_SERVER_PROTOCOL"
)


class CacheMiddleware:
    """Finds the map and Redis as the commands do, unless they are given."""

    def __init__(
        self, app: WSGIApplication, *, config: MapSource = None, redis_url: str | None = None
    ) -> None:
        self.app = app
        self._reader = Reader(config, redis_url, find_release())

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request, link = _read_request(environ), self._reader.link
        outcome = link.run(self._reader.look_up(request))
        while isinstance(outcome, Exchange):
            exchange = _WsgiExchange(outcome, link, self.app, environ, start_response)
            if exchange.replies():
                return exchange
            outcome = link.run(outcome.after())
        if isinstance(outcome, Bypass):
            return self._pass(request, outcome, environ, start_response)
        assert outcome  # an exchange that ends the request has replied
        reply = outcome.reply() if isinstance(outcome, Report) else outcome
        _start(reply, start_response)
        return [reply.body]

    def _pass(
        self, request: Request, why: Bypass, environ: WSGIEnvironment, start_response: StartResponse
    ) -> Iterable[bytes]:
        def label(status: str, headers: Headers, exc_info: Any = None) -> Callable[[bytes], object]:
            if request.method not in SAFE_METHODS:
                self._reader.link.run(self._reader.drop_written(request, int(status[:3]), _lower(headers)))
            return start_response(status, [*headers, cache_status(why)], exc_info)

        return self.app(_edit(environ, self._reader.passed(request, why)), label)


class _WsgiExchange:
    """Stands between the site and the server for one exchange. If it replies, it is the response's body."""

    def __init__(
        self,
        exchange: Exchange,
        link: Link,
        app: WSGIApplication,
        environ: WSGIEnvironment,
        start_response: StartResponse,
    ) -> None:
        self._exchange, self._link, self._run = exchange, link, link.run
        self._app, self._environ, self._start_response = app, environ, start_response
        self._head: tuple[int, Headers] | None = None
        self._begun = False
        self._body = self._drive()

    def replies(self) -> bool:
        """Runs the site until the visitor is answered, or the exchange is over."""
        return next(self._body, None) is not None

    def __iter__(self) -> Iterator[bytes]:
        return self._body

    def close(self) -> None:
        """The visitor has their response. What a spot check leads to is done in the time after it."""
        self._body.close()
        outcome = self._run(self._exchange.after())
        while isinstance(outcome, Exchange):
            _WsgiExchange(outcome, self._link, self._app, self._environ, self._start_response).replies()
            outcome = self._run(outcome.after())

    def _drive(self) -> Generator[bytes, None, None]:
        """Yields nothing if it does not reply. Otherwise an extra b"" says that it has."""
        exchange, render, started = self._exchange, self._exchange.render, False
        if exchange.edits is None:
            environ = _keyed_environ(self._environ, render.key)
        else:
            url = _url_variables(render.key) if exchange.at_key_url else {}
            environ = _edit({**self._environ, **url}, exchange.edits)
        result: Iterable[bytes] = ()
        try:
            with render.recorded():
                log_to = render.log
                watched = (
                    watch_environ(environ, log_to, own=exchange.edits is not None) if log_to else environ
                )
                result = self._app(watched, self._start)
                parts = iter(result)
            if isinstance(result, list | tuple):
                self._begin(sum(map(len, result)))
            more = True
            while more and not exchange.discarded:
                with render.recorded():
                    part = next(parts, None)
                more = part is not None
                output = self._take(part or b"", more)
                with exchange.sending():
                    if exchange.replied and not started:
                        started = True
                        yield b""
                    if output:
                        yield output
        except GeneratorExit:
            exchange.abandon()
            raise
        except Exception as error:
            if exchange.passes_on(error):
                raise
            if not exchange.discarded:
                log.warning("rendering %s from its key failed", render.key.url, exc_info=True)
        finally:
            self._run(exchange.end())
            if close := getattr(result, "close", None):
                close()

    def _start(self, status: str, headers: Headers, exc_info: Any = None) -> Callable[[bytes], object]:
        if exc_info and self._begun:
            raise exc_info[1]
        self._head = int(status[:3]), _lower(headers)
        return self._write

    def _write(self, part: bytes) -> None:
        if output := self._take(part, True):
            self._write_out(output)
        if self._exchange.discarded:
            raise BrokenPipeError("this render is discarded")

    def _begin(self, length: int | None = None) -> None:
        if self._begun:
            return
        if not self._head:
            raise RuntimeError("the site gave a body before it called start_response")
        self._begun, (status, headers) = True, self._head
        if length is not None and "content-length" not in dict(headers):
            headers.append(("content-length", str(length)))
        self._run(self._exchange.begin(status, headers))

    def _take(self, part: bytes, more: bool) -> bytes:
        """Returns what the visitor is to be sent now."""
        self._begin()
        if self._exchange.discarded:
            return b""
        relaying = self._exchange.replied
        if reply := self._run(self._exchange.feed(part, more)):
            self._write_out = _start(reply, self._start_response)
            return reply.body
        return part if relaying else b""


def _read_request(environ: WSGIEnvironment) -> Request:
    names, unknown = _layout(tuple(environ))
    headers = {name: environ[variable] for variable, name in names}
    if environ.get("CONTENT_TYPE", "") not in ("", "text/plain"):  # which wsgiref gives for none
        headers["content-type"] = environ["CONTENT_TYPE"]
    root = environ.get("SCRIPT_NAME", "")
    target = (environ.get("RAW_URI") or environ.get("REQUEST_URI") or "").partition("?")[0]
    path = root + environ.get("PATH_INFO", "")
    if "%" in target or target != path:
        target = spell_path(path.encode("latin-1", "replace"), target)
    if query := environ.get("QUERY_STRING"):
        target += "?" + query
    identities = [name for name in unknown if environ[name] != os.environ.get(name)]
    return Request(
        environ["REQUEST_METHOD"],
        environ["wsgi.url_scheme"],
        target,
        headers,
        environ.get("REMOTE_ADDR", ""),
        root and root.encode("latin-1", "replace").decode(errors="replace"),
        identities[0] if identities else "",
    )


@lru_cache(maxsize=256)
def _layout(variables: tuple[str, ...]) -> tuple[list[tuple[str, str]], list[str]]:
    """The variables that hold headers, with the headers' names; and the variables that we do not know."""
    headers = [name for name in variables if name.startswith("HTTP_") or name == "CONTENT_LENGTH"]
    return (
        [(name, name.removeprefix("HTTP_").replace("_", "-").lower()) for name in headers],
        [name for name in variables if not (_ANONYMOUS.fullmatch(name) or _CONSTANT.fullmatch(name))],
    )


def _keyed_environ(environ: WSGIEnvironment, key: Key) -> WSGIEnvironment:
    return {
        **{name: value for name, value in environ.items() if _is_constant(name, value)},
        **{_variable(name): value for name, value in key.headers},
        **_url_variables(key),
        "REQUEST_METHOD": "GET",
        "SERVER_PROTOCOL": "HTTP/1.1",
        "REMOTE_ADDR": CLIENT,
        "wsgi.input": BytesIO(),
    }


def _url_variables(key: Key) -> WSGIEnvironment:
    path, _, query = key.address.target.partition("?")
    root, secure = key.variant.root.encode().decode("latin-1"), key.variant.scheme == "https"
    name, _, port = re.sub(r":(?=\d+$)", " ", key.address.host).partition(" ")
    return {
        **{_variable(name): value for name, value in key.url_headers.items()},
        "SCRIPT_NAME": root,
        "PATH_INFO": unquote(path, "latin-1").removeprefix(root),
        "QUERY_STRING": query,
        "RAW_URI": key.address.target,
        "REQUEST_URI": key.address.target,
        "SERVER_NAME": name,
        "SERVER_PORT": port or ("443" if secure else "80"),
        "wsgi.url_scheme": key.variant.scheme,
    }


def _edit(environ: WSGIEnvironment, edits: Edits) -> WSGIEnvironment:
    for name, value in edits.items():
        environ.pop(_variable(name), None)
        if value is not None:
            environ[_variable(name)] = value
    return environ


def _is_constant(name: str, value: object) -> bool:
    return bool(_CONSTANT.fullmatch(name)) or (
        not _ANONYMOUS.fullmatch(name) and value == os.environ.get(name)
    )


def _start(reply: Reply, start_response: StartResponse) -> Callable[[bytes], object]:
    return start_response(f"{reply.status} {responses.get(reply.status, 'Unknown')}", reply.headers)


def _variable(header: str) -> str:
    return ("" if header == "content-type" else "HTTP_") + header.upper().replace("-", "_")


def _lower(headers: Headers) -> Headers:
    return [(name.lower(), value) for name, value in headers]
