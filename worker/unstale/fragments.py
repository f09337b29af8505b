"""Caching for what is not an HTTP response, such as one part of a server-rendered page.

    fragments = Fragments()
    html = fragments.get_or_render("/sidebar/news", render_sidebar)

The path names a route of the map, which says what the fragment reads.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from unstale.errors import MapError
from unstale.reader import serve
from unstale.reader.key import FRAGMENT_HOST, Variant
from unstale.reader.messages import Reply, Request
from unstale.reader.origin import Run
from unstale.reader.reader import MapSource, Reader
from unstale.reader.request import Cookies, Visitor
from unstale.reader.target import spell_url
from unstale.reasons import Bypass, Reason
from unstale.recording import follow_writes, is_recording
from unstale.release import find_release
from unstale.store import inbox
from unstale.store.loop_links import LoopLinks
from unstale.store.operation import Operation, Unavailable
from unstale.tags import digest


class Fragments:
    """Finds the map and Redis as the commands do, unless they are given. Safe to share between threads."""

    def __init__(self, *, config: MapSource = None, redis_url: str | None = None) -> None:
        self._reader = Reader(config, redis_url, find_release())
        self._links = LoopLinks(self._reader.redis_url, self._reader.config.name, self._reader.link.uses)
        follow_writes(self._reader.config)

    def get_or_render(self, path: str, render: Callable[[], str], *, variant: str = "") -> str:
        """`render` must depend on nothing but the path, the variant and what the route reads."""
        link = self._reader.link
        found = link.run(self._look_up(path, variant))
        if not isinstance(found, Run):
            return render() if found is None else found
        try:
            with found.render.recorded():
                text = render()
            link.run(self._collect(found, text))
            return text
        finally:
            link.run(found.end())

    async def aget_or_render(
        self, path: str, render: Callable[[], Awaitable[str]], *, variant: str = ""
    ) -> str:
        link = await self._links.current()
        found = await link.run(self._look_up(path, variant))
        if not isinstance(found, Run):
            return await render() if found is None else found
        try:
            with found.render.recorded():
                text = await render()
            await link.run(self._collect(found, text))
            return text
        finally:
            await link.run(found.end())

    def wait_until_fresh(self, seconds: float = 5) -> bool:
        """Waits until all that was committed before the call has been applied. False if it cannot tell."""
        return self._reader.link.run(_fresh(seconds))

    async def await_until_fresh(self, seconds: float = 5) -> bool:
        return await (await self._links.current()).run(_fresh(seconds))

    def _look_up(self, path: str, variant: str) -> Operation[str | Run | None]:
        """The cached text, or a run that may store it, or None if it is only to be rendered."""
        reader = self._reader
        target = reader.target(spell_url(path))
        if isinstance(target, Bypass):
            if target.reason == Reason.NO_ROUTE:
                raise MapError(f"{reader.config.source}: no route matches the fragment {path!r}")
            reader.context.tally.count("bypass", None, FRAGMENT_HOST, target)
            return None
        if is_recording():
            # Inside a recorded render, skip the cache. The page's log would miss a cached fragment's SQL, so
            # no commit would drop the page for it.
            return None
        visitor = Visitor(
            reader.config,
            Request("GET", "http", target.text, {}),
            target,
            FRAGMENT_HOST,
            Variant(release=reader.context.release),
            always_held={"variant": digest(variant, 22)} if variant else {},
            cookies=Cookies(),
        )
        found = yield from serve.answer(reader.context, visitor)
        if isinstance(found, Bypass):
            reader.context.tally.count("bypass", target, FRAGMENT_HOST, found)
        if isinstance(found, Reply):
            return found.body.decode(errors="surrogatepass")
        return found if isinstance(found, Run) else None

    def _collect(self, run: Run, text: str) -> Operation[None]:
        yield from run.begin(200, [])
        if not (yield from run.feed(text.encode(errors="surrogatepass"), False)):
            # A run counts a miss when it replies. This one gave no reply, so count it here.
            self._reader.context.tally.count(
                "miss", run.render.key.target, FRAGMENT_HOST, run.render.why_no_page
            )


def _fresh(seconds: float) -> Operation[bool]:
    with suppress(Unavailable):
        return (yield from inbox.wait_until_fresh(seconds))
    return False
