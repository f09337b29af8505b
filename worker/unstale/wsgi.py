"""For WSGI: `CacheMiddleware` for a site, and `AgentMiddleware` for its API. Each goes outermost."""

import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import lru_cache
from http.client import responses
from io import BytesIO
from typing import Any
from urllib.parse import quote, unquote
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from unstale.reader.key import CLIENT, Key
from unstale.reader.messages import Edits, Headers, Reply, Request, cache_status
from unstale.reader.orders import Report
from unstale.reader.origin import Run
from unstale.reader.reader import SAFE_METHODS, MapSource, Reader, log
from unstale.reader.target import spell_path
from unstale.reasons import Bypass
from unstale.recording import is_recording
from unstale.recording.agent import OUR_HEADERS, Agent, Answer, Greeted
from unstale.recording.python.request import watch_environ
from unstale.release import find_release
from unstale.store.link import Link

# The variables that servers put in an environ. Those of _CONSTANT are the same for all visitors, so a render
# from the key keeps them. Any variable that matches neither pattern, and is not in the process's environment,
# may say who the visitor is.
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
        if is_recording():  # a hit would hide its statements from what is being recorded
            return self.app(environ, start_response)
        request, link = _read_request(environ), self._reader.link
        outcome = link.run(self._reader.answer(request))
        if isinstance(outcome, Run):
            wsgi_run = _WsgiRun(outcome, link, self.app, environ, start_response)
            if wsgi_run.replies():
                return wsgi_run
            outcome = link.run(outcome.after())
        if isinstance(outcome, Bypass):
            return self._bypass(request, outcome, environ, start_response)
        assert isinstance(outcome, Reply | Report)  # only a run that has replied leaves anything else
        reply = outcome.reply() if isinstance(outcome, Report) else outcome
        _start(reply, start_response)
        return [reply.body]

    def _bypass(
        self, request: Request, why: Bypass, environ: WSGIEnvironment, start_response: StartResponse
    ) -> Iterable[bytes]:
        def label(status: str, headers: Headers, exc_info: Any = None) -> Callable[[bytes], object]:
            if request.method not in SAFE_METHODS:
                self._reader.link.run(self._reader.drop_written(request, int(status[:3]), _lower(headers)))
            return start_response(status, [*headers, ("cache-status", cache_status("bypass", why))], exc_info)

        return self.app(_edit(environ, self._reader.note_bypass(request, why)), label)


class _WsgiRun:
    """Stands between the site and the server for one run. If it replies, it is the response's body."""

    def __init__(
        self,
        run: Run,
        link: Link,
        app: WSGIApplication,
        environ: WSGIEnvironment,
        start_response: StartResponse,
    ) -> None:
        self._run, self._link = run, link
        self._app, self._environ, self._start_response = app, environ, start_response
        self._head: tuple[int, Headers] | None = None
        self._begun = False
        self._write_out: Callable[[bytes], object] | None = None  # the server's, once the reply has begun
        self._body = self._drive_and_resume()

    def replies(self) -> bool:
        """Runs the site until the visitor's response has begun, or the run is over."""
        return next(self._body, None) is not None

    def __iter__(self) -> Iterator[bytes]:
        return self._body

    def close(self) -> None:
        self._body.close()

    def _drive_and_resume(self) -> Generator[bytes, None, None]:
        """Yields the visitor's body, and nothing if the run does not reply. A first b"" says that it has."""
        yield from self._drive(announce=True)
        if self._run.has_replied:
            rest = self._link.run(self._run.after())
            if isinstance(rest, Run):
                self._run, self._head, self._begun = rest, None, False
                yield from self._drive(announce=False)

    def _drive(self, *, announce: bool) -> Generator[bytes, None, None]:
        run, render = self._run, self._run.render
        if render.is_own_request:
            environ = _edit(dict(self._environ), run.edits)
        else:
            environ = _keyed_environ(self._environ, render.key, run.key_headers)
        result: Iterable[bytes] = ()
        try:
            with render.recorded():
                if render.log:
                    environ = watch_environ(environ, render.log, own=render.is_own_request)
                result = self._app(environ, self._start)
                parts = iter(result)
            if isinstance(result, list | tuple):
                self._begin(sum(map(len, result)))
            more = True
            while more and not run.is_discarded:
                with render.recorded():
                    part = next(parts, None)
                more = part is not None
                output = self._take(part or b"", more)
                with run.sending():
                    if announce and run.has_replied:
                        announce = False
                        yield b""
                    if output:
                        yield output
        except GeneratorExit:
            run.abandon()
            raise
        except Exception:
            was_discarded = run.is_discarded
            if run.fail():
                raise
            if not was_discarded:
                log.warning("rendering %s from its key failed", render.key.url, exc_info=True)
        finally:
            self._link.run(run.end())
            if close := getattr(result, "close", None):
                close()
        if announce and run.has_replied:  # it replied through `write`, and the site was then cut short
            yield b""

    def _start(self, status: str, headers: Headers, exc_info: Any = None) -> Callable[[bytes], object]:
        if exc_info and self._begun:
            raise exc_info[1]
        self._head = int(status[:3]), _lower(headers)
        return self._write

    def _write(self, part: bytes) -> None:
        output = self._take(part, True)
        if output and self._write_out:
            self._write_out(output)
        if self._run.is_discarded:
            raise BrokenPipeError("this render is discarded")

    def _begin(self, length: int | None = None) -> None:
        if self._begun:
            return
        if not self._head:
            raise RuntimeError("the site gave a body before it called start_response")
        self._begun, (status, headers) = True, self._head
        if length is not None and "content-length" not in dict(headers):
            headers.append(("content-length", str(length)))
        self._link.run(self._run.begin(status, headers))

    def _take(self, part: bytes, more: bool) -> bytes:
        """Returns what the visitor is to be sent now."""
        self._begin()
        if self._run.is_discarded:
            return b""
        output = self._link.run(self._run.feed(part, more))
        if isinstance(output, Reply):
            self._write_out = _start(output, self._start_response)
        return output.body if output else b""


class AgentMiddleware:
    """Tells a site that follows this API what each of its calls read. It needs only UNSTALE_AGENT_SECRET.

    `off` and `recompute` are as in a map's [record].
    """

    def __init__(
        self, app: WSGIApplication, *, off: Iterable[str] = (), recompute: Iterable[str] = ()
    ) -> None:
        self.app, self._agent = app, Agent(off, recompute)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if "HTTP_UNSTALE_AGENT" not in environ:
            return self.app(environ, start_response)
        ours = {name: environ.pop(_variable(name), "") for name in OUR_HEADERS}
        answer = self._agent.meet(environ["REQUEST_METHOD"], _raw_target(environ), ours)
        if isinstance(answer, Greeted):
            start_response("204 No Content", answer.headers)
            return []
        return self._record(answer, environ, start_response) if answer else self.app(environ, start_response)

    def _record(
        self, answer: Answer, environ: WSGIEnvironment, start_response: StartResponse
    ) -> Iterator[bytes]:
        def start(status: str, headers: Headers, exc_info: Any = None) -> Callable[[bytes], object]:
            write = start_response(status, answer.head(int(status[:3]), headers), exc_info)
            return lambda part: write(answer.part(part))

        result: Iterable[bytes] = ()
        try:
            with answer.active():
                if answer.watched_log:
                    environ = watch_environ(environ, answer.watched_log, own=True)
                result = self.app(environ, start)
                parts = iter(result)
            while True:
                with answer.active():
                    part = next(parts, None)
                if part is None:
                    break
                yield answer.part(part)
            yield answer.ending()
        finally:
            answer.stop()
            if close := getattr(result, "close", None):
                close()


def _raw_target(environ: WSGIEnvironment) -> str:
    """The path and query as the client spelled them. Rebuilt for a server that does not say, as runserver."""
    if raw := environ.get("RAW_URI") or environ.get("REQUEST_URI"):
        return str(raw)
    path = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
    spelled = quote(path.encode("latin-1", "replace"), safe="/:@!$&'()*+,;=")
    query = environ.get("QUERY_STRING")
    return f"{spelled}?{query}" if query else spelled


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


def _keyed_environ(environ: WSGIEnvironment, key: Key, headers: Headers) -> WSGIEnvironment:
    path, _, query = key.address.target.partition("?")
    root, secure = key.variant.root.encode().decode("latin-1"), key.variant.scheme == "https"
    name, _, port = re.sub(r":(?=\d+$)", " ", key.address.host).partition(" ")
    return {
        **{variable: value for variable, value in environ.items() if _is_constant(variable, value)},
        **{_variable(header): value for header, value in headers},
        "REQUEST_METHOD": "GET",
        "SCRIPT_NAME": root,
        "PATH_INFO": unquote(path, "latin-1").removeprefix(root),
        "QUERY_STRING": query,
        "RAW_URI": key.address.target,
        "REQUEST_URI": key.address.target,
        "SERVER_NAME": name,
        "SERVER_PORT": port or ("443" if secure else "80"),
        "SERVER_PROTOCOL": "HTTP/1.1",
        "REMOTE_ADDR": CLIENT,
        "wsgi.input": BytesIO(),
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
