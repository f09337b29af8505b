"""Predicts what the site's reader would do with a request, by running a reader of the same kind."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import urlsplit

from unstale.cli.copies import KeyedCopy
from unstale.config import Map
from unstale.reader import serve
from unstale.reader.machine import FallBack, RunForKey, RunForVisitor, Serve, State
from unstale.reader.messages import Request
from unstale.reader.reader import Reader
from unstale.reader.request import Visitor
from unstale.reasons import Bypass, Reason
from unstale.store.operation import Operation
from unstale.store.traffic import ReaderKind


class Prediction(NamedTuple):
    state: State  # Serve, FallBack, Bypass, RunForVisitor or RunForKey
    visitor: Visitor | None  # None if the request alone is reason for a bypass


def reader_like(config: Map, kind: ReaderKind, release: str) -> Reader:
    reader = Reader(config, None, release, proxied=kind != "middleware")
    reader.context.agent = release if kind == "agent" else Bypass(Reason.NO_AGENT)
    return reader


def predict(
    reader: Reader, request: Request, copies: Sequence[KeyedCopy], *, own_headers: bool
) -> Operation[Prediction]:
    """What the reader would do with the request, at best.

    The request may leave things open: a bare path has no host, and without `own_headers` any headers may
    come. So we also try it with the host and headers of each stored copy, and take the outcome nearest to a
    hit.
    """
    visitors = [_visitor_like(reader, request, copy, with_headers=False) for copy in copies]
    if not own_headers:
        visitors += [_visitor_like(reader, request, copy, with_headers=True) for copy in copies]
    if not copies:
        some_host = urlsplit(reader.config.origin or "//localhost").netloc
        visitors = [reader.visitor(replace(request, headers={"host": some_host} | request.headers))]

    predictions = []
    for visitor in visitors:
        if isinstance(visitor, Bypass):
            predictions.append(Prediction(visitor, None))
            continue
        state = yield from serve.decide(reader.context, visitor, may_wait=False)
        if isinstance(state, RunForVisitor) and not state.lease:  # with no worker, it would store nothing
            state = Bypass(Reason.UNCONFIRMED)
        if isinstance(state, Serve):
            return Prediction(state, visitor)
        predictions.append(Prediction(state, visitor))
    return next((found for found in predictions if has_ended(found.state)), predictions[0])


def has_ended(state: State) -> bool:
    """Whether the request has a page, whose life has ended."""
    if isinstance(state, FallBack):
        return True
    return isinstance(state, RunForKey | RunForVisitor) and state.before is not None


def _visitor_like(
    reader: Reader, request: Request, copy: KeyedCopy, *, with_headers: bool
) -> Visitor | Bypass:
    key = copy.key
    headers = {"host": key.address.host} | request.headers | (key.held if with_headers else {})
    visitor = reader.visitor(replace(request, scheme=key.variant.scheme, headers=headers))
    if isinstance(visitor, Visitor):
        visitor.variant = key.variant.with_headers({})  # only the copy knows the site's release and root
    return visitor
