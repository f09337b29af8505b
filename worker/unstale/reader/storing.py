"""What a run of the site leaves in Redis, as soon as its render is decided. Each function ends the lease."""

from msgspec.structs import replace

from unstale.config import Map
from unstale.reader.comparison import is_same
from unstale.reader.headers import PERSONAL
from unstale.reader.history import History, change_history, read_history
from unstale.reader.key import Key
from unstale.reader.life import Life, next_life, plan_refresh, read_limits, report_if_unexplained
from unstale.reader.lookups import Lookups
from unstale.reader.machine import Copy, RunForKey, RunForVisitor
from unstale.reader.messages import field
from unstale.reader.orders import Order
from unstale.reader.page import Page
from unstale.reader.render import Render
from unstale.reader.request import Visitor
from unstale.reader.response import stale_if_error
from unstale.reader.set_cookies import compare_cookies
from unstale.reasons import About, Bypass, Reason
from unstale.recording import Dependencies, declared
from unstale.store import pages
from unstale.store.operation import Operation
from unstale.store.pages import Lease


def learn_from_visitor(visitor: Visitor, state: RunForVisitor, render: Render) -> Operation[Bypass]:
    """Updates the URL's history after a visitor's own request. No page is stored, and the result says why."""
    key, lease, lookups = state.key, state.lease, render.lookups
    assert lease
    site_is_in_trouble = render.why_no_page is not None and render.why_no_page.reason.about is About.SITE
    if render.log and render.log.personal and not site_is_in_trouble:
        # This visitor's session holds something, such as a sign-in. Others with the same cookie may be
        # guests, so the history must not learn to send them all to the site.
        yield from pages.release(lease)
        return Bypass(Reason.SESSION)
    personal = visitor.bypass_for(lookups)
    if personal and not site_is_in_trouble:
        # The site found their cookie or click id, so the response says nothing of the page that others get.
        yield from change_history(key, lambda history: history.adding(_lookups_behind(personal, lookups)))
        yield from pages.release(lease)
        return personal

    yield from _note_cookies(visitor, key, render)
    found = yield from dependencies(render, lease)
    # LEARNING is no obstacle here. The worker has just been told of the new statements, so the next render
    # can be stored.
    if isinstance(found, Bypass) and found.reason is not Reason.LEARNING:
        yield from _give_up(visitor.config, render, lease, state.before, found)
        return found

    def learn(history: History) -> History:
        history = history.after_render(key.variant.release, lookups)
        their_key = visitor.key(history.lookups.union(visitor.presumed))
        return history.knowing(their_key) if isinstance(their_key, Key) else history

    yield from change_history(key, learn)
    yield from pages.release(lease)
    return Bypass(Reason.NEW_URL, what_is_new(key))


def store_page(
    config: Map, state: RunForKey, render: Render, order: Order | None = None
) -> Operation[Bypass | None]:
    """After a render from the key, for a visitor or on an order. Says why no page was stored, if so."""
    key, lease, page = state.key, state.lease, render.page
    assert lease
    if page and (why := (yield from compare_cookies(key, page))):
        render.withdraw(why)
    found = yield from dependencies(render, lease)
    if isinstance(found, Bypass):
        if order and found.reason.about is About.SITE:
            # Perhaps only the worker's `origin` is wrong, so this must change nothing for visitors.
            yield from pages.release(lease)
            return found
        if state.fallback and state.before and render.has_failed:
            yield from pages.note_failure(lease, state.before.stored)
        yield from _give_up(config, render, lease, state.before, found)
        return found

    assert page
    unread = order.unread + 1 if order else 0  # refreshes since a visitor last read the page
    limits = yield from read_limits(config, render, found)
    life = yield from next_life(config, key, page, state.before, limits)
    if found.doubt and min(found.ttl, found.within) <= config.short_life:
        page.short_lived = found.doubt
    if life.has_changed and state.before:
        page.is_unsteady, page.short_lived = True, Bypass(Reason.MISSED_INPUT)
        yield from pages.remove(key.address, state.before.stored)  # so that this too counts as a drop
        # The route's lives were just ended, but this new page keeps its own.
        lease = yield from pages.spared(lease)
    elif config.edge and state.before and not is_same(state.before.page, page):
        yield from pages.remove(key.address, state.before.stored)  # the edge is purged only after a drop
    # The history comes first, so that whoever looks for the page makes the right key.
    yield from change_history(key, lambda history: _after_storing(history, key, page, life))
    stored = yield from pages.store(
        lease,
        found.tags,
        key.variant.encode(),
        page.encode(),
        ttl=limits.ttl,
        within=found.within,
        shapes=found.shapes,
        life=life.seconds,
        ends=render.began + life.seconds,
        stale_if_error=stale_if_error(render.binding_headers),
        refresh=plan_refresh(config, render, life, limits.ttl, found.within, unread),
    )
    return None if stored else Bypass(Reason.OVERTAKEN)


def dependencies(render: Render, lease: Lease) -> Operation[Dependencies | Bypass]:
    """The rows that the page depends on, or why it cannot be stored."""
    if render.why_no_page:
        return render.why_no_page
    if render.recording:
        return (yield from render.recording.dependencies(lease))
    return declared(lease, render.key.target.params)


def what_is_new(key: Key) -> str:
    """For `status`: the headers that the key holds, or else a parameter of the URL, or else ""."""
    if key.held:
        # A long list is cut short. So those that every browser sends come last, and User-Agent stands for
        # the Sec-CH-UA headers that repeat it.
        names = [name for name in key.held if not (name.startswith("sec-ch-ua") and "user-agent" in key.held)]
        return ", ".join(sorted(names, key=lambda name: bool(PERSONAL.fullmatch(name))))
    for pair in key.target.text.partition("?")[2].split("&"):
        name, equals, _ = pair.partition("=")
        if equals and name not in key.target.route.query:
            return f"?{name}"
    return ""


def _note_cookies(visitor: Visitor, key: Key, render: Render) -> Operation[None]:
    """Notes the cookies that the visitor's own request was sent, to compare with their key's first render."""
    if not (render.page and field(render.page.headers, "set-cookie")):
        return
    history = (yield from read_history(key)).after_render(key.variant.release, render.lookups)
    their_key = visitor.key(history.lookups.union(visitor.presumed))
    why = (yield from compare_cookies(their_key, render.page)) if isinstance(their_key, Key) else None
    if why and why.reason is not Reason.LEARNING:
        render.withdraw(why)


def _after_storing(history: History, key: Key, page: Page, life: Life) -> History:
    history = history.after_render(key.variant.release, page.lookups).knowing(key)
    return history if life.earned is None else replace(history, earned_life=life.earned)


def _lookups_behind(personal: Bypass, lookups: Lookups) -> Lookups:
    """Only the lookups that sent this visitor to the site.

    The rest are left out, since a signed-in visitor's render reads more than a guest's does.
    """
    if personal.reason is Reason.COOKIE:
        return Lookups(cookies=frozenset({personal.detail[:100]}))
    return Lookups() if lookups.is_too_long else Lookups(parameters=lookups.parameters)


def _give_up(config: Map, render: Render, lease: Lease, before: Copy | None, why: Bypass) -> Operation[None]:
    key = render.key
    if why.reason.about is About.PAGE:
        # The URL no longer answers with a page. Its next request is the visitor's own, as for a new URL.
        yield from change_history(key, lambda history: history.forgetting(key))
        if before and not render.page:
            now = [f"a response that cannot be cached: {why}"]
            yield from report_if_unexplained(config, key, before, now)
        if before:
            yield from pages.remove(key.address, before.stored)
    if why.reason.hit_for_pass:
        yield from pages.hit_for_pass(lease, why.encode(), why.reason.hit_for_pass)
    else:
        yield from pages.release(lease)
