"""Runs the machine for one visitor, until they have an answer or the site must run.

It is a generator of Redis commands, so the blocking drivers and the asynchronous ones all run this one loop.
"""

import time
from functools import partial

from unstale.reader.context import Context
from unstale.reader.edge import reply_for_edge
from unstale.reader.fills import Fill, send_page
from unstale.reader.history import read_history
from unstale.reader.leases import MAX_RENDER_SECONDS
from unstale.reader.machine import (
    Copy,
    Event,
    FallBack,
    Fetch,
    Found,
    Granted,
    RunForKey,
    RunForVisitor,
    Serve,
    Shared,
    State,
    TakeLease,
    Unconfirmed,
    Wait,
    start,
    step,
)
from unstale.reader.messages import Reply, cache_status
from unstale.reader.origin import Run
from unstale.reader.page import decode_page
from unstale.reader.request import Visitor
from unstale.reasons import Bypass, Reason
from unstale.store import pages
from unstale.store.operation import Operation, Pause, Unavailable
from unstale.store.pages import Lease, Stored, UnconfirmedPage


def answer(context: Context, visitor: Visitor) -> Operation[Reply | Fill | Bypass | Run]:
    try:
        state = yield from decide(context, visitor)
    except Unavailable as error:
        return Bypass(Reason.UNAVAILABLE, str(error))
    if isinstance(state, Serve):
        if context.config.edge and (reply := (yield from reply_for_edge(context, visitor, state))):
            context.tally.hit(visitor.target.route, state.page.short_lived)
            return reply
        return _serve(context, visitor, state)
    if isinstance(state, FallBack):
        return _fall_back(context, visitor, state)
    if isinstance(state, RunForVisitor | RunForKey):
        return Run(context, state, visitor)
    assert isinstance(state, Bypass)
    return state


def decide(context: Context, visitor: Visitor, *, may_wait: bool = True) -> Operation[State]:
    """Ends in Serve, FallBack, Bypass, RunForVisitor or RunForKey.

    Without `may_wait` it takes no lock either, so `explain` can ask what would happen.
    """
    state = start(visitor, context.memory.guess(visitor.target), may_wait=may_wait)
    while True:
        event: Event
        match state:
            case Fetch():
                if not state.is_guess:
                    context.memory.remember(visitor.target, state.lookups)
                history, copy = yield from context.memory.fetch(state.key)
                event = Found(history, copy, time.time())
            case TakeLease():
                event = yield from _take_lease(context, state)
            case Wait():
                yield Pause(state.seconds)
                event = None
            case _:
                return state
        state = step(visitor, state, event)


def _take_lease(context: Context, state: TakeLease) -> Operation[Event]:
    key = state.fetch.key
    found = yield from pages.lease(
        key.address,
        exclusive=state.exclusive,
        replacing=state.before.stored if state.before else None,
        asked=state.fetch.coalescing.since,
    )
    if isinstance(found, Stored):
        return Shared(decode_page(found.content))
    if isinstance(found, UnconfirmedPage):
        copy = Copy(decode_page(found.stored.content), found.stored)
        return Unconfirmed(copy, stale_seconds=max(found.seconds, time.time() - found.stored.ends))
    if not isinstance(found, Lease):
        return found
    history = yield from read_history(key)
    context.keeper.keep(found, MAX_RENDER_SECONDS)  # at once: preparing a render may take a while
    return Granted(found, history)


def _fall_back(context: Context, visitor: Visitor, state: FallBack) -> Reply | Fill | Bypass:
    count = partial(context.tally.hit, visitor.target.route, Bypass(Reason.OUTAGE))
    return send_page(state.page, visitor.request, f"unstale; hit; detail={Reason.OUTAGE}", count)


def _serve(context: Context, visitor: Visitor, state: Serve) -> Reply | Fill | Bypass:
    if state.not_stored:
        count = partial(context.tally.count, "miss", visitor.target, visitor.host, state.not_stored)
        return send_page(state.page, visitor.request, cache_status("miss", state.not_stored), count)
    count = partial(context.tally.hit, visitor.target.route, state.page.short_lived)
    return send_page(state.page, visitor.request, "unstale; hit", count)
