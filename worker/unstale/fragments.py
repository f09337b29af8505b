"""Caching for what is not an HTTP response, such as one part of a server-rendered page.

    fragments = Fragments()
    html = fragments.get_or_render("/sidebar/news", render_sidebar)

The path names a route of the map, which says what the fragment reads.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from unstale.errors import MapError
from unstale.reader.exchange import Exchange, Outcome
from unstale.reader.flow import MapSource, Reader
from unstale.reader.key import FRAGMENT_HOST, Variant
from unstale.reader.links import LoopLinks
from unstale.reader.messages import Reply, Request
from unstale.reader.miss import Miss
from unstale.reader.spot_check import PageCheck
from unstale.reader.target import spell_url
from unstale.reader.visitor import Visitor
from unstale.reasons import Bypass, Reason
from unstale.recording import follow_writes, is_recording
from unstale.release import find_release
from unstale.store import inbox
from unstale.store.operation import Operation, Unavailable
from unstale.tags import digest


class Fragments:
    """Finds the map and Redis as the commands do, unless they are given. Safe to share between threads."""

    def __init__(self, *, config: MapSource = None, redis_url: str | None = None) -> None:
        self._reader = Reader(config, redis_url, find_release())
        self._links = LoopLinks(self._reader.redis_url, self._reader.config.name)
        follow_writes()

    def get_or_render(self, path: str, render: Callable[[], str], *, variant: str = "") -> str:
        """`render` must depend on nothing but the path, the variant and what the route reads."""
        run = self._reader.link.run

        def drive(exchange: Exchange) -> str:
            try:
                with exchange.render.recorded():
                    text = render()
                run(_collect(exchange, text))
                return text
            finally:
                run(exchange.end())

        found = run(self._look_up(path, variant))
        if not isinstance(found, Exchange):
            return render() if found is None else found
        text = drive(found)
        with suppress(Exception):  # the caller has their text, whatever comes of an inquiry
            inquiry = run(_inquiry(found))
            while isinstance(inquiry, Exchange):
                drive(inquiry)
                inquiry = run(inquiry.after())
        return text

    async def aget_or_render(
        self, path: str, render: Callable[[], Awaitable[str]], *, variant: str = ""
    ) -> str:
        run = (await self._links.current()).run

        async def drive(exchange: Exchange) -> str:
            try:
                with exchange.render.recorded():
                    text = await render()
                await run(_collect(exchange, text))
                return text
            finally:
                await run(exchange.end())

        found = await run(self._look_up(path, variant))
        if not isinstance(found, Exchange):
            return await render() if found is None else found
        text = await drive(found)
        with suppress(Exception):
            inquiry = await run(_inquiry(found))
            while isinstance(inquiry, Exchange):
                await drive(inquiry)
                inquiry = await run(inquiry.after())
        return text

    def wait_until_fresh(self, seconds: float = 5) -> bool:
        """Waits until all that was committed before the call has been applied. False if it cannot tell."""
        return self._reader.link.run(_fresh(seconds))

    async def await_until_fresh(self, seconds: float = 5) -> bool:
        return await (await self._links.current()).run(_fresh(seconds))

    def _look_up(self, path: str, variant: str) -> Operation[str | Exchange | None]:
        reader = self._reader
        target = reader.target(spell_url(path))
        if isinstance(target, Bypass):
            if target.reason == Reason.NO_ROUTE:
                raise MapError(f"{reader.config.source}: no route matches the fragment {path!r}")
            reader.context.tally.count("bypass", None, FRAGMENT_HOST, target)
            return None
        if is_recording():
            # The page around it could outlive a cached fragment that is about to be dropped, and
            # recording would not see the fragment's SQL.
            return None
        request, keyed = (
            Request("GET", "http", target.text, {}),
            {"variant": digest(variant, 22)} if variant else {},
        )
        visitor = Visitor(
            request, target, FRAGMENT_HOST, Variant(release=reader.release), keyed, {}, is_key=True
        )
        found = yield from reader.lookup.answer(visitor)
        if isinstance(found, Bypass):
            reader.context.tally.count("bypass", target, FRAGMENT_HOST, found)
        if isinstance(found, Reply):
            return found.body.decode(errors="surrogatepass")
        return found if isinstance(found, Exchange) else None


def _collect(exchange: Exchange, text: str) -> Operation[None]:
    yield from exchange.begin(200, [])
    if not (yield from exchange.feed(text.encode(errors="surrogatepass"), False)) and isinstance(
        exchange, Miss
    ):
        exchange.count(exchange.refusal)


def _inquiry(exchange: Exchange) -> Operation[Outcome]:
    """Only a check leads to more renders. After a miss the caller has their text, stored or not."""
    return (yield from exchange.after()) if isinstance(exchange, PageCheck) else None


def _fresh(seconds: float) -> Operation[bool]:
    with suppress(Unavailable):
        return (yield from inbox.wait_until_fresh(seconds))
    return False
