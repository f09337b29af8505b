"""A reader as its drivers see it: operations that a blocking one and an asynchronous one can both run."""

import logging
import os
from contextlib import suppress
from functools import lru_cache, partial
from urllib.parse import urljoin, urlsplit

from msgspec.structs import replace

from unstale import config as settings
from unstale.config import Map
from unstale.reader.context import Context
from unstale.reader.exchange import OrderedRender, Outcome
from unstale.reader.forwarded import locate
from unstale.reader.key import Variant, make_key, stored_key
from unstale.reader.lookup import Lookup
from unstale.reader.messages import Edits, Headers, Request, field
from unstale.reader.orders import ORDER_HEADER, Order, Report, verify
from unstale.reader.page import site_etags
from unstale.reader.target import MAX_TARGET, Target, parse_target
from unstale.reader.visitor import Visitor, read_visitor
from unstale.reasons import Bypass, Reason
from unstale.store import pages, survey
from unstale.store.keys import Address
from unstale.store.link import Link
from unstale.store.operation import Operation, Unavailable
from unstale.store.pages import Denial, Lease
from unstale.store.purge import purge_address

MapSource = Map | str | os.PathLike[str] | None
SAFE_METHODS = ("GET", "HEAD", "OPTIONS", "TRACE")

log = logging.getLogger("unstale.reader")


class Reader:
    def __init__(
        self, config: MapSource, redis_url: str | None, release: str, *, proxied: bool = False
    ) -> None:
        self.config = config if isinstance(config, Map) else settings.load_map(config)
        self.redis_url = redis_url or settings.redis_url()
        self.link = Link(self.redis_url, self.config.name)
        self.release = release
        self.context = Context(self.config, self.link, proxied=proxied)
        self.lookup, self._proxied = Lookup(self.context), proxied
        self._parse = lru_cache(maxsize=4096)(partial(parse_target, self.config, proxied=proxied))
        self._warned: set[str] = set()

    def look_up(self, request: Request) -> Operation[Outcome]:
        if ORDER_HEADER in request.headers and not self._proxied:
            return self._obey(request)
        return self._answer(request)

    def _obey(self, request: Request) -> Operation[Outcome]:
        try:
            order = verify(request.headers[ORDER_HEADER], (yield from survey.secret()))
            if order and request.identity:
                return Report(order.name, Bypass(Reason.IDENTITY, request.identity))
            if order:
                return (yield from self.accept(order))
        except Unavailable as error:
            return Bypass(Reason.UNAVAILABLE, str(error))
        return (yield from self._answer(request))

    def _answer(self, request: Request) -> Operation[Outcome]:
        visitor = self.visitor(request)
        return self.lookup.answer(visitor) if isinstance(visitor, Visitor) else self._refuse(request, visitor)

    def _refuse(self, request: Request, refusal: Bypass) -> Operation[Bypass]:
        if refusal.reason == Reason.NO_AGENT and isinstance(target := self.target(request.target), Target):
            with suppress(Unavailable):
                yield from self.context.remind(target.route, refusal.reason, [refusal.detail])
        return refusal

    def visitor(self, request: Request) -> Visitor | Bypass:
        if request.method not in ("GET", "HEAD"):
            return Bypass(Reason.METHOD)
        if isinstance(target := self.target(request.target), Bypass):
            return target
        if (no_log := self._no_log()) and target.route.record:
            return no_log
        if isinstance(site := locate(self.config, request), Bypass):
            return site
        variant = Variant(self._proxied, site[0], self._site_release(), (), request.root)
        visitor = read_visitor(self.config, request, target, site[1], variant)
        # With no render log, there is no telling which cookies the site reads.
        if no_log and isinstance(visitor, Visitor) and visitor.unknown_cookie:
            return Bypass(Reason.COOKIE, visitor.unknown_cookie)
        return visitor

    def target(self, raw: str) -> Target | Bypass:
        # Click ids are long, and do not count towards the limit of what is left.
        return self._parse(raw) if len(raw) <= 2 * MAX_TARGET else Bypass(Reason.URL_TOO_LONG)

    def accept(self, order: Order) -> Operation[Outcome]:
        key = stored_key(self.config, order.name, order.request)
        if key is None:
            return Report(order.name, Bypass(Reason.NO_ROUTE))
        if not (no_log := self._no_log()):
            key = make_key(key.target, key.address.host, replace(key.variant, release=self._site_release()))
        elif key.target.route.record:
            return Report(order.name, no_log)
        found = yield from pages.lease(key.address, exclusive=order.store)
        if isinstance(found, Denial) and order.store:
            return Report(key.address.name, found.refusal)
        return OrderedRender(
            self.context, self.context.render(key), found if isinstance(found, Lease) else None, order
        )

    def _no_log(self) -> Bypass | None:
        """Why renders have no log, if so."""
        return self.context.agent if self._proxied and isinstance(self.context.agent, Bypass) else None

    def _site_release(self) -> str:
        return self.context.agent if isinstance(self.context.agent, str) else self.release

    def passed(self, request: Request, refusal: Bypass) -> Edits:
        """Counts a request that goes to the site, and says what of ours is to be taken out of it."""
        target, site = self.target(request.target), locate(self.config, request)
        host = "" if isinstance(site, Bypass) else site[1]
        self.context.tally.count("bypass", target if isinstance(target, Target) else None, host, refusal)
        # These can keep a whole site uncached.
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
        edits: Edits = {ORDER_HEADER: None} if ORDER_HEADER in request.headers else {}
        if held := request.headers.get("if-match"):
            edits["if-match"] = site_etags(held)
        return edits

    def drop_written(self, request: Request, status: int, headers: Headers) -> Operation[None]:
        """RFC 9111, section 4.4. The worker would drop them too, but perhaps after the next GET."""
        self.context.tally.note_site_names(headers)  # such as the cookie that a sign-in sets
        site = locate(self.config, request)
        if not 200 <= status < 400 or isinstance(site, Bypass):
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
                    yield from purge_address(
                        Address(target.route, site[1], target.text), "request", render_again=True
                    )
