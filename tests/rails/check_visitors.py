"""A Rails site behind the proxy: who gets a stored page, and with whose tokens."""

import json
import re
from contextlib import ExitStack
from urllib.parse import unquote

import httpx
import pytest
import redis

from tests.agent import running
from tests.harness import HOST
from tests.rails.running import ROWS, puma
from tests.reader.rig import BROWSER
from tests.waiting import eventually
from unstale.reader.page import decode_page
from unstale.store import pages

HEADERS = {"host": HOST} | {name.replace("_", "-"): value for name, value in BROWSER.items()}
TURBO = {"accept": "text/html, application/xhtml+xml"}
OLD_BROWSER = "Mozilla/5.0 (X11; Linux x86_64; rv:60.0) Gecko/20100101 Firefox/60.0"


class Rails(running.Deployment):
    def start(self, **env):
        self.log = self.site.path.with_name("rails.log")
        server = puma(self.origin, DATABASE_URL=self.site.database_url, SITE_LOG=str(self.log), **env)
        self._node = self._cleanup.enter_context(server)
        return self

    def visitor(self, **headers):
        url = f"http://127.0.0.1:{self.port}"
        client = httpx.Client(base_url=url, headers=HEADERS | headers, trust_env=False, timeout=60)
        return self._cleanup.enter_context(client)

    def requests_for(self, path):
        """How many reached Puma."""
        return self.log.read_text().count(f'Started GET "{path}"')

    def stored(self, target):
        (address,) = self.site.copies(target)
        return decode_page(self.site.link.run(pages.get(address)).content)


@pytest.fixture
def rails(deploy, monkeypatch):
    monkeypatch.setenv("UNSTALE_AGENT_SECRET", running.SECRET)
    with ExitStack() as cleanup:
        yield Rails(deploy, cleanup, ROWS, f"background_renders = 0\n{running.RECORDED}")


def outcome(response):
    status = response.headers["cache-status"].removeprefix("unstale; ")
    return status.partition("detail=")[2] or status


def hit(visitor, target, **options):
    response = visitor.get(target, **options)
    assert outcome(response) == "hit"
    return response


def token_of(page, form):
    return re.search(rf'id="{form}".*?name="authenticity_token" value="(.*?)"', page.text, re.DOTALL)[1]


def submit(visitor, page, form, name):
    return visitor.post(f"/{form}", data={"authenticity_token": token_of(page, form), "name": name})


@pytest.mark.parametrize("store", ["cookie_store", "cache_store"])
def test_guests_get_hits_with_their_own_tokens_and_members_get_the_site(rails, store):
    rails.start(SESSION_STORE=store).warm("/form/1", "/form/2", "/greeting/1", "/title/1", **BROWSER)
    ann, bob = rails.visitor(), rails.visitor()
    anns, bobs = hit(ann, "/form/1"), hit(bob, "/form/1")
    assert "private" in anns.headers["cache-control"]
    assert len({token_of(page, form) for page in (anns, bobs) for form in ("comment", "sign_in")}) == 4

    # A token is for one visitor and one form, and lasts while they go on to other pages.
    assert submit(bob, anns, "comment", "Bob").status_code == 422
    assert ann.post("/sign_in", data={"authenticity_token": token_of(anns, "comment")}).status_code == 422
    meta = re.search(r'name="csrf-token" content="(.*?)"', hit(ann, "/form/2").text)[1]
    assert ann.post("/title/3", headers={"x-csrf-token": meta}).status_code == 200
    assert submit(ann, anns, "comment", "Ann").status_code == 302

    flashed = ann.get("/form/2")
    assert (outcome(flashed), "Thanks, Ann" in flashed.text) == ("session", True)
    assert "Thanks" not in hit(ann, "/form/2").text + hit(bob, "/form/2").text

    assert submit(bob, hit(bob, "/form/2"), "sign_in", "Bob").status_code == 302
    for target in ("/form/2", "/greeting/1"):
        own = bob.get(target)
        assert (outcome(own), "for Bob" in own.text) == ("session", True)
        assert "for a guest" in hit(ann, target).text
        assert (outcome(bob.head(target)), outcome(ann.head(target))) == ("session", "hit")
    assert hit(bob, "/title/1").text == "title1"  # it reads no session

    rails.write("update posts set published_at = '2019-01-01'")  # which no page shows
    assert rails.cached("/form/2", "/title/1") == ["/form/2", "/title/1"]

    # A member does not get the render that stores a page, nor one that cannot be stored.
    rails.write("update posts set title = 'edited' where id = 2")
    assert rails.cached("/form/2", "/greeting/1") == ["/greeting/1"]
    assert "edited for Bob" in bob.get("/form/2").text
    assert "edited for a guest" in hit(ann, "/form/2").text
    for _ in range(3):
        assert (bob.get("/members_only/1").status_code, ann.get("/members_only/1").status_code) == (200, 302)

    # A member's requests do not keep a page from guests, even those who have a session.
    assert [outcome(bob.get("/form/3")) for _ in range(2)] == ["session"] * 2
    eventually(lambda: outcome(ann.get("/form/3")) == "hit")


def test_only_a_page_that_needs_a_fill_waits_for_puma_and_redis_holds_no_secret(rails, redis_url):
    rails.start().warm("/form/1", "/greeting/1", "/title/1", "/token_in_cookie/1", "/nonce/1", **BROWSER)
    returning = rails.visitor()
    page = hit(returning, "/form/1")
    for target, for_new, for_returning in (("/title/1", 0, 0), ("/greeting/1", 0, 1), ("/form/1", 1, 1)):
        for visitor, expected in ((rails.visitor(), for_new), (returning, for_returning)):
            before = rails.requests_for(target)
            hit(visitor, target)
            assert rails.requests_for(target) - before == expected, target

    # As Inertia does.
    given = unquote(hit(script := rails.visitor(), "/token_in_cookie/1").cookies["XSRF-TOKEN"])
    assert script.post("/title/3", headers={"x-csrf-token": given}).status_code == 200
    hit(script, "/token_in_cookie/1")

    policies = {hit(rails.visitor(), "/nonce/1").headers["content-security-policy"] for _ in range(2)}
    assert len(policies) == 2

    for target in ("/form/1", "/token_in_cookie/1"):
        stored = rails.stored(target)
        assert not re.search(rb"[\w+/-]{40}", stored.body) and "set-cookie" not in dict(stored.headers)
        assert not re.search("Pages|user|comment", stored.fill.note)
    with redis.Redis.from_url(redis_url) as client:
        client.config_set("rdbcompression", "no")
        everything = b"".join(client.dump(key) or b"" for key in client.scan_iter())
        client.config_set("rdbcompression", "yes")
    assert rails.stored("/form/1").fill.note.encode() in everything
    for secret in (token_of(page, "comment"), returning.cookies["_site_session"][:40], given):
        assert secret.encode() not in everything

    # What a fill cannot make again is not stored.
    for step, reason in (
        ("encoded-token", "csrf"),
        ("session-id", "set-cookie"),
        ("session-write", "set-cookie"),
    ):
        rails.until(f"/run?step={step}", reason)
        assert not rails.cached(f"/run?step={step}")

    # A visitor cannot ask for a fill, even with a true note.
    forged = {"unstale-fill": f"{'0' * 32} {rails.stored('/form/1').fill.note}"}
    assert "<h1>" in rails.visitor().get("/form/4", headers=forged).text

    # While the site is down, only those who cannot be members get the page.
    rails.stop()
    outage = rails.visitor().get("/form/1")
    assert (outcome(outage), "for a guest" in outage.text, token_of(outage, "comment")) == (
        "outage",
        True,
        "",
    )
    assert returning.get("/form/1").status_code == 502


def test_browsers_share_a_copy_and_each_gets_the_format_that_it_asks_for(rails):
    rails.start().warm("/form/1", "/modern/1", "/streamed/1", **BROWSER)
    firefox = "Mozilla/5.0 (X11; Linux x86_64; rv:143.0) Gecko/20100101 Firefox/143.0"
    other = rails.visitor(**{"user-agent": firefox, "accept": "text/html,*/*;q=0.8", "x-request-id": "7"})
    for target in ("/form/1", "/form/1?utm_source=news", "/modern/1"):
        hit(other, target)
    assert len(rails.site.copies("/form/1")) == 1

    rails.warm("/form/1", **TURBO, x_turbo_request_id="1")
    hit(other, "/form/1", headers=TURBO | {"x-turbo-request-id": "2", "x-sec-purpose": "prefetch"})
    hit(rails.visitor(), "/form/1")
    assert len(rails.site.copies("/form/1")) == 2
    assert other.get("/form/1", headers={"accept": "application/json"}).status_code != 200

    # From Rails 7.2 on, this is a 406.
    old = {"user-agent": OLD_BROWSER}
    direct = httpx.get(f"http://127.0.0.1:{rails.origin}/modern/1", headers=old, trust_env=False)
    assert rails.visitor(**old).get("/modern/1").status_code == direct.status_code
    hit(other, "/modern/1")

    missing = rails.until("/title/99", "hit", **BROWSER)
    assert missing.status == 404
    rails.write("insert into posts values (99, 'new', '2020-01-01')")
    assert other.get("/title/99").text == "new"

    report = json.loads(rails.site.command("explain", "--json", f"http://{HOST}/modern/1").stdout)
    assert report["reason"] is None


def test_doctor_names_the_line_that_keeps_a_page_out(rails):
    rails.start().warm("/form/1")
    healthy = rails.site.command("doctor", f"http://127.0.0.1:{rails.port}/form/1")
    assert healthy.returncode == 0, healthy.stdout
    found = rails.site.command("doctor", f"http://127.0.0.1:{rails.port}/run?step=address")
    assert found.returncode == 1 and re.search(r"pages\.rb:\d+", found.stdout), found.stdout


@pytest.mark.timeout(600)
def test_in_chromium_two_visitors_post_a_cached_form_and_one_signs_in_through_it(rails):
    running.install()
    rails.start().warm("/form/1", "/form/2", **BROWSER)
    with running.chromium(rails.port) as browser:

        def post(form, name):
            renders = rails.log.read_text().count("Processing by")
            browser("goto", "/form/2")
            assert rails.log.read_text().count("Processing by") == renders
            browser("fill", f"#{form} [name=name]", name)
            browser("click", f"#{form} [type=submit]")
            browser("waitForURL", "**/form/1")
            return browser("innerText", "body")

        for name in ("Ann", "Bob"):
            browser("visitor")
            assert f"Thanks, {name}" in post("comment", name)
        assert "title1 for Bob" in post("sign_in", "Bob")
