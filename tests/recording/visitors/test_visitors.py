"""Visitors with cookies, headers, click ids, addresses and forms, through the real frameworks."""

import re
from http.cookies import SimpleCookie

import pytest

from tests.recording.visitors import ways
from tests.recording.visitors.conftest import Front

PHONE = "Mozilla/5.0 (iPhone; CPU iPhone OS 17_0 like Mac OS X) Mobile/15E148 Safari/604.1"
SESSION = {"django": "sessionid", "django-asgi": "sessionid", "flask": "session", "fastapi": "session"}
FROM_OFFICE = {"source": ways.OFFICE, "x_forwarded_for": ways.OFFICE, "x_real_ip": ways.OFFICE}


def test_a_stock_site_s_page_suits_any_language_device_and_cookie_but_a_session(site):
    site.warm("/plain")
    stranger = {"cookie": "csrftoken=old; banner=closed", "accept_language": "th", "user_agent": PHONE}
    assert site.get("/plain", **stranger).cache == "hit"
    assert site.get("/plain", cookie=f"banner=closed; {SESSION[site.framework]}=abc").cache == "cookie"


def test_a_stock_site_s_page_suits_a_visitor_with_a_click_id(site):
    for path in ("/plain", "/canonical"):
        site.warm(path)
        assert site.get(f"{path}?utm_source=news&gclid=abc").cache == "hit", path


def test_so_does_a_stock_page_of_starlette_alone(deployment):
    site = Front(deployment, "starlette")
    site.warm("/plain")
    assert site.get("/plain?gclid=abc", user_agent=PHONE, cookie="banner=closed").cache == "hit"


def test_a_parameter_that_is_looked_up_sends_its_carriers_to_the_site(site):
    for path in ["/source", *(f"/parameters/{way}" for way in ways.ONE_PARAMETER)]:
        site.warm(path)
        own = site.get(f"{path}?utm_source=news")
        assert (own.cache, "news" in own.text) == ("query", True), path
        other = site.get(path)
        assert (other.cache, "news" in other.text) == ("hit", False), path


def test_once_the_query_is_used_whole_every_click_id_goes_to_the_site(site):
    for path in ("/url", "/full-path", "/raw-query", "/next-page", "/json-query", "/parameters/loop"):
        site.warm(path)
        own = site.get(f"{path}?gclid=abc")
        assert (own.cache, "abc" in own.text) == ("query", True), path


def test_carriers_who_come_first_each_get_their_own_page(site):
    for source in ("news", "advert", "friend"):
        assert source in site.get(f"/source?utm_source={source}").text
    page = site.settle("/source")
    assert (page.cache, re.search("news|advert|friend", page.text)) == ("hit", None)


def test_a_click_id_that_the_site_keeps_in_a_cookie_is_kept(site):
    site.warm("/click")
    assert "click=abc" in site.get("/click?gclid=abc").headers["set-cookie"]
    plain = site.get("/click")
    assert (plain.cache, plain.headers["set-cookie"]) == ("hit", None)


def test_one_crawler_is_refused_and_another_admitted(site):
    greedy, polite = "Mozilla/5.0 (compatible; GreedyBot/1.0)", "Mozilla/5.0 (compatible; PoliteBot/1.0)"
    for path, agents in (("/crawlers/a", [greedy, polite] * 4), ("/crawlers/b", [polite] * 3 + [greedy] * 3)):
        for agent in agents:
            assert site.get(path, user_agent=agent).status == (403 if agent == greedy else 200), path
    assert site.settle("/crawlers/b", user_agent=polite).cache == "hit"


@pytest.mark.parametrize(
    ("page", "header", "answers"),
    [
        ("download", "user_agent", {"Mozilla/5.0 (Windows)": "other", "Mozilla/5.0 (Macintosh)": "mac"}),
        ("image", "accept", {"image/*": "jpeg", "image/webp,image/*": "webp"}),
        ("edition", "x_edition", {"north": "north", "south": "south"}),
    ],
)
def test_each_value_of_a_header_that_is_looked_up_has_its_own_page(site, page, header, answers):
    for value, answer in answers.items():
        responses = [site.get(f"/choosing/{page}", **{header: value}) for _ in range(2)]
        responses.append(site.settle(f"/choosing/{page}", **{header: value}))
        assert [response.text for response in responses] == [answer] * 3
    for value, answer in answers.items():
        response = site.get(f"/choosing/{page}", referer="https://search.test/", **{header: value})
        assert (response.cache, response.text) == ("hit", answer)


def test_a_page_that_gains_its_first_translation_is_given_in_it(site):
    site.deployment.write("update posts set body = ''")
    for language in ("en", "fr"):
        assert site.settle("/first/translation", accept_language=language).text == "Hello"
    assert site.get("/first/translation", accept_language="fr").cache == "hit"
    site.deployment.write("update posts set body = 'Bonjour'")
    for language, greeting in [("fr", "Bonjour"), ("en", "Hello")] * 4:
        assert site.get("/first/translation", accept_language=language).text == greeting
    assert site.settle("/first/translation", accept_language="fr").cache == "hit"


def test_a_cookie_that_is_looked_up_sends_only_its_holders_to_the_site(site):
    for path in ["/theme", *(f"/cookies/{way}" for way in ways.ONE_COOKIE)]:
        site.warm(path)
        assert "dark" in site.get(path, cookie="banner=closed; theme=dark").text, path
        assert site.get(path, cookie="banner=closed").cache == "hit", path


def test_once_the_cookies_are_read_whole_only_ignored_ones_get_the_page(site):
    for path in ["/raw-cookie", *(f"/cookies/{way}" for way in ways.ALL_COOKIES)]:
        site.warm(path)
        assert "dark" in site.get(path, cookie="theme=dark").text, path
        assert site.get(path, cookie="banner=closed").cache == "cookie", path
        assert site.get(path, cookie="_ga=1; OptanonConsent=1; AWSALB=1; cf_clearance=1").cache == "hit", path


def test_a_consent_cookie_that_the_site_looks_up_is_not_ignored(django):
    django.warm("/consent")
    assert django.get("/consent", cookie="CookieConsent=refused").text == "refused"


def test_a_language_that_is_read_in_any_way_is_respected(site):
    for path in ["/language", *(f"/headers/{way}" for way in ways.ONE_HEADER | ways.ALL_HEADERS)]:
        site.warm(path)
        assert "fr" in site.get(path, accept_language="fr").text, path
        assert "fr" not in site.settle(path).text, path


@pytest.mark.parametrize("path", ["/translated", "/chosen"])  # with Vary, and without
def test_visitors_for_whom_django_chooses_one_language_share_a_page(django, path):
    django.deployment.write("update posts set body = ''")
    assert django.settle(path, accept_language="fr-FR,fr;q=0.9").text == "fr"
    assert django.settle(path).text == django.settle(path, accept_language="en-US").text == "en"
    for accepted, language in {"de,fr-CH;q=0.8": "fr", "en-GB,fr;q=0.5": "en", "th": "en", "": "en"}.items():
        response = django.get(path, accept_language=accepted)
        assert (response.cache, response.text) == ("hit", language), accepted
    assert django.get(path, accept_language="en", cookie="django_language=fr").text == "fr"


def test_a_default_language_that_the_site_sets_for_a_request_is_respected(django):
    assert django.settle("/french-by-default").text == "fr"
    for accepted, language in {"en": "en", "th": "fr", "fr": "fr"}.items():
        assert django.settle("/french-by-default", accept_language=accepted).text == language, accepted


def test_they_stop_sharing_it_once_it_reads_the_header_itself(django):
    django.deployment.write("update posts set body = ''")
    assert django.settle("/translated", accept_language="fr-FR").cache == "hit"
    django.deployment.write("update posts set body = 'header'")
    for accepted in ("fr-CH", "fr-FR", "fr") * 3:
        assert django.get("/translated", accept_language=accepted).text == accepted


def test_the_office_gets_its_page_and_others_their_404(site):
    for way in ways.DECIDING:
        path = f"/deciding/{way}"
        assert site.settle(path, x_forwarded_for="127.0.0.1").cache == "address", way
        assert [site.get(path, **FROM_OFFICE).status, site.get(path).status] == [200, 404], way


def test_so_it_does_if_a_regex_is_tried_on_a_copy_of_its_address(site):
    for path, visits in (
        ("/unseen/a", [{}] * 4 + [FROM_OFFICE, {}] * 2),
        ("/unseen/b", [FROM_OFFICE, {}] * 4),
    ):
        assert [site.get(path, **who).status for who in visits] == [200 if who else 404 for who in visits]


def test_no_one_gets_the_page_of_an_office_that_came_first(site):
    statuses = [site.get("/deciding/equal", **who).status for who in (FROM_OFFICE, {}) * 3]
    assert statuses == [200, 404] * 3


def test_a_page_that_shows_the_address_is_not_stored(site):
    for path in ("/address", "/json-address"):
        assert site.settle(path).cache == "address"
        assert ways.OFFICE in site.get(path, **FROM_OFFICE).text


def test_no_visitor_gets_an_error_because_msgspec_is_given_a_copy_of_the_headers(site):
    for _ in range(4):
        response = site.get("/echo/headers", **FROM_OFFICE)
        assert (response.status, ways.OFFICE in response.text) == (200, True)


def test_a_site_whose_logging_filter_adds_the_address_is_cached(site):
    site.warm("/logging/filter")
    assert site.get("/logging/filter", **FROM_OFFICE).cache == "hit"


def tokens(response):
    return re.findall(r"\b[A-Za-z0-9]{64}\b", response.text)


def csrf_cookie(response):
    (header,) = response.headers.get_all("set-cookie")
    return SimpleCookie(header)["csrftoken"]


@pytest.mark.parametrize(("path", "count"), [("/form", 1), ("/forms", 3), ("/json-token", 1)])
def test_each_visitor_gets_tokens_of_their_own(django, path, count):
    responses = [django.get(path) for _ in range(2)] + [django.settle(path), django.get(path)]
    assert [response.cache for response in responses[2:]] == ["hit", "hit"]
    secrets = [csrf_cookie(response).value for response in responses]
    assert len(set(secrets)) == 4
    for number, response in enumerate(responses):
        assert [django.accepts(token, secrets[number]) for token in tokens(response)] == [True] * count
        assert not django.accepts(tokens(response)[0], secrets[number - 1])
    stored = django.all_in_redis()
    assert path.encode() in stored
    assert not [text for text in sum(map(tokens, responses), secrets) if text.encode() in stored]


def test_a_returning_visitor_keeps_their_cookie_so_an_open_form_still_works(django):
    secret = "s3cret" * 5 + "ab"
    responses = [django.get("/form", cookie=f"csrftoken={secret}") for _ in range(4)]
    assert responses[-1].cache == "hit"
    assert {csrf_cookie(response).value for response in responses} == {secret}
    assert all(django.accepts(*tokens(response), secret) for response in responses)
    masked = django.get("/form", cookie=f"csrftoken={tokens(responses[-1])[0]}")  # as before Django 4.1
    assert (masked.cache, csrf_cookie(masked).value) == ("hit", secret)
    mended = django.get("/form", cookie="csrftoken=<b>")
    assert mended.cache == "hit"
    assert django.accepts(*tokens(mended), csrf_cookie(mended).value)


def test_a_form_is_private_and_its_cookie_follows_the_site_s_settings(django):
    hit = django.settle("/form")
    assert hit.cache == "hit"
    assert "private" in hit.headers["cache-control"]
    assert (csrf_cookie(hit)["max-age"], csrf_cookie(hit)["httponly"]) == ("5000", True)
    assert django.get("/form", if_none_match=hit.headers["etag"] or "*").status == 200


@pytest.mark.parametrize("path", ["/ensured", "/only-the-cookie"])
def test_a_page_that_asks_only_for_the_cookie_sets_one_for_each_visitor(django, path):
    first, second = django.settle(path), django.get(path)
    assert (first.cache, second.cache) == ("hit", "hit")
    assert csrf_cookie(first).value != csrf_cookie(second).value
    assert "private" in first.headers["cache-control"]


def test_the_site_s_own_lookup_of_the_csrf_cookie_counts(django):
    assert "new" in django.settle("/own-lookup").text
    assert "back" in django.get("/own-lookup", cookie=f"csrftoken={'a' * 32}").text


@pytest.mark.parametrize(
    "page", ["upper", "secret", "in-header", "signed", "encoded-too", "rotated", "cached-form"]
)
def test_a_token_that_cannot_be_replaced_keeps_its_page_out(django, page):
    assert django.settle(f"/{page}").cache == "csrf"


def test_a_token_from_another_render_is_told_by_its_shape(django):
    for page in ("cached-bare", "remembered-in-json"):
        django.get(f"/{page}", authorization="a visitor who fills the site's own cache")
        assert django.settle(f"/{page}").cache == "csrf", page
    django.warm("/cached-hashes")


def test_a_streamed_form_is_not_shared(django):
    assert django.settle("/streamed").cache == "csrf"


def test_a_form_whose_secret_is_in_the_session_is_not_stored(django):
    django.warm("/form")
    django.get("/with-sessions", "OPTIONS")
    try:
        assert django.get("/form").cache == "csrf"
        assert django.settle("/forms").cache == "set-cookie"
    finally:
        django.get("/without", "OPTIONS")


def test_an_author_cannot_write_a_hole(django):
    django.deployment.write("update posts set body = ''")
    (copied,) = tokens(django.settle("/authored"))
    django.deployment.write("update posts set body = %s", [f"<img src='//other.test/?{copied}'>"])
    hit = django.settle("/authored")
    assert hit.cache == "hit"
    assert [django.accepts(token, csrf_cookie(hit).value) for token in tokens(hit)] == [False, True]


def test_a_page_that_counts_views_gives_each_visitor_their_own_language_and_cookie(django):
    secret = "b" * 32
    for _ in range(4):
        response = django.get("/counted", accept_language="de", cookie=f"csrftoken={secret}")
        assert response.text.startswith("Hallo")
        assert csrf_cookie(response).value == secret
        assert django.accepts(*tokens(response), secret)
        assert django.get("/counted").text.startswith("Hello")
