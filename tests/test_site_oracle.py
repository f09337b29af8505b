"""The judge of the benchmarks' real sites."""

import math

from benchmarks.sites.oracle import Answer, shows, stale_ages


def ages(*reads):
    """Each read is the second, the second of the last edit, the site's own page and the cache's."""
    truths = [Answer("/", truth, at, edited) for at, edited, truth, _ in reads]
    answers = [Answer("/", answer, at, edited) for at, edited, _, answer in reads]
    return list(stale_ages(answers, truths))


def test_a_stale_page_is_as_old_as_the_edit_that_outdated_it():
    assert ages((1, 0, "a", "a"), (12, 10, "b", "a"), (45, 40, "c", "a"), (46, 40, "c", "b")) == [2, 35, 6]


def test_a_fresh_page_has_no_age_and_one_that_was_never_right_is_past_any_bound():
    assert ages((1, 0, "a", "a"), (12, 10, "b", "b")) == []
    assert ages((1, 0, "a", "another visitor's")) == [math.inf]


def test_all_that_a_visitor_sees_counts_but_not_how_it_was_streamed():
    page = '<h1>Title</h1><a href="/ann">Ann</a><img src="ann.png"><p>Text</p>'
    for part in ("Title", "/ann", "ann.png", "Text"):
        assert shows(200, page.replace(part, "other")) != shows(200, page)
    assert shows(404, page) != shows(200, page)
    streamed = (
        '<h1>Title</h1><!--$?-->…<img src="ann.png"><p>Text</p><a href="/ann">Ann</a><script>$RC()</script>'
    )
    assert shows(200, streamed) == shows(200, page)
