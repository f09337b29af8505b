"""Which URLs are one page, and which are refused because two frameworks would read them differently."""

import pytest

from tests.reader.offline import key, reason, visitor
from unstale.reader.target import MAX_PARAMETERS, MAX_TARGET


def test_spellings_that_mean_the_same_share_a_page():
    assert key("/posts/%d7%a9%61", host="SITE.test:80").address.name == key("/posts/%D7%A9a").address.name
    assert key("/posts/%D7%A9b").address.name != key("/posts/%D7%A9a").address.name


@pytest.mark.parametrize(
    ("sent", "rendered", "slug"),
    [
        ("/search", "/search", "all"),
        ("/search?slug=a+b", "/search?slug=a%20b", "a b"),
        ("/search?slug=a%2Bb", "/search?slug=a%2Bb", "a+b"),
        ("/search?%73lug=c&x=1", "/search?slug=c&x=1", "c"),
        ("/search?utm_source=mail&slug=c&gclid=1", "/search?slug=c", "c"),
        ("/posts/a%2520b", "/posts/a%2520b", "a%20b"),
    ],
)
def test_the_site_is_asked_in_a_spelling_that_gives_the_parameters_of_our_tags(sent, rendered, slug):
    target = visitor(sent).target
    assert (target.text, target.params) == (rendered, {"slug": slug})


@pytest.mark.parametrize("slug", ["a%2Fb", "..", "%2e%2E", "a;v=1", "a%5Cb", "a%00", "a%FF", "a#b"])
def test_an_ambiguous_path_is_refused(slug):
    # Once it is decoded, the first has a part too many for the route.
    assert reason(visitor(f"/posts/{slug}")) == ("no-route" if slug == "a%2Fb" else "ambiguous-url")


@pytest.mark.parametrize(
    "query",
    [
        *("slug=a&slug=b", "slug=", "slug", "slug[]=a", "slug%5B0%5D=a", "Slug=a", "+slug=a", "x=1;slug=a"),
        *("slug=%FF", "slug=%zz", "slug=%20a", "slug=a%00"),
    ],
)
def test_an_ambiguous_query_is_refused(query):
    assert reason(visitor(f"/search?{query}")) == "ambiguous-url"


def test_a_parameter_that_is_named_like_a_secret_is_refused():
    assert [reason(visitor(f"/posts/a?{name}=1")) for name in ("reset_token", "topic")] == [
        "secret-in-url",
        None,
    ]


def test_a_url_is_taken_up_to_its_limits():
    room = MAX_TARGET - len("/posts/")
    paths = [f"/posts/{'a' * length}" for length in (room, room + 1)]
    queries = [f"/posts/a?{'&'.join(['x=1'] * count)}" for count in (MAX_PARAMETERS, MAX_PARAMETERS + 1)]
    assert [reason(visitor(target)) for target in paths + queries] == [None, "url-too-long"] * 2
