"""For ASGI: `CacheMiddleware` for a site, and `AgentMiddleware` for its API. Each goes outermost."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from unstale.reader.fills import Fill
from unstale.reader.key import CLIENT, Key
from unstale.reader.messages import Edits, Headers, Part, Reply, Request, cache_status
from unstale.reader.orders import Order, Report
from unstale.reader.origin import Outcome, Run
from unstale.reader.page import NO_TOKEN
from unstale.reader.reader import SAFE_METHODS, MapSource, Reader, log
from unstale.reader.render import MAX_STREAM_SECONDS
from unstale.reader.target import spell_path
from unstale.reasons import Bypass
from unstale.recording import Recording, is_recording
from unstale.recording.agent import OUR_HEADERS, Agent, Answer, Greeted
from unstale.recording.python.request import watch_scope
from unstale.release import find_release, named_release
from unstale.store.link import AsyncLink
from unstale.store.loop_links import LoopLinks
from unstale.store.operation import Operation

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

# What servers and routers put in a scope. Anything else may say who the visitor is.
_ANONYMOUS = frozenset(
    {"type", "asgi", "http_version", "method", "scheme", "path", "raw_path", "query_string", "root_path"}
    | {"headers", "client", "server", "state", "extensions", "app", "router", "route", "endpoint"}
    | {"path_params", "app_root_path", "starlette.exception_handlers", "fastapi_middleware_astack"}
)
_DISCARD_SECONDS = 1.0  # how long a render that no one wants may go on, before it is cancelled


class CacheMiddleware:
    """Finds the map and Redis as the commands do, unless they are given."""

    proxied = False

    def __init__(self, app: App, *, config: MapSource = None, redis_url: str | None = None) -> None:
        self.app = app
        self._reader = Reader(
            config, redis_url, named_release() if self.proxied else find_release(), proxied=self.proxied
        )
        self._links = LoopLinks(self._reader.redis_url, self._reader.config.name, self._reader.link.uses)
        self._lifespan_state: Scope = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            if scope["type"] == "lifespan":
                self._lifespan_state = scope.get("state", {})
            return await self.app(scope, receive, send)
        if is_recording():  # a hit would hide its statements from what is being recorded
            return await self.app(scope, receive, send)
        return await self._answer(scope, receive, send)

    async def _answer(
        self, scope: Scope, receive: Receive, send: Send, begun: Operation[Outcome] | None = None
    ) -> None:
        request = read_request(scope)
        request.identity = self._identity(scope)
        outcome = await self._follow(begun or self._reader.answer(request), scope, receive, send)
        if isinstance(outcome, Bypass):
            await self._bypass(request, outcome, scope, receive, send)
        elif isinstance(outcome, Fill):
            await self._fill(outcome, scope, receive, send)
        elif outcome:
            await send_reply(outcome.reply() if isinstance(outcome, Report) else outcome, send)

    async def carry_out(self, order: Order) -> Report:
        """Renders a page for this process itself, with no visitor."""

        async def nobody(*_: Message) -> Any:
            await asyncio.Future()

        report = await self._follow(self._reader.obey(order), {"type": "http"}, nobody, nobody)
        assert isinstance(report, Report)
        return report

    async def _follow(
        self, first: Operation[Outcome], scope: Scope, receive: Receive, send: Send
    ) -> Reply | Bypass | Report | Fill | None:
        link = await self._links.current()
        outcome = await link.run(first)
        while isinstance(outcome, Run):
            # In a task of its own, so that what one run leaves in context variables cannot reach the next.
            await asyncio.create_task(_AsgiRun(outcome, link, receive, send).drive(self.app, scope))
            outcome = await link.run(outcome.after())
        return outcome

    def _identity(self, scope: Scope) -> str:
        if not _ANONYMOUS.issuperset(scope):
            return min(scope.keys() - _ANONYMOUS)
        for name, value in scope.get("state", {}).items():
            if name not in self._lifespan_state or value is not self._lifespan_state[name]:
                return f"state.{name}"
        tls = (scope.get("extensions") or {}).get("tls")
        return "a client certificate" if tls and tls.get("client_cert_chain") else ""

    async def _fill(self, fill: Fill, scope: Scope, receive: Receive, send: Send) -> None:
        """A middleware has no agent to ask for a fill, so the request bypasses. The proxy overrides this."""
        await self._bypass(fill.request, NO_TOKEN, scope, receive, send)

    async def _bypass(
        self, request: Request, why: Bypass, scope: Scope, receive: Receive, send: Send
    ) -> None:
        async def label(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = list(message.get("headers", ()))
                if request.method not in SAFE_METHODS:
                    drop = self._reader.drop_written(request, message["status"], decode_headers(headers))
                    await (await self._links.current()).run(drop)
                message = {
                    **message,
                    "headers": headers + encode_headers([("cache-status", cache_status("bypass", why))]),
                }
            await send(message)

        edits = self._reader.note_bypass(request, why)
        await self.app(_edited_scope(scope, edits) if edits else scope, receive, label)


class _AsgiRun:
    """Stands between the site and the server for one run."""

    def __init__(self, run: Run, link: AsyncLink, receive: Receive, send: Send) -> None:
        self._run, self._link, self._receive, self._send = run, link, receive, send
        self._visitor_settled = asyncio.Event()  # set once the visitor gets this response, or never will
        self._render_decided = asyncio.Event()
        self._limit = asyncio.timeout(None)
        self._asked = self._streamed = self._finished = False

    async def drive(self, app: App, scope: Scope) -> None:
        run, render = self._run, self._run.render
        if render.is_own_request:
            scope = _edited_scope(scope, run.edits)
            # If an earlier run has replied, that one may have taken the request's empty body.
            listen = self._listen if run.has_replied else self._listen_to_visitor
        else:
            scope, listen = _keyed_scope(scope, render.key, run.key_headers), self._listen
        # Offer no ASGI extensions, since with some a site can send a body that `_collect` would not see.
        scope = {**scope, "state": dict(scope.get("state", {})), "extensions": {}}
        try:
            async with self._limit:
                self._limit_to(run.time_limit)
                with render.recorded():
                    if isinstance(render.recording, Recording):
                        scope = watch_scope(scope, render.recording.log, own=render.is_own_request)
                    await app(scope, listen, self._collect)
            if self._finished and self._streamed and not render.is_decided:
                await self._pass_on(await self._link.run(run.feed(b"", False)))
        except asyncio.CancelledError:  # by the server, so the site has not failed
            run.abandon()
            raise
        except Exception as error:
            if run.fail():
                raise
            if not self._limit.expired():  # a traceback helps only if the site's own code is in it
                traced = not render.key.variant.proxied
                log.warning("rendering %s from its key failed: %r", render.key.url, error, exc_info=traced)
        finally:
            await self._link.run(run.end())

    async def _listen(self) -> Message:
        if not self._asked:
            self._asked = True
            return {"type": "http.request", "body": b"", "more_body": False}
        # Report a disconnect only once the render is decided. A site that hears of one may cut its page
        # short.
        await self._visitor_settled.wait()
        with suppress(TimeoutError):
            async with asyncio.timeout(MAX_STREAM_SECONDS):
                await self._render_decided.wait()
        while self._run.has_replied and not self._run.is_discarded:
            if (await self._receive())["type"] == "http.disconnect":
                break
        return {"type": "http.disconnect"}

    async def _listen_to_visitor(self) -> Message:
        message = await self._receive()
        if message["type"] == "http.disconnect":
            self._run.abandon()
        return message

    async def _collect(self, message: Message) -> None:
        run, was_discarded = self._run, self._run.is_discarded
        if was_discarded:
            await asyncio.sleep(0)
        elif message["type"] == "http.response.start":
            headers = decode_headers(message.get("headers", ()))
            await self._link.run(run.begin(message["status"], headers, framed=message.get("framed", True)))
        else:
            try:
                await self._take(message.get("body", b""), message.get("more_body", False))
            except BaseException:
                run.abandon()  # the site may swallow this, and end the body early
                raise
        self._finished = message["type"] == "http.response.body" and not message.get("more_body")
        if run.has_replied or run.is_discarded or self._finished:
            self._visitor_settled.set()
        if run.render.is_decided or self._finished:
            self._render_decided.set()
        if not run.is_discarded:
            self._limit_to(run.time_limit)
        elif self._finished:
            self._limit_to(None)
        elif not was_discarded:
            self._limit_to(_DISCARD_SECONDS)

    def _limit_to(self, seconds: float | None) -> None:
        """Cancels the site after `seconds`. None removes the limit."""
        if not self._limit.expired():
            self._limit.reschedule(None if seconds is None else asyncio.get_running_loop().time() + seconds)

    async def _take(self, part: bytes, more: bool) -> None:
        run = self._run
        # Starlette's middleware ends a stream that has failed as if it were whole, and only then
        # raises. So a stream that may be stored is whole when the site returns.
        self._streamed |= more and run.render.length < 0 and not run.render.is_own_request
        await self._pass_on(await self._link.run(run.feed(part, more, may_yet_fail=self._streamed)))

    async def _pass_on(self, output: Reply | Part | None) -> None:
        with self._run.sending():
            if isinstance(output, Reply):
                await send_reply(output, self._send)
            elif output:
                await self._send(
                    {"type": "http.response.body", "body": output.body, "more_body": output.more}
                )


class AgentMiddleware:
    """Tells a site that follows this API what each of its calls read. It needs only UNSTALE_AGENT_SECRET.

    `off` and `recompute` are as in a map's [record].
    """

    def __init__(self, app: App, *, off: Iterable[str] = (), recompute: Iterable[str] = ()) -> None:
        self.app, self._agent = app, Agent(off, recompute)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not any(name == b"unstale-agent" for name, _ in scope["headers"]):
            return await self.app(scope, receive, send)
        ours = {name: value for name, value in decode_headers(scope["headers"]) if name in OUR_HEADERS}
        scope = _edited_scope(scope, dict.fromkeys(OUR_HEADERS))
        path = (scope.get("raw_path") or scope["path"].encode()).partition(b"?")[0]
        target = path + b"?" + scope["query_string"] if scope.get("query_string") else path
        answer = self._agent.meet(scope["method"], target.decode("latin-1"), ours)
        if isinstance(answer, Greeted):
            return await send_reply(Reply(204, answer.headers, b""), send)
        return await (
            self._record(answer, scope, receive, send) if answer else self.app(scope, receive, send)
        )

    async def _record(self, answer: Answer, scope: Scope, receive: Receive, send: Send) -> None:
        is_stream = is_end_held = False

        async def answering(message: Message) -> None:
            nonlocal is_stream, is_end_held
            if message["type"] == "http.response.start":
                headers = answer.head(message["status"], decode_headers(message.get("headers", ())))
                return await send({**message, "headers": encode_headers(headers)})
            body, more = answer.part(message.get("body", b"")), message.get("more_body", False)
            is_stream |= more and answer.length is None
            # Starlette's middleware ends a stream that has failed as if it were whole, and only then raises.
            is_end_held = is_stream and not more
            if more or is_end_held:
                return await send({**message, "body": body, "more_body": True})
            return await send({**message, "body": body + answer.ending()})

        scope = {**scope, "extensions": {}}  # some extensions send a body that we would not see
        try:
            with answer.active():
                if answer.watched_log:
                    scope = watch_scope(scope, answer.watched_log, own=True)
                await self.app(scope, receive, answering)
            if is_end_held:
                await send({"type": "http.response.body", "body": answer.ending()})
        finally:
            answer.stop()


def read_request(scope: Scope) -> Request:
    headers = {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in scope["headers"]}
    if len(headers) < len(scope["headers"]):
        headers = {}
        for name, value in decode_headers(scope["headers"]):
            joint = "; " if name == "cookie" else ", "
            headers[name] = headers[name] + joint + value if name in headers else value
    target = (scope.get("raw_path") or b"").decode("latin-1").partition("?")[0]
    if "%" in target or target != scope["path"]:
        # A path that is not UTF-8 keeps its raw spelling, so that `parse_target` refuses it.
        lossy = "\ufffd" in scope["path"] and target
        target = lossy or spell_path(scope["path"].encode(errors="surrogatepass"), target)
    if query := scope.get("query_string"):
        target += "?" + query.decode("latin-1")
    client = scope.get("client") or ("",)
    return Request(
        scope.get("method", "GET"),
        scope.get("scheme", "http"),
        target,
        headers,
        client[0],
        scope.get("root_path", ""),
    )


def _keyed_scope(scope: Scope, key: Key, headers: Headers) -> Scope:
    path, _, query = key.address.target.partition("?")
    return {
        **scope,
        "http_version": "1.1",
        "method": "GET",
        "scheme": key.variant.scheme,
        "root_path": key.variant.root,
        "path": unquote(path),
        "raw_path": path.encode(),
        "query_string": query.encode(),
        "headers": encode_headers(headers),
        "client": (CLIENT, 0),
    }


def _edited_scope(scope: Scope, edits: Edits) -> Scope:
    kept = [header for header in scope["headers"] if header[0].decode("latin-1").lower() not in edits]
    added = encode_headers([(name, value) for name, value in edits.items() if value is not None])
    return {**scope, "headers": kept + added}


async def send_reply(reply: Reply, send: Send) -> None:
    await send(
        {"type": "http.response.start", "status": reply.status, "headers": encode_headers(reply.headers)}
    )
    await send({"type": "http.response.body", "body": reply.body, "more_body": reply.more})


def encode_headers(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]


def decode_headers(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [(name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in headers]
