"""Each arrow of the diagram in `machine.py`, with no server and no Redis."""

import pytest

from unstale.config import parse_map
from unstale.reader.history import History
from unstale.reader.key import FRAGMENT_HOST, MAX_HEADER_BYTES, Variant
from unstale.reader.lookups import NO_LOOKUPS, Lookups, presumed_lookups
from unstale.reader.machine import (
    MAX_RENDERERS,
    MAX_RENDERERS_OF_NEW_KEY,
    MAX_WAIT_SECONDS,
    Copy,
    FallBack,
    Fetch,
    Found,
    Granted,
    Progress,
    Relay,
    Resume,
    RunForKey,
    RunForVisitor,
    Serve,
    Shared,
    TakeLease,
    Unconfirmed,
    Wait,
    start,
    step,
)
from unstale.reader.messages import Request
from unstale.reader.page import make_page
from unstale.reader.request import read_visitor
from unstale.reader.slots import Cut
from unstale.reader.target import parse_target
from unstale.reasons import Bypass, Reason
from unstale.store.pages import Denial, Stored

CONFIG = parse_map('routes."/a" = { reads = [] }')
# Parsed once, as a reader does, since keys are equal only if their targets are the same object.
TARGETS = {target: parse_target(CONFIG, target) for target in ("/a", "/a?gclid=7")}
LEASE = object()  # the machine only hands it on
NOW = 1000.0
SECOND = 1_000_000  # by Redis's clock

LANGUAGE = Lookups(headers=frozenset({"accept-language"}))
SESSION = Lookups(cookies=frozenset({"session"}))
CLICK_ID = Lookups(parameters=frozenset({"gclid"}))
PRIVATE = Bypass(Reason.CACHE_CONTROL, "private")
ADDRESS = Bypass(Reason.ADDRESS)
FAILURE = Progress(NO_LOOKUPS, not_stored=Bypass(Reason.ERROR), has_failed=True)


def visitor(target="/a", method="GET", host="site.test", **headers):
    request = Request(method, "http", target, {name.replace("_", "-"): v for name, v in headers.items()})
    return read_visitor(CONFIG, request, TARGETS[target], host, Variant())


GUEST, FRENCH = visitor(), visitor(accept_language="fr")
MEMBER, CLICKER = visitor(cookie="session=ann"), visitor("/a?gclid=7")
KEY = GUEST.key(NO_LOOKUPS)  # the same page for all four, until a render looks something up
KNOWN = History().knowing(KEY)
RUN = RunForKey(KEY, LEASE)

# A visitor, lookups by which a render from KEY does not suit them, and why.
MISFITS = pytest.mark.parametrize(
    ("who", "lookups", "bypass"),
    [
        (FRENCH, LANGUAGE, Bypass(Reason.NEW_URL)),
        (MEMBER, SESSION, Bypass(Reason.COOKIE, "session")),
        (CLICKER, CLICK_ID, Bypass(Reason.QUERY, "gclid")),
    ],
    ids=["header", "cookie", "click id"],
)


def rendered(lookups=NO_LOOKUPS):
    return make_page(KEY.target.route, 200, Cut(b"a page", []), lookups)


def copy(lookups=NO_LOOKUPS, ends=NOW + 1, stale_if_error=0):
    stored = Stored(b"", memoryview(b""), b"id", life=30, ends=ends, stale_if_error=stale_if_error)
    return Copy(rendered(lookups), stored)


def after_finding(who, history=KNOWN, found=None, state=None):
    return step(who, state or start(who), Found(history, found, NOW))


def after_waiting(who, history, denials):
    """The TakeLease that follows those denials."""
    state = after_finding(who, history)
    for denial in denials:
        state = after_finding(who, history, state=step(who, step(who, state, denial), None))
    return state


# start


def test_a_request_starts_with_a_key_that_holds_nothing_of_its_visitor():
    state = start(FRENCH)
    assert (type(state), state.key, state.key.held) == (Fetch, KEY, {})


def test_a_guess_at_the_lookups_makes_the_first_key():
    state = start(FRENCH, LANGUAGE)
    assert (state.key.held, state.is_guess) == ({"accept-language": "fr"}, True)


def test_a_guess_turns_no_one_away():
    long = visitor(accept_language="x" * MAX_HEADER_BYTES)
    assert (start(long, LANGUAGE).key, start(MEMBER, SESSION).key) == (KEY, KEY)


def test_with_no_log_a_cookie_or_a_click_id_bypasses_at_once_and_headers_are_held():
    visitors = visitor(cookie="session=ann"), visitor("/a?gclid=7"), visitor(accept_language="fr")
    for who in visitors:
        who.presumed = presumed_lookups(CONFIG)
    member, clicker, french = map(start, visitors)
    assert (member.reason, clicker.reason) == (Reason.COOKIE, Reason.QUERY)
    assert french.key.held == {"accept-language": "fr"}


# Fetch


@pytest.mark.parametrize("who", [GUEST, FRENCH, MEMBER, CLICKER])
def test_a_live_page_that_looked_up_nothing_is_served_to_anyone(who):
    found = copy()
    assert after_finding(who, found=found) == Serve(who.key(NO_LOOKUPS), found.page, stored=found.stored)


@pytest.mark.parametrize("lookups", [LANGUAGE, SESSION, CLICK_ID])
def test_a_live_page_is_served_to_one_who_lacks_what_it_looked_up(lookups):
    assert isinstance(after_finding(GUEST, found=copy(lookups)), Serve)


@pytest.mark.parametrize(("who", "lookups"), [(MEMBER, SESSION), (CLICKER, CLICK_ID)])
def test_one_who_has_a_cookie_or_a_click_id_that_is_looked_up_bypasses_with_or_without_a_page(who, lookups):
    bypass = who.bypass_for(lookups)
    assert bypass
    assert after_finding(who, found=copy(lookups)) == after_finding(who, KNOWN.adding(lookups)) == bypass


@pytest.mark.parametrize(
    ("history", "found"),
    [(KNOWN.adding(LANGUAGE), None), (History(), copy(LANGUAGE))],
    ids=["history", "page"],
)
def test_a_key_that_holds_too_little_is_made_again(history, found):
    state = after_finding(FRENCH, history, found)
    assert (type(state), state.key.held) == (Fetch, {"accept-language": "fr"})
    assert isinstance(after_finding(FRENCH, history, state=state), TakeLease)


def test_a_guess_that_holds_too_much_is_dropped():
    state = after_finding(FRENCH, state=start(FRENCH, LANGUAGE))
    assert (type(state), state.key, state.is_guess) == (Fetch, KEY, False)


def test_a_header_that_is_too_long_for_a_key_bypasses():
    long = visitor(accept_language="x" * MAX_HEADER_BYTES)
    assert after_finding(long, KNOWN.adding(LANGUAGE)) == Bypass(Reason.HEADER, "accept-language")


@pytest.mark.parametrize(("history", "is_known"), [(History(), False), (KNOWN, True)])
def test_no_page_leads_to_a_lease(history, is_known):
    assert after_finding(GUEST, history) == TakeLease(start(GUEST), None, None, is_known, exclusive=True)


def test_a_page_is_not_served_at_the_very_end_of_its_life():
    ended = copy(ends=NOW)
    state = after_finding(GUEST, found=ended)
    assert state == TakeLease(start(GUEST), ended, ended.page, is_known=True, exclusive=True)


def test_head_bypasses_only_while_its_key_is_new():
    head = visitor(method="HEAD")
    assert after_finding(head, History()) == Bypass(Reason.HEAD)
    assert isinstance(after_finding(head, KNOWN), TakeLease)


def test_a_fragment_needs_no_first_request():
    assert after_finding(visitor(host=FRAGMENT_HOST), History()).is_known


def test_one_who_may_not_wait_takes_no_lock():
    assert not after_finding(GUEST, state=start(GUEST, may_wait=False)).exclusive


# TakeLease and Wait


def test_a_new_key_runs_the_visitors_own_request():
    state = after_finding(GUEST, History())
    assert step(GUEST, state, Granted(LEASE, History())) == RunForVisitor(KEY, LEASE, None)


def test_a_known_key_is_rendered_in_place_of_its_ended_page():
    ended = copy(ends=0)
    assert step(GUEST, after_finding(GUEST, found=ended), Granted(LEASE, KNOWN)) == RunForKey(
        KEY, LEASE, ended
    )


def test_a_key_that_became_known_since_the_fetch_is_rendered():
    assert step(GUEST, after_finding(GUEST, History()), Granted(LEASE, KNOWN)) == RUN


@MISFITS
def test_but_not_for_a_visitor_whom_its_render_would_not_suit(who, lookups, bypass):
    state = step(who, after_finding(who, History()), Granted(LEASE, KNOWN.adding(lookups)))
    assert state == RunForVisitor(who.key(NO_LOOKUPS), LEASE, None)


def test_a_render_that_another_reader_shares_is_served_as_a_miss():
    page = rendered()
    state = step(GUEST, after_finding(GUEST), Shared(page))
    assert state == Serve(KEY, page, not_stored=Bypass(Reason.OVERTAKEN))


@MISFITS
def test_a_shared_render_reaches_no_one_whom_it_does_not_suit(who, lookups, bypass):
    assert step(who, after_finding(who), Shared(rendered(lookups))) == bypass


@pytest.mark.parametrize("reason", ["busy", "stored"])
def test_behind_another_reader_a_visitor_waits_and_then_looks_again(reason):
    wait = step(GUEST, after_finding(GUEST), Denial(reason, "", SECOND))
    assert isinstance(wait, Wait)
    again = step(GUEST, wait, None)
    assert (type(again), again.key, again.coalescing.since) == (Fetch, KEY, SECOND)
    assert isinstance(after_finding(GUEST, found=copy(), state=again), Serve)


def test_the_pauses_grow_to_a_limit():
    busy = Denial("busy", "one", SECOND)
    pauses = [step(GUEST, after_waiting(GUEST, KNOWN, [busy] * n), busy).seconds for n in (0, 1, 20, 2000)]
    assert pauses[0] < pauses[1] < pauses[2] == pauses[3]


@pytest.mark.parametrize(("history", "most"), [(KNOWN, MAX_RENDERERS), (History(), MAX_RENDERERS_OF_NEW_KEY)])
def test_no_one_queues_behind_one_renderer_after_another(history, most):
    denials = [Denial("busy", f"renderer {number}", SECOND) for number in range(most + 1)]
    assert after_waiting(GUEST, history, denials[:-1] * 5).exclusive
    assert not after_waiting(GUEST, history, denials).exclusive


def test_one_who_has_waited_long_enough_goes_ahead_and_waits_no_more():
    limit = SECOND + int(MAX_WAIT_SECONDS * SECOND)
    denials = [Denial("busy", "one", time) for time in (SECOND, limit, limit + 1)]
    assert after_waiting(GUEST, KNOWN, denials[:2]).exclusive
    state = after_waiting(GUEST, KNOWN, denials)
    assert not state.exclusive
    assert step(GUEST, state, Denial("stored", "", limit + 2)) == Bypass(Reason.BUSY)


@pytest.mark.parametrize(
    ("denial", "bypass"),
    [
        (Denial("unconfirmed"), Bypass(Reason.UNCONFIRMED)),
        (Denial("unknown-route"), Bypass(Reason.UNKNOWN_ROUTE)),
        (Denial("untracked", "no trigger"), Bypass(Reason.UNTRACKED, "no trigger")),
        (Denial("failing"), Bypass(Reason.ERROR)),
        (Denial("hit-for-pass", PRIVATE.encode()), PRIVATE),
    ],
)
def test_any_other_denial_bypasses(denial, bypass):
    assert step(GUEST, after_finding(GUEST), denial) == bypass


# RunForKey


@pytest.mark.parametrize("not_stored", [None, Bypass(Reason.OVERTAKEN)])
def test_a_whole_page_that_suits_its_visitor_is_served(not_stored):
    page = rendered(SESSION)
    state = step(FRENCH, RUN, Progress(SESSION, page=page, not_stored=not_stored))
    assert state == Serve(KEY, page, not_stored=not_stored)


def test_a_page_whose_key_holds_the_header_that_it_looked_up_is_served():
    run = RunForKey(FRENCH.key(LANGUAGE), LEASE)
    assert isinstance(step(FRENCH, run, Progress(LANGUAGE, page=rendered(LANGUAGE))), Serve)


def test_the_rest_of_a_body_of_known_length_is_waited_for():
    assert step(GUEST, RUN, Progress(NO_LOOKUPS, worth_waiting=True)) == RUN


@pytest.mark.parametrize(
    "not_stored", [None, PRIVATE, Bypass(Reason.ERROR)], ids=["stream", "private", "error"]
)
def test_a_stream_or_a_response_that_is_no_page_is_relayed(not_stored):
    assert step(GUEST, RUN, Progress(NO_LOOKUPS, not_stored=not_stored)) == Relay(RUN)


def test_head_waits_for_the_end_of_a_stream_unless_that_is_no_page():
    head = visitor(method="HEAD")
    assert step(head, RUN, Progress(NO_LOOKUPS)) == RUN
    assert step(head, RUN, Progress(NO_LOOKUPS, not_stored=PRIVATE)) == Relay(RUN)


@MISFITS
def test_a_render_that_does_not_suit_its_visitor_runs_to_its_end_and_then_they_bypass(who, lookups, bypass):
    assert step(who, RUN, Progress(lookups)) == RUN
    assert step(who, RUN, Progress(lookups, page=rendered(lookups))) == bypass
    assert step(who, RUN, Progress(lookups, not_stored=Bypass(Reason.ERROR))) == bypass


def test_a_render_that_read_the_address_suits_no_one():
    assert step(GUEST, RUN, Progress(NO_LOOKUPS, suits_no_one=ADDRESS, not_stored=ADDRESS)) == ADDRESS


# Relay


def test_a_relay_goes_on_to_its_end_while_it_suits_its_visitor():
    for progress in (Progress(SESSION), Progress(SESSION, page=rendered(SESSION))):
        assert step(FRENCH, Relay(RUN), progress) == Relay(RUN)


@MISFITS
def test_a_relay_that_ceases_to_suit_its_visitor_stops_and_is_resumed_at_its_end(who, lookups, bypass):
    stopped = step(who, Relay(RUN), Progress(lookups))
    assert stopped == step(who, stopped, Progress(lookups)) == RunForKey(KEY, LEASE, interrupted=True)
    assert step(who, stopped, Progress(lookups, page=rendered(lookups))) == Resume(KEY)


def test_a_relay_that_reads_the_address_is_resumed_at_once():
    progress = Progress(NO_LOOKUPS, suits_no_one=ADDRESS, not_stored=ADDRESS)
    assert step(GUEST, Relay(RUN), progress) == Resume(KEY)


# FallBack


def test_a_page_whose_life_has_ended_stands_in_for_a_render_that_fails():
    ended = copy(ends=NOW)
    run = step(GUEST, after_finding(GUEST, History(), ended), Granted(LEASE, History()))
    assert step(GUEST, run, FAILURE) == FallBack(ended.page)
    assert step(GUEST, run, Progress(NO_LOOKUPS, not_stored=PRIVATE)) == Relay(run)


def test_it_does_not_once_the_visitor_has_the_start_of_that_render():
    relay = Relay(RunForKey(KEY, LEASE, fallback=rendered()))
    assert step(GUEST, relay, FAILURE) == relay


def test_it_is_served_while_another_reader_tries_a_failing_site():
    ended = copy(ends=NOW)
    assert step(GUEST, after_finding(GUEST, found=ended), Denial("failing")) == FallBack(ended.page)


def test_it_is_served_to_one_who_has_waited_long_enough_and_no_sooner():
    ended = copy(ends=NOW)
    wait = step(GUEST, after_finding(GUEST, found=ended), Denial("busy", "one", SECOND))
    again = after_finding(GUEST, found=ended, state=step(GUEST, wait, None))
    late = Denial("busy", "one", int((MAX_WAIT_SECONDS + 2) * SECOND))
    assert step(GUEST, again, late) == FallBack(ended.page)


def test_a_page_that_may_be_wrong_or_a_fragment_is_no_fallback():
    unsteady = copy(ends=NOW)
    unsteady.page.is_unsteady = True
    cases = (GUEST, unsteady), (GUEST, copy(ends=0)), (visitor(host=FRAGMENT_HOST), copy(ends=NOW))
    assert [after_finding(who, found=found).fallback for who, found in cases] == [None] * 3


def test_with_no_worker_a_page_stands_in_only_for_an_error_and_within_its_stale_if_error():
    found, state = copy(stale_if_error=60), after_finding(GUEST)
    assert step(GUEST, state, Unconfirmed(found, 61)) == Bypass(Reason.UNCONFIRMED)
    run = step(GUEST, state, Unconfirmed(found, 60))
    assert run == RunForVisitor(KEY, lease=None, fallback=found.page)
    assert step(GUEST, run, Progress(NO_LOOKUPS, page=rendered())) == run
    assert step(GUEST, run, FAILURE) == FallBack(found.page)


@MISFITS
def test_no_page_stands_in_for_a_visitor_whom_it_does_not_suit(who, lookups, bypass):
    doubtful = Unconfirmed(copy(lookups, stale_if_error=60), 0)
    assert step(who, after_finding(who), doubtful) == Bypass(Reason.UNCONFIRMED)
    assert not isinstance(after_finding(who, found=copy(lookups, ends=NOW)), TakeLease)


def test_with_no_fallback_an_error_is_the_visitors():
    own = RunForVisitor(KEY, LEASE)
    assert (step(GUEST, own, FAILURE), step(GUEST, RUN, FAILURE)) == (own, Relay(RUN))


@pytest.mark.parametrize("state", [start(GUEST), Resume(KEY), Serve(KEY, rendered()), PRIVATE])
def test_there_is_no_other_arrow(state):
    with pytest.raises(ValueError, match=f"Progress cannot follow {type(state).__name__}"):
        step(GUEST, state, Progress(NO_LOOKUPS))
