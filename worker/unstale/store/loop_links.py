"""An asynchronous link belongs to one event loop, and a reader may meet many."""

import asyncio
from collections.abc import AsyncGenerator

from unstale.store.keys import Uses
from unstale.store.link import AsyncLink


class LoopLinks:
    def __init__(self, url: str, prefix: str, uses: Uses) -> None:
        self._url, self._prefix, self._uses = url, prefix, uses
        self._links: dict[asyncio.AbstractEventLoop, tuple[AsyncLink, AsyncGenerator[None, None]]] = {}

    async def current(self) -> AsyncLink:
        loop = asyncio.get_running_loop()
        if loop not in self._links:
            for other in list(self._links):
                if other.is_closed():
                    self._links.pop(other, None)
            link = AsyncLink(self._url, self._prefix, uses=self._uses)
            closer = _close_with_the_loop(link)
            self._links[loop] = link, closer
            await anext(closer)
        return self._links[loop][0]

    async def close(self) -> None:
        """For a reader that ends before its loop does."""
        if found := self._links.pop(asyncio.get_running_loop(), None):
            await found[1].aclose()


async def _close_with_the_loop(link: AsyncLink) -> AsyncGenerator[None, None]:
    """A loop closes its unfinished generators as it ends, which is the only notice that it gives."""
    try:
        yield
    finally:
        await link.close()
