"""After a spot check has disagreed with a page, renders from the key find out why.

| A new render from the key | So | And then |
|---|---|---|
| Equals the page | Something in the request matters | It joins the key |
| Equals what the visitor got | The page has an input that we missed | It is replaced, and reported |
| Equals neither | No two renders are alike | The key holds the visitor's kind |
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from unstale.reader.context import Context
from unstale.reader.difference import pieces, staleness
from unstale.reader.exchange import Exchange, KeyedRender, Outcome, next_due
from unstale.reader.history import History, amend
from unstale.reader.key import Key
from unstale.reader.page import Digests, Page
from unstale.reader.render import Render
from unstale.reader.visitor import ADDRESS, Kind, Visitor
from unstale.reasons import Bypass, Reason
from unstale.store import pages
from unstale.store.operation import Operation, Unavailable
from unstale.store.pages import Lease, Stored
from unstale.store.purge import purge_address

BARRED_SECONDS = 3600
REPEATS = 4  # further renders that must all equal the page, before its URL is barred


@dataclass
class Dispute:
    visitor: Visitor
    kind: Kind
    history: History
    stored: Stored
    page: Page
    sent: Digests = Digests("")  # noqa: RUF009
    unexplained: bool = False  # by any commit

    @property
    def suspects(self) -> list[str]:
        """The traits of the kind, or else those that were taken for absent, as a script's User-Agent is."""
        read = self.page.traits
        blank = [
            name
            for name, usual in self.visitor.traits.items()
            if not usual and (read is None or name in read)
        ]
        return [name for name in self.kind if name != ADDRESS] or [
            name for name in blank if not self.history.joined.get(name)
        ]

    def joining(self, names: Iterable[str]) -> dict[str, bool]:
        """A header that is in the key by its class already goes in by its exact value."""
        return {name: name in self.history.joined or name not in self.kind for name in names}


def doubt_route(key: Key, stored: Stored, short_life: float) -> Operation[None]:
    """A page that had earned a long life was stale, so the others of its route may be."""
    if stored.due - stored.since > 2 * short_life:
        yield from pages.make_due(key.target.route)


class Inquiry(KeyedRender):
    def __init__(self, context: Context, key: Key, lease: Lease, dispute: Dispute) -> None:
        super().__init__(context, context.render(key), lease)
        self._dispute = dispute

    def after(self) -> Operation[Outcome]:
        with suppress(Unavailable):
            return (yield from self._judge())
        return None

    def _conclude(self) -> Operation[None]:
        dispute = self._dispute
        if dispute.unexplained and _is_like(self.render, dispute.sent):  # before the new page is among them
            yield from doubt_route(self._key, dispute.stored, self._context.config.short_life)
        yield from super()._conclude()

    def _life(self, page: Page) -> tuple[float, float]:
        since, due = super()._life(page)
        if not page.is_like(self._dispute.page.digests):
            return since, due
        since = self._dispute.stored.since
        if self._only_reordered():
            due = max(due, next_due(since, self._began, self._context.config.short_life))
        return since, due

    def _only_reordered(self) -> bool:
        return self._dispute.page.is_like(self._dispute.sent)

    def _judge(self) -> Operation[Outcome]:
        dispute, new = self._dispute, self.render.page
        # An error, or a change that came meanwhile, leaves nothing to compare.
        if self._only_reordered() or self.render.tells_nothing or (new and self.refusal):
            return None
        if new and new.is_like(dispute.page.digests):
            return (yield from _next_trial(self._context, self._key, dispute, dispute.suspects))
        if not new or new.is_like(dispute.sent):
            return (yield from _report(self._context, self.render, dispute, Reason.MISSED_INPUT))
        return (yield from _unsteady(self._context, self.render, dispute))


class Trial(Exchange):
    """Renders the key with one of the visitor's traits, to see whether that one makes the difference."""

    def __init__(self, context: Context, key: Key, tried: Key, dispute: Dispute, suspects: list[str]) -> None:
        super().__init__(context, context.render(tried), None)
        self._disputed, self._dispute, self._suspects = key, dispute, suspects

    def after(self) -> Operation[Outcome]:
        with suppress(Unavailable):
            if _is_like(self.render, self._dispute.sent):
                return (yield from _join(self._disputed, self._dispute, self._suspects[:1]))
            return (yield from _next_trial(self._context, self._disputed, self._dispute, self._suspects[1:]))
        return None


class Repeat(Exchange):
    """A page that picks one of a few texts at random equals itself by chance, though not for long."""

    def __init__(self, context: Context, key: Key, dispute: Dispute, left: int = REPEATS) -> None:
        super().__init__(context, context.render(key), None)
        self._dispute, self._left = dispute, left - 1

    def after(self) -> Operation[Outcome]:
        page = self.render.page
        with suppress(Unavailable):
            if page and not page.is_like(self._dispute.page.digests):
                return (yield from _unsteady(self._context, self.render, self._dispute))
            if page and self._left:
                return Repeat(self._context, self._key, self._dispute, self._left)
            yield from _bar(self._key)
            yield from self._context.tell(self._key.target.route, Reason.REQUEST_MATTERS, [self._key.url])
        return None


def _report(context: Context, render: Render, dispute: Dispute, reason: Reason) -> Operation[Outcome]:
    key, page = render.key, render.page
    if dispute.unexplained and "unseen" not in key.target.route.accept:
        now = pieces(page) if page else [f"a response that cannot be cached: {render.refusal}"]
        yield from context.tell(key.target.route, reason, [key.url, *staleness(pieces(dispute.page), [now])])
    return None


def _unsteady(context: Context, render: Render, dispute: Dispute) -> Operation[Outcome]:
    if ADDRESS in dispute.kind:  # no check could clear an address, but that is no fault of the site's
        return (yield from _bar(render.key))
    yield from amend(render.key, lambda history: replace(history, unsteady=True))
    return (yield from _report(context, render, dispute, Reason.UNSTEADY))


def _is_like(render: Render, sent: Digests) -> bool:
    return render.page.is_like(sent) if render.page else render.digests == sent


def _next_trial(context: Context, key: Key, dispute: Dispute, suspects: list[str]) -> Operation[Outcome]:
    if not dispute.suspects:
        return Repeat(context, key, dispute)
    if len(dispute.suspects) > 1 and suspects:
        tried = dispute.visitor.key(dispute.history.joined | dispute.joining(suspects[:1]))
        if not isinstance(tried, Bypass):
            return Trial(context, key, tried, dispute, suspects)
    return (yield from _join(key, dispute, dispute.suspects))  # the next check shows whether that is enough


def _join(key: Key, dispute: Dispute, names: list[str]) -> Operation[Outcome]:
    def change(history: History) -> History:
        joined = history.joined | {
            n: exact or history.joined.get(n, False) for n, exact in dispute.joining(names).items()
        }
        history, wider = replace(history, joined=joined), dispute.visitor.key(joined)
        if isinstance(wider, Bypass) or not dispute.sent.unordered:  # the response could not be stored
            return history
        kind = dispute.visitor.kind(joined, dispute.page.traits, dispute.page.status)
        return history.sight(wider, kind, dispute.sent)

    yield from amend(key, change)
    return None


def _bar(key: Key) -> Operation[Outcome]:
    yield from amend(key, lambda history: replace(history, barred_until=time.time() + BARRED_SECONDS))
    yield from purge_address(key.address, "check")  # or one lucky check later would give it a long life
    return None
