"""Keeps one asynchronous link for each event loop, since a reader may be called on several."""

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
        """Closes this loop's link, for a reader that ends before the loop does."""
        if found := self._links.pop(asyncio.get_running_loop(), None):
            await found[1].aclose()


async def _close_with_the_loop(link: AsyncLink) -> AsyncGenerator[None, None]:
    """Closes the link when its loop ends. A loop has no hook for that, but it does close its generators."""
    try:
        yield
    finally:
        await link.close()
