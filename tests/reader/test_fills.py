"""What the proxy makes of each answer to a fill. tests/rails has the fills of a real site."""

import asyncio

import aiohttp
import pytest

from tests.reader.offline import ROUTE, request
from unstale.asgi import decode_headers, encode_headers
from unstale.proxy import fills
from unstale.reader.cutting import cut_slots
from unstale.reader.fills import Fill, send_page
from unstale.reader.messages import Reply
from unstale.reader.page import make_page, reply_with
from unstale.reasons import Reason
from unstale.recording.log import AgentFill, RenderLog

FIRST, SECOND = "q8ZkFirstTokenOfTheRender0123456789", "Lm2cSecondOneThatItWasIssued9876543"
TERMS = AgentFill("note", "_session", tokens={FIRST: 0, SECOND: 1})


def cut(body, terms=TERMS):
    return cut_slots(body.encode(), [], RenderLog(began=0, fill=terms))


def run_fill(status, body, *, nonce=None, cookie=""):
    """With a `status` of None the site never answers. Returns the visitor's status, headers and body."""
    page = make_page(ROUTE, 200, cut(f"<{SECOND}><{FIRST}>"), fill=TERMS)
    sent = []

    async def site(scope, _receive, send):
        asked = dict(scope[fills.FILL].headers("a secret of some length", "/"))[fills.FILL_HEADER].split()[0]
        if status is None:
            await asyncio.Future()
        headers = [("set-cookie", "_session=new")] + [(fills.FILL_HEADER, nonce or asked)] * (status == 200)
        await send({"type": "http.response.start", "status": status, "headers": encode_headers(headers)})
        await send({"type": "http.response.body", "body": body})

    async def visit():
        async def keep(message):
            sent.append(message)

        fill = Fill(page, request("/", cookie=cookie), "unstale; hit", count=lambda: None)
        await fills.FillRequest(fill, keep, lambda _: None).run(site, {"headers": []}, None)

    try:
        asyncio.run(visit())
    except aiohttp.ClientPayloadError:
        assert sent == []
        raise
    return sent[0]["status"], dict(decode_headers(sent[0]["headers"])), sent[1]["body"]


def test_the_page_gets_the_answers_tokens_and_its_cookie():
    status, headers, body = run_fill(200, b'["one", "two"]')
    assert (status, body, headers["set-cookie"]) == (200, b"<two><one>", "_session=new")
    assert "private" in headers["cache-control"]


@pytest.mark.parametrize("answer", [b"", b'["one"]', b'["one", "<script>"]', b'["one", "two\\n"]', b"[1, 2]"])
def test_a_malformed_answer_gives_no_page(answer):
    with pytest.raises(aiohttp.ClientPayloadError):
        run_fill(200, answer)


def test_an_answer_to_another_visitors_fill_reaches_no_one():
    with pytest.raises(aiohttp.ClientPayloadError):
        run_fill(200, b'["one", "two"]', nonce="0" * 32)


def test_when_the_site_fails_only_a_visitor_with_no_session_gets_the_page(monkeypatch):
    monkeypatch.setattr(fills, "OUTAGE_SECONDS", 0.01)
    for failure in (503, None):
        status, headers, body = run_fill(failure, b"down")
        assert (status, body, "set-cookie" in headers) == (200, b"<><>", False)
    assert run_fill(503, b"down", cookie="_session=a")[::2] == (503, b"down")


def test_a_page_that_only_read_the_session_is_sent_to_no_holder_of_one_without_a_fill():
    terms = AgentFill("note", "_session", everyone=False)
    page = make_page(ROUTE, 200, cut("for a guest", terms), fill=terms)
    assert isinstance(send_page(page, request(cookie="theme=dark"), "", lambda: None), Reply)
    assert isinstance(send_page(page, request(cookie="a=1; _session=b"), "", lambda: None), Fill)
    assert reply_with(page, request(cookie="_session=b"), "") is None


@pytest.mark.parametrize("body", [FIRST, f"{FIRST} {SECOND} {FIRST[:20]}%2B"])
def test_a_page_that_lacks_a_token_or_has_a_trace_of_one_is_not_stored(body):
    assert cut(body).reason is Reason.CSRF
