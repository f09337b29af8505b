"""A fill: the visitor's own request for a stored page, which the site's agent answers with no render.

Only the site can read a Rails session, or make a token for it. So its agent is asked whether the page is for
this visitor, and for the values of its slots. If the page is not for them, the site renders as usual.
`proxy/fills.py` does the talking.
"""

from collections.abc import Callable
from dataclasses import dataclass

from unstale.reader.messages import Reply, Request
from unstale.reader.page import NO_TOKEN, Page, reply_with
from unstale.reader.slots import Filling
from unstale.reasons import Bypass, Reason


@dataclass(slots=True)
class Fill:
    """What a driver is to ask the agent, and what comes of the answer."""

    page: Page
    request: Request
    cache_status: str
    count: Callable[[], None]  # to be called if the visitor gets the page

    @property
    def note(self) -> str:
        assert self.page.fill
        return self.page.fill.note

    @property
    def has_session(self) -> bool:
        assert self.page.fill
        return self.page.fill.has_session(self.request)

    def reply(self, answer: Filling) -> Reply | None:
        """None if the answer lacks a value."""
        return self._counted(reply_with(self.page, self.request, self.cache_status, answer))

    def reply_in_outage(self) -> Reply | None:
        """The page with empty tokens, while the site is down and no form could be posted anyway.

        Only for a visitor with no session, since the agent cannot say whether the others are signed in.
        """
        assert not self.has_session
        blank = Filling([b""] * len(self.page.slots), [])
        label = f"unstale; hit; detail={Reason.OUTAGE}"
        return self._counted(reply_with(self.page, self.request, label, blank))

    def _counted(self, reply: Reply | None) -> Reply | None:
        if reply:
            self.count()
        return reply


def send_page(
    page: Page, request: Request, cache_status: str, count: Callable[[], None]
) -> Reply | Fill | Bypass:
    if page.needs_fill_for(request):
        return Fill(page, request, cache_status, count)
    reply = reply_with(page, request, cache_status)
    if not reply:
        return NO_TOKEN
    count()
    return reply
