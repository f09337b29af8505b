"""Caching for what is not an HTTP response, such as one part of a server-rendered page.

    fragments = Fragments()
    html = fragments.get_or_render("/sidebar/news", render_sidebar)

The path names a route of the map, which says what the fragment reads.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from unstale.errors import MapError
from unstale.reader import metrics
from unstale.reader.flow import MapSource, Reader
from unstale.reader.key import FRAGMENT_HOST, Variant, make_key
from unstale.reader.leases import get_or_lease
from unstale.reader.links import LoopLinks
from unstale.reader.page import decode_page
from unstale.reader.render import Render
from unstale.reader.target import spell_url
from unstale.reasons import Reason, Refusal
from unstale.recording import is_recording
from unstale.store import inbox
from unstale.store.operation import Operation, Unavailable
from unstale.store.pages import Denial, Page
from unstale.tags import digest


class Fragments:
    """Finds the map and Redis as the commands do, unless they are given. Safe to share between threads."""

    def __init__(self, *, config: MapSource = None, redis_url: str | None = None) -> None:
        self._reader = Reader(config, redis_url)
        self._links = LoopLinks(self._reader.redis_url, self._reader.config.name)

    def get_or_render(self, path: str, render: Callable[[], str], *, variant: str = "") -> str:
        """`render` must depend on nothing but the path, the variant and what the route reads."""
        run = self._reader.link.run
        found = run(self._look_up(path, variant))
        if not isinstance(found, Render):
            return render() if found is None else found
        try:
            with found.recorded():
                text = render()
            run(_keep(found, text))
            return text
        finally:
            run(found.fail())  # unless it has ended

    async def aget_or_render(
        self, path: str, render: Callable[[], Awaitable[str]], *, variant: str = ""
    ) -> str:
        run = (await self._links.current()).run
        found = await run(self._look_up(path, variant))
        if not isinstance(found, Render):
            return await render() if found is None else found
        try:
            with found.recorded():
                text = await render()
            await run(_keep(found, text))
            return text
        finally:
            await run(found.fail())

    def wait_until_fresh(self, seconds: float = 5) -> bool:
        """Waits until all that was committed before the call has been applied. False if it cannot tell."""
        return self._reader.link.run(_fresh(seconds))

    async def await_until_fresh(self, seconds: float = 5) -> bool:
        return await (await self._links.current()).run(_fresh(seconds))

    def _look_up(self, path: str, variant: str) -> Operation[str | Render | None]:
        reader = self._reader
        target = reader.target(spell_url(path))
        if isinstance(target, Refusal):
            if target.reason == Reason.NO_ROUTE:
                raise MapError(f"{reader.config.source}: no route matches the fragment {path!r}")
            metrics.count(None, "bypass", target.reason)
            return None
        if is_recording():
            # The page around it could outlive a cached fragment that is about to be dropped, and
            # recording would not see the fragment's SQL.
            return None
        headers = (("variant", digest(variant, 22)),) if variant else ()
        key = make_key(target, FRAGMENT_HOST, Variant(release=reader.release, headers=headers))
        try:
            found = yield from get_or_lease(key.address)
        except Unavailable:
            metrics.count(target.route, "bypass", "unavailable")
            return None
        if isinstance(found, Denial):
            metrics.count(target.route, "bypass", found.refusal.reason)
            return None
        if isinstance(found, Page):
            metrics.count(target.route, "hit")
            return decode_page(found.content).body.decode(errors="surrogatepass")
        return reader.render(key, found)


def _keep(render: Render, text: str) -> Operation[None]:
    yield from render.begin(200, [])
    yield from render.feed(text.encode(errors="surrogatepass"), False)
    metrics.count(render.key.target.route, "miss", render.refusal.reason if render.refusal else "")


def _fresh(seconds: float) -> Operation[bool]:
    with suppress(Unavailable):
        return (yield from inbox.wait_until_fresh(seconds))
    return False
