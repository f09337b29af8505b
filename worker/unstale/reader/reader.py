"""A reader as its drivers see it: operations that a blocking one and an asynchronous one can both run."""

import logging
import os
import time
from contextlib import suppress
from functools import lru_cache, partial
from urllib.parse import urljoin, urlsplit

from msgspec.structs import replace

from unstale import config as settings
from unstale.config import Map
from unstale.reader import serve
from unstale.reader.context import Context
from unstale.reader.forwarded import locate
from unstale.reader.key import Variant, make_key, stored_key
from unstale.reader.lookups import presumed_lookups
from unstale.reader.machine import Copy, RunForKey
from unstale.reader.messages import Edits, Headers, Request, field
from unstale.reader.orders import ORDER_HEADER, REFRESH_HEADER, Order, Report, verify
from unstale.reader.origin import Outcome, Run
from unstale.reader.page import decode_page, site_etags
from unstale.reader.request import Visitor, read_visitor
from unstale.reader.target import MAX_TARGET, Target, parse_target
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
        self.context = Context(self.config, self.link, release, proxied=proxied)
        self._parse = lru_cache(maxsize=4096)(partial(parse_target, self.config, proxied=proxied))
        self._presumed = presumed_lookups(self.config)
        self._logged: set[Reason] = set()

    def answer(self, request: Request) -> Operation[Outcome]:
        # The proxy takes no orders over the network: a worker runs a proxy of its own.
        if ORDER_HEADER in request.headers and not self.context.proxied:
            return self._answer_order(request)
        return self._answer_visitor(request)

    def visitor(self, request: Request) -> Visitor | Bypass:
        """The request as a visitor, or a bypass if the request alone shows that the cache is not for it."""
        if request.method not in ("GET", "HEAD"):
            return Bypass(Reason.METHOD)
        target = self.target(request.target)
        if isinstance(target, Bypass):
            return target
        why_no_log = self.context.why_no_log
        if why_no_log and target.route.record:
            return why_no_log
        site = locate(self.config, request)
        if isinstance(site, Bypass):
            return site
        scheme, host = site
        variant = Variant(self.context.proxied, scheme, self.context.release, (), request.root)
        visitor = read_visitor(self.config, request, target, host, variant)
        if why_no_log and isinstance(visitor, Visitor):
            visitor.presumed = self._presumed
        return visitor

    def target(self, raw: str) -> Target | Bypass:
        # Allow twice the limit here. Click ids are long, and MAX_TARGET applies only once they are removed.
        return self._parse(raw) if len(raw) <= 2 * MAX_TARGET else Bypass(Reason.URL_TOO_LONG)

    def obey(self, order: Order) -> Operation[Outcome]:
        """Renders a key for a worker or a command, with no visitor."""
        key = stored_key(self.config, order.name, order.request)
        if key is None:
            return Report(order.name, Bypass(Reason.NO_ROUTE))
        why_no_log = self.context.why_no_log
        if why_no_log and key.target.route.record:
            return Report(order.name, why_no_log)
        if not why_no_log:  # use the release that will answer, which may not be the key's
            key = make_key(key.target, key.address.host, replace(key.variant, release=self.context.release))
        if order.examine:
            return Run(self.context, RunForKey(key, lease=None), order)
        present = (yield from pages.get(key.address)) if order.store else None
        if present and not present.may_be_replaced_by(order.replacing, time.time()):
            return Report(key.address.name, Bypass(Reason.BUSY))
        found = yield from pages.lease(key.address, exclusive=order.store, replacing=present)
        if order.store and not isinstance(found, Lease):
            why = found.bypass if isinstance(found, Denial) else Bypass(Reason.UNCONFIRMED)
            return Report(key.address.name, why)
        before = Copy(decode_page(present.content), present) if present else None
        return Run(self.context, RunForKey(key, found if isinstance(found, Lease) else None, before), order)

    def note_bypass(self, request: Request, bypass: Bypass) -> Edits:
        """Counts a request that goes to the site. Returns the edits that remove our own headers and ETags."""
        target, site = self.target(request.target), locate(self.config, request)
        host = "" if isinstance(site, Bypass) else site[1]
        self.context.tally.count("bypass", target if isinstance(target, Target) else None, host, bypass)
        if bypass.reason.logged_once and bypass.reason not in self._logged:
            self._logged.add(bypass.reason)
            url = target.text if isinstance(target, Target) else ""
            log.warning("not caching requests like %r: %s %r", url, bypass.reason, bypass.detail)
        edits: Edits = {name: None for name in (ORDER_HEADER, REFRESH_HEADER) if name in request.headers}
        if held := request.headers.get("if-match"):
            edits["if-match"] = site_etags(held)
        return edits

    def drop_written(self, request: Request, status: int, headers: Headers) -> Operation[None]:
        """After a write such as a POST, drops its URL and the one that it leads to (RFC 9111, section 4.4).

        The worker would drop them too, but perhaps after the next GET.
        """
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
                    yield from purge_address(Address(target.route, site[1], target.text), "request")

    def _answer_order(self, request: Request) -> Operation[Outcome]:
        try:
            order = verify(request.headers[ORDER_HEADER], (yield from survey.secret()))
            if order and request.identity:
                return Report(order.name, Bypass(Reason.IDENTITY, request.identity))
            if order:
                return (yield from self.obey(order))
        except Unavailable as error:
            return Bypass(Reason.UNAVAILABLE, str(error))
        return (yield from self._answer_visitor(request))

    def _answer_visitor(self, request: Request) -> Operation[Outcome]:
        visitor = self.visitor(request)
        if isinstance(visitor, Visitor):
            self.context.tally.release = visitor.variant.release
            return serve.answer(self.context, visitor)
        return self._bypass(request, visitor)

    def _bypass(self, request: Request, bypass: Bypass) -> Operation[Bypass]:
        target = self.target(request.target)
        if bypass.reason.notice_seconds and isinstance(target, Target):
            with suppress(Unavailable):
                yield from self.context.remind(target.route, bypass.reason, [bypass.detail])
        return bypass
