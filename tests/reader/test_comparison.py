"""When two renders count as the same page."""

import re

import pytest

from tests.reader.offline import stored
from unstale.reader.comparison import is_same, pieces, staleness

TIMES = [re.compile("<time>[^<]*</time>")]


@pytest.mark.parametrize("streamed", [False, True])
def test_ignored_text_may_differ_and_no_other(streamed):
    old, later, edited = (
        stored(f"<time>{time}</time><p>{text}</p>", streamed=streamed)
        for time, text in ((1, "v1"), (2, "v1"), (3, "v2"))
    )
    assert [is_same(old, later), is_same(old, later, TIMES), is_same(old, edited, TIMES)] == [
        False,
        True,
        False,
    ]
    assert staleness(pieces(old, TIMES), [pieces(edited, TIMES)]) == ["- v1", "+ v2"]


@pytest.mark.parametrize("streamed", [False, True])
def test_only_a_streams_parts_may_come_in_another_order(streamed):
    old, new = (stored(body, streamed=streamed) for body in ("<p>1</p><p>2</p>", "<p>2</p><p>1</p>"))
    assert is_same(old, new) == streamed


@pytest.mark.parametrize(
    ("name", "counts"),
    [("content_security_policy", True), ("location", True), ("x_request_id", False), ("etag", False)],
)
def test_only_some_headers_make_it_another_page(name, counts):
    assert is_same(stored(**{name: "1"}), stored(**{name: "2"})) != counts


def test_another_status_makes_it_another_page():
    assert staleness(pieces(stored()), [pieces(stored(status=410))]) == ["- status 200", "+ status 410"]
