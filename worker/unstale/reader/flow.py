"""The path of a request through a reader, as operations that any driver can run."""

import logging
import os
from contextlib import suppress
from functools import lru_cache, partial
from urllib.parse import urljoin, urlsplit

from msgspec.structs import replace

from unstale import config as settings
from unstale.config import Map
from unstale.reader import metrics
from unstale.reader.key import ALWAYS_KEYED, MAX_VARIED_BYTES, NEVER_KEYED, Key, Variant, make_key, stored_key
from unstale.reader.leases import Keeper, get_or_lease
from unstale.reader.messages import Headers, Reply, Request, field
from unstale.reader.miss import Miss, OrderedMiss, VisitorMiss
from unstale.reader.orders import ORDER_HEADER, Order, Report, verify
from unstale.reader.page import MAX_VARY, decode_page, serve
from unstale.reader.render import Render
from unstale.reader.target import MAX_TARGET, Target, parse_target
from unstale.reader.visitor import keyed_cookies, locate, screen
from unstale.reasons import Reason, Refusal
from unstale.recording import Recording
from unstale.store import pages, survey
from unstale.store.keys import Address
from unstale.store.link import Link
from unstale.store.operation import Operation, Unavailable
from unstale.store.pages import Denial, Lease, Page
from unstale.store.purge import purge_address

MapSource = Map | str | os.PathLike[str] | None
SAFE_METHODS = ("GET", "HEAD", "OPTIONS", "TRACE")
MAX_LEARNED = 20_000

log = logging.getLogger("unstale.reader")


class Reader:
    def __init__(self, config: MapSource, redis_url: str | None, *, proxied: bool = False) -> None:
        self.config = config if isinstance(config, Map) else settings.load_map(config)
        self.redis_url = redis_url or settings.redis_url()
        self.link = Link(self.redis_url, self.config.name)
        self.keeper = Keeper(self.link)
        self.release = settings.release()
        self._proxied = proxied
        self._parse = lru_cache(maxsize=4096)(partial(parse_target, self.config, proxied=proxied))
        # By target, not by route: one page that varies on User-Agent must not split all the others.
        self._learned: dict[str, tuple[str, ...]] = {}
        self._warned: set[str] = set()

    def look_up(self, request: Request) -> Operation[Reply | Miss | Report | Refusal]:
        """A refusal means that the request goes to the site untouched."""
        try:
            if ORDER_HEADER in request.headers and not self._proxied:
                order = verify(request.headers[ORDER_HEADER], (yield from survey.secret()))
                if order and request.identity:
                    return Report(order.name, Refusal(Reason.IDENTITY, request.identity))
                if order:
                    return (yield from self.accept(order))
            while isinstance(key := self.key(request), Key):
                found = yield from get_or_lease(key.address)
                if isinstance(found, Page):
                    page = decode_page(found.content)
                    if page.vary and self._learn(key, request, page.vary):
                        continue
                    if key.target.trimmed and page.status in (301, 308):
                        return Refusal(Reason.REDIRECT)
                    metrics.count(key.target.route, "hit")
                    return serve(page, request, "unstale; hit")
                if isinstance(found, Denial):
                    return found.refusal
                return VisitorMiss(self.render(key, found), request, partial(self._learn, key, request))
        except Unavailable as error:
            return Refusal(Reason.UNAVAILABLE, str(error))
        return key

    def key(self, request: Request) -> Key | Refusal:
        if request.method not in ("GET", "HEAD"):
            return Refusal(Reason.METHOD)
        target = self.target(request.target)
        if isinstance(target, Refusal):
            return target
        route, headers = target.route, request.headers
        if route.record and self._proxied:
            return Refusal(Reason.RECORDED)
        if refusal := screen(route, request):
            return refusal
        site = locate(self.config, request)
        if isinstance(site, Refusal):
            return site
        varied: Headers = []
        if names := route.vary + self._learned.get(target.text, ()):
            varied = [(name, headers[name]) for name in sorted((headers.keys() & names) - ALWAYS_KEYED)]
            if len(varied) > MAX_VARY or any(name in NEVER_KEYED for name, _ in varied):
                return Refusal(Reason.VARY, ", ".join(names))
        if "cookie" in headers and (cookies := keyed_cookies(self.config, route, headers["cookie"])):
            if isinstance(cookies, Refusal):
                return cookies
            varied.append(("cookie", cookies))
        if varied and sum(len(name) + len(value) for name, value in varied) > MAX_VARIED_BYTES:
            return Refusal(Reason.VARIANT_TOO_LONG)
        variant = Variant(self._proxied, site[0], self.release, tuple(varied), request.root)
        return make_key(target, site[1], variant)

    def target(self, raw: str) -> Target | Refusal:
        # Click ids are long, and do not count towards the limit of what is left.
        return self._parse(raw) if len(raw) <= 2 * MAX_TARGET else Refusal(Reason.URL_TOO_LONG)

    def accept(self, order: Order) -> Operation[Miss | Report]:
        key = stored_key(self.config, order.name, order.request)
        if key is None:
            return Report(order.name, Refusal(Reason.NO_ROUTE))
        if not self._proxied:
            key = make_key(key.target, key.address.host, replace(key.variant, release=self.release))
        elif key.target.route.record:
            return Report(order.name, Refusal(Reason.RECORDED))
        found = yield from pages.lease(key.address, exclusive=order.store)
        if isinstance(found, Denial) and order.store:
            return Report(key.address.name, found.refusal)
        lease = found if isinstance(found, Lease) else None
        return OrderedMiss(self.render(key, lease, store=order.store, unread=order.unread), order)

    def passed(self, request: Request, refusal: Refusal) -> None:
        """Counts a request that goes to the site untouched."""
        target = self.target(request.target)
        metrics.count(target.route if isinstance(target, Target) else None, "bypass", refusal.reason)
        # These can keep a whole site uncached, and `explain` cannot see them from outside.
        if (
            refusal.reason in (Reason.IDENTITY, Reason.UNTRUSTED_PROXY, Reason.HEADER)
            and refusal.reason not in self._warned
        ):
            self._warned.add(refusal.reason)
            log.warning(
                "not caching requests like %r: %s %r",
                target.text if isinstance(target, Target) else "",
                refusal.reason,
                refusal.detail,
            )

    def drop_written(self, request: Request, status: int, headers: Headers) -> Operation[None]:
        """RFC 9111, section 4.4. The worker would drop them too, but perhaps after the next GET."""
        site = locate(self.config, request)
        if not 200 <= status < 400 or isinstance(site, Refusal):
            return
        base, targets = f"{site[0]}://{site[1]}", {request.target}
        for name in ("location", "content-location"):
            with suppress(ValueError):
                url = urlsplit(urljoin(base + request.target, field(headers, name)))
                if locate(self.config, Request("GET", url.scheme, "", {"host": url.netloc})) == site:
                    targets.add(f"{url.path or '/'}?{url.query}" if url.query else url.path or "/")
        with suppress(Unavailable):
            for target in map(self.target, targets):
                if isinstance(target, Target):
                    yield from purge_address(Address(target.route, site[1], target.text), render_again=True)

    def render(self, key: Key, lease: Lease | None, *, store: bool = True, unread: int = 0) -> Render:
        recording = None if self._proxied else Recording(self.config, key.target.route, key.target.params)
        return Render(key, lease, self.keeper, recording, store=store, unread=unread)

    def _learn(self, key: Key, request: Request, vary: tuple[str, ...]) -> bool:
        """Notes what a page varies on. True if the request has such a header and its key does not."""
        keyed = dict(key.variant.headers)
        lacking = [name for name in vary if name in request.headers and name not in keyed]
        if lacking:
            if len(self._learned) >= MAX_LEARNED:
                self._learned.clear()
            known = self._learned.get(key.address.target, ())
            self._learned[key.address.target] = tuple({*known, *lacking})
        return bool(lacking)
