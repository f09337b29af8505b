"""Each visitor gets a CSP nonce of their own, in a page that is stored once."""

import os
import re
import secrets
import uuid
from base64 import b64encode

import pytest

from tests.reader.rig import page
from unstale.reader.cutting import cut_slots
from unstale.reasons import Reason
from unstale.recording.log import RenderLog

FILLER = "<p>Enough text to be worth compressing.</p>" * 20
DRAWN = bytes.fromhex("fbf0bf3c5e71a8d29c4b7e06f3d1aa58")
NONCE = b64encode(DRAWN).decode()  # it has a plus, a slash and padding


def with_nonce(nonce, body=None, **headers):
    body = body or f'<script nonce="{nonce}"></script>{FILLER}<style nonce="{nonce}"></style>'
    return page(body, content_security_policy=f"script-src 'self' 'nonce-{nonce}'", **headers)


def nonce_of(response):
    return re.search("'nonce-(.*?)'", response.headers["content-security-policy"])[1]


def test_each_hit_has_a_new_nonce_in_its_policy_and_its_body(watched):
    drawn = []

    def respond(_):
        drawn.append(nonce := secrets.token_urlsafe(16))
        return with_nonce(nonce, link=f"</a.js>; nonce={nonce}")

    watched.site.respond = respond
    watched.warm("/")
    hits = [watched.get("/", accept_encoding=encoding, if_none_match="*") for encoding in ("gzip", "") * 2]
    assert len({*map(nonce_of, hits), *drawn}) == len(hits) + len(drawn)
    for hit in hits:
        nonce = nonce_of(hit)
        assert (hit.cache, hit.status, len(nonce)) == ("hit", 200, len(drawn[0]))
        assert hit.text == with_nonce(nonce)[2].decode()
        assert hit.headers["link"] == f"</a.js>; nonce={nonce}"
        assert (hit.headers["cache-control"], hit.headers["etag"]) == ("private, no-cache", None)


def test_a_new_nonce_is_no_change_and_a_stream_has_slots_too(watched, clock):
    def respond(_):
        nonce = b64encode(os.urandom(16)).decode()
        parts = [f'<script nonce="{nonce[:9]}'.encode(), f'{nonce[9:]}"></script>'.encode()]
        return with_nonce(nonce, iter(parts))

    watched.site.respond, notices = respond, watched.listen()
    watched.warm("/")
    clock.skip(31)
    assert watched.get("/").cache == "stale"
    clock.skip(31)
    hit = watched.get("/")
    assert (hit.cache, hit.text, notices) == ("hit", f'<script nonce="{nonce_of(hit)}"></script>', [])


def test_a_nonce_that_the_render_did_not_draw_is_not_stored(watched):
    fixed = secrets.token_urlsafe(16)
    watched.site.respond = lambda _: (secrets.token_urlsafe(16), with_nonce(fixed))[1]
    assert [watched.get("/").cache for _ in range(3)] == ["nonce"] * 3


def test_nor_is_any_with_no_render_log(bare):
    bare.site.respond = lambda _: with_nonce(secrets.token_urlsafe(16))
    assert [bare.get("/").cache for _ in range(3)] == ["nonce"] * 3


def cut_at(nonce, body, **headers):
    _, fields, content = with_nonce(nonce, body, **headers)
    return cut_slots(content, fields, RenderLog(0, random=[b"another draw of bytes", DRAWN]))


@pytest.mark.parametrize(
    "nonce",
    [
        NONCE,
        NONCE[:16],
        DRAWN.hex(),
        uuid.UUID(bytes=DRAWN, version=4).hex,
        b64encode(str(uuid.UUID(bytes=DRAWN, version=4)).encode()).decode(),
    ],
)
def test_the_usual_spellings_are_cut_out_and_an_authors_text_is_not(nonce):
    authors = "<script nonce=\"guess\"></script> 'nonce-guess' \ue000"
    cut = cut_at(nonce, f"{authors}<i nonce={nonce}>")
    assert (cut.body.decode(), len(cut.places)) == (f"{authors}<i nonce=>", 1)
    assert nonce not in repr(cut)


@pytest.mark.parametrize(
    "tag",
    [
        '<meta http-equiv="Content-Security-Policy" content="script-src &#x27;nonce-{}&#x27;">',
        """<meta content="script-src 'nonce-{}'" http-equiv="Content-Security-Policy">""",
    ],
)
def test_a_policy_in_a_meta_tag_has_a_slot_too(tag):
    cut = cut_slots(tag.format(NONCE).encode(), [], RenderLog(0, random=[DRAWN]))
    assert (cut.body.decode(), len(cut.places)) == (tag.format(""), 1)


@pytest.mark.parametrize(
    ("nonce", "body", "headers"),
    [
        (NONCE[:8], "too short to be told from other text", {}),
        (NONCE, NONCE.replace("/", "\\/").replace("+", "%2B").replace("=", "&#x3D;"), {}),
        (NONCE, f"{NONCE[:7]}</script><script>{NONCE[7:]}", {}),
        (NONCE, NONCE, {"content_digest": "sha-256=:x:"}),
        (NONCE, NONCE, {"content_security_policy_report_only": "style-src 'nonce-0123456789abcdefgh'"}),
    ],
)
def test_a_nonce_that_cannot_be_replaced_everywhere_is_not_stored(nonce, body, headers):
    assert cut_at(nonce, body, **headers).reason is Reason.NONCE
