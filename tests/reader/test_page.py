"""How a stored page is sent: its encoding, its ETag and its headers."""

import gzip
from base64 import b64encode
from hashlib import sha256

import pytest

from tests.reader.offline import request, stored
from unstale.reader.page import reply_with, site_etags

LONG = "words " * 500


def send(page, **sent):
    reply = reply_with(page, request(**sent), "unstale; hit")
    return reply.status, dict(reply.headers), reply.body


@pytest.mark.parametrize("encodings", ["gzip", "br, gzip", "*", "GZIP;q=0.5"])
def test_text_is_sent_compressed_to_those_who_ask(encodings):
    _, headers, body = send(stored(LONG), accept_encoding=encodings)
    assert (headers["content-encoding"], headers["vary"]) == ("gzip", "Accept-Encoding")
    assert (gzip.decompress(body), headers["content-length"]) == (LONG.encode(), str(len(body)))


@pytest.mark.parametrize("encodings", ["", "identity", "br", "gzip;q=0", "*, gzip; q=0.0"])
def test_and_to_no_one_else(encodings):
    _, headers, body = send(stored(LONG), accept_encoding=encodings)
    assert ("content-encoding" in headers, body) == (False, LONG.encode())


@pytest.mark.parametrize("headers", [{"content_type": "image/png"}, {"cache_control": "no-transform"}])
def test_an_image_or_a_page_that_forbids_it_is_not_compressed(headers):
    assert send(stored(LONG, **headers), accept_encoding="gzip")[2] == LONG.encode()


@pytest.mark.parametrize("name", ["content-digest", "repr-digest"])
def test_a_page_with_a_digest_is_sent_in_the_bytes_that_it_vouches_for(name):
    digest = f"sha-256=:{b64encode(sha256(LONG.encode()).digest()).decode()}:"
    _, headers, body = send(stored(LONG, **{name: digest}), accept_encoding="gzip")
    assert (headers[name], body) == (digest, LONG.encode())


def test_a_strong_etag_names_one_encoding_of_a_page():
    page = stored(LONG, etag='"7"')
    etags = [send(page, accept_encoding=encoding)[1]["etag"] for encoding in ("gzip", "identity")]
    assert len({*etags, '"7"'}) == 3
    assert [send(page, accept_encoding="gzip", if_none_match=etag)[0] for etag in etags] == [304, 200]
    assert [send(page, if_none_match=etag)[0] for etag in etags] == [200, 304]
    assert site_etags(", ".join(etags)) == '"7", "7"'


def test_only_a_200_is_answered_with_a_304():
    assert [send(stored(status=status), if_none_match="*")[0] for status in (200, 404)] == [304, 404]


def test_a_browser_keeps_only_a_page_that_is_immutable():
    sent = ["public, s-maxage=600", "max-age=600, no-transform", "max-age=600, immutable"]
    assert [send(stored(cache_control=directives))[1]["cache-control"] for directives in sent] == [
        "no-cache",
        "no-cache, no-transform",
        "max-age=600, immutable",
    ]
