"""What the one who asked gets out of a render."""

from collections.abc import Callable
from dataclasses import dataclass

from unstale.reader import metrics
from unstale.reader.messages import Headers, Reply, Request, cache_status, field
from unstale.reader.orders import Order, Report
from unstale.reader.page import serve, shared_headers, varies_on
from unstale.reader.render import Render
from unstale.reasons import Reason, Refusal
from unstale.store.operation import Operation


@dataclass(frozen=True)
class Again:
    """The page varies on a header that the key lacked. The request is to be looked up again."""


class Miss:
    """A driver calls `begin`, then `feed` for each part of the body, and `fail` if the site gives out.

    When `feed` returns a reply, the driver sends it, and then all further parts as they come. When
    `instead` is set, the driver discards the render and does that.
    """

    def __init__(self, render: Render) -> None:
        self.render = render
        self.replied = False
        self.instead: Reply | Refusal | Again | Report | None = None

    def begin(self, status: int, headers: Headers, *, framed: bool = True) -> Operation[None]:
        yield from self.render.begin(status, headers, framed=framed)
        self._decide()

    def feed(self, chunk: bytes, more: bool) -> Operation[Reply | None]:
        yield from self.render.feed(chunk, more)
        self._decide()
        return None

    def fail(self) -> Operation[None]:
        yield from self.render.fail()
        self._decide()

    def _decide(self) -> None:
        raise NotImplementedError


class OrderedMiss(Miss):
    def __init__(self, render: Render, order: Order) -> None:
        super().__init__(render)
        self._order = order

    def _decide(self) -> None:
        if (render := self.render).ended:
            page = None if self._order.store else render.page
            self.instead = Report(render.key.address.name, render.refusal, page)


class VisitorMiss(Miss):
    def __init__(self, render: Render, request: Request, learn: Callable[[tuple[str, ...]], bool]) -> None:
        """`learn` is told what the page varies on, and says whether the key lacked any of it."""
        super().__init__(render)
        self._request, self._learn = request, learn
        self._other_variant = False

    def begin(self, status: int, headers: Headers, *, framed: bool = True) -> Operation[None]:
        self._other_variant = self._learn(varies_on(headers))
        yield from super().begin(status, headers, framed=framed)

    def feed(self, chunk: bytes, more: bool) -> Operation[Reply | None]:
        render, refused = self.render, self.render.ended
        yield from render.feed(chunk, more)
        if self.replied:
            return None
        self._decide()
        # A body of known length is worth waiting for: whole, it gets an ETag and compression.
        wait = not render.ended and (render.length >= 0 or not self._can_relay())
        if self.instead or wait:
            return None
        self.replied = True
        return self._reply(chunk if refused else bytes(render.body))

    def _decide(self) -> None:
        render = self.render
        if self.replied or self.instead or not render.ended:
            return
        if render.wrote and self._request.method == "GET":
            return
        if render.page and self._other_variant:
            self.instead = Again()
        elif render.page and self._loses_parameters():
            self.instead = Refusal(Reason.REDIRECT)
        elif render.refusal and not render.page and not self._is_theirs():
            self.instead = render.refusal

    def _is_theirs(self) -> bool:
        """Whether the visitor gets an unstorable response, though the site saw only their key."""
        status, headers = self.render.status, self.render.headers
        if self.render.broken or self._request.method == "HEAD":
            return False
        if status in (502, 503, 504):
            return True  # asking twice would add to the overload
        if status in (302, 303, 307) and field(headers, "set-cookie"):
            # Signing in by a link works only once. But a URL with no room for a secret is no such
            # link: that is a front page choosing a language, which takes the visitor's own request.
            target = self.render.key.target
            return "?" in target.text or any(target.params[name] for name in target.route.pattern.params)
        return self.render.shareable and self._can_relay()

    def _can_relay(self) -> bool:
        return self._request.method == "GET" and not self._other_variant and not self._loses_parameters()

    def _loses_parameters(self) -> bool:
        """A redirect that was rendered without the click ids would take them from the visitor."""
        return self.render.status in (301, 308) and self.render.key.target.trimmed

    def _reply(self, body: bytes) -> Reply:
        render, route, refusal = self.render, self.render.key.target.route, self.render.refusal
        metrics.count(route, "miss", refusal.reason if refusal else "")
        if not refusal:
            if render.page:
                return serve(render.page, self._request, "unstale; fwd=miss; stored")
            headers = shared_headers(route, render.headers)
            return Reply(render.status, [*headers, ("cache-status", "unstale; fwd=miss")], body)
        if render.page and refusal.reason == Reason.OVERTAKEN:
            return serve(render.page, self._request, cache_status(refusal, "miss")[1])
        body = b"" if self._request.method == "HEAD" else body
        return Reply(render.status, [*render.headers, cache_status(refusal, "miss")], body)
