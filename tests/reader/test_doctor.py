"""`doctor` must not harm a site or leave it, and its evidence must hold. tests/cli/doctor has a real site."""

import itertools
import json

import pytest
from click.testing import CliRunner

from tests.cli.doctor.pasting import pasted
from tests.reader.rig import BROWSER, IPHONE, page
from unstale.cli import main
from unstale.cli.doctor import checkup
from unstale.cli.doctor.links import may_act
from unstale.demo.servers import free_port
from unstale.frameworks import nextjs


@pytest.fixture
def doctor(tmp_path, monkeypatch):
    """Postgres is down, and no page has a clock to wait for."""
    monkeypatch.setattr(checkup, "APART_SECONDS", 0)
    monkeypatch.setattr(checkup, "REPORT_SECONDS", 0)

    def doctor(rig, *options, start="/posts/start"):
        rig.get("/elsewhere")
        rig.front.app._reader.context.tally.report()
        rig.site.seen.clear()
        (path := tmp_path / "unstale.toml").write_text(rig.map_text)
        env = {"REDIS_URL": rig.redis_url, "DATABASE_URL": f"postgresql://127.0.0.1:{free_port()}/none"}
        arguments = ["doctor", f"http://127.0.0.1:{rig.port}{start}", "--rate", "1000", *options]
        done = CliRunner().invoke(main, [*arguments, "--config", str(path)], env=env)
        done.found = json.loads(done.stdout) if "--json" in options and done.stdout else None
        done.asked = {seen.path + "?" * bool(seen.query) + seen.query for seen in rig.site.seen}
        return done

    return doctor


@pytest.fixture
def quiet(make_rig):
    """A middleware, whose site looks up nothing by itself."""
    rig = make_rig("wsgi")
    rig.site.reads_all_headers = False
    return rig


def links(*targets):
    return "".join(f'<a href="{target}">a link</a>' for target in targets)


def test_it_sends_only_gets_and_follows_nothing_that_may_act_or_leads_elsewhere(quiet, servers, doctor):
    elsewhere, visits, serial = f"http://127.0.0.1:{servers['origin'].port}/posts/a", [], itertools.count()

    async def other_host(scope, _receive, _send):
        visits.append(scope)

    def respond(asked):
        if asked.path == "/robots.txt":
            return page("User-agent: *\nDisallow: /posts/private")
        if asked.path in ("/posts/away", "/posts/moved"):
            return page(status=302, location=elsewhere if "away" in asked.path else "/posts/new")
        if asked.path != "/posts/start":
            return page()
        unsafe = links("/posts/logout", "/posts/a?token=1", "/posts/private", f"/posts/once-{next(serial)}")
        unsafe += '<a href="/posts/b" rel="nofollow"></a><a href="/posts/c" data-turbo-method="delete"></a>'
        others = links(
            elsewhere, elsewhere.removeprefix("http:"), "mailto:a@example.com", "http://[", "/a.pdf"
        )
        return page(
            links("away", "moved#top") + unsafe + others + '<form action="/posts/form"></form>',
            set_cookie="a=1",
        )

    servers["origin"].app, quiet.site.respond = other_host, respond
    done = doctor(quiet, "--json")
    assert done.asked == {"/robots.txt", "/posts/start", "/posts/away", "/posts/moved", "/posts/new"}
    assert ({seen.method for seen in quiet.site.seen}, visits) == ({"GET"}, [])
    assert done.found["skipped"] == ["/posts/logout", "/posts/a?token=1", "/posts/private"]
    assert (done.found["pages"], done.found["other_answers"]) == (2, 2)


@pytest.mark.parametrize(
    "target",
    [
        *("/accounts/logout/", "/users/sign_out", "/logout.php", "/posts/1/delete", "/basket/add/1/"),
        *("/?add-to-cart=1", "/a?action=trash&_wpnonce=1", "/list/unsubscribe/1", "/l%6Fgout"),
        *("/d/9f86d081884c7d659a2feaa0", "/d/123e4567-e89b-12d3-a456-426614174000"),
    ],
)
def test_a_link_that_may_act(target):
    assert may_act(target)


def test_a_page_about_an_action_is_no_action():
    pages = ["/blog/how-to-delete-files", "/addresses/", "/2024/05/top-10-books-of-2024_17/?page=2"]
    assert list(filter(may_act, pages)) == []


def test_it_keeps_to_its_limit_and_kinds_of_page_take_turns(quiet, doctor):
    listed = links(*(f"/posts/{number}" for number in range(50)), "/kept/a")
    quiet.site.respond = lambda _: page(listed)
    done = doctor(quiet, "--limit", "3", "--json")
    assert done.asked == {"/robots.txt", "/posts/start", "/posts/0", "/kept/a"}
    assert (done.found["unvisited"], done.found["hits"], done.found["obstacles"]) == (49, 3, [])
    assert done.found["lives"] == [
        {"seconds": 86400, "pages": 2, "kind": "whole"},
        {"seconds": 3600, "pages": 1, "kind": "whole"},
    ]


@pytest.mark.parametrize(("status", "most"), [(429, 1), (503, 5)])
def test_it_stops_when_the_site_is_in_trouble(quiet, doctor, status, most):
    listed = links(*(f"/posts/{number}" for number in range(20)))
    quiet.site.respond = lambda asked: page(listed, status if asked.path[-1].isdigit() else 200)
    done = doctor(quiet, "--json")
    assert sum(seen.path[-1].isdigit() for seen in quiet.site.seen) == most
    assert (done.exit_code, done.found["problems"][0][:16]) == (1, "It stopped early")


def test_it_reads_a_sitemap_but_none_that_names_another_host(quiet, doctor):
    def sitemap(host):
        listed = f"<urlset><url><loc>http://{host}/posts/unlinked</loc></url></urlset>"
        quiet.site.respond = lambda asked: page(listed if asked.path == "/sitemap.xml" else "")
        return doctor(quiet, "--json", start="/sitemap.xml")

    assert sitemap(f"127.0.0.1:{quiet.port}").asked == {"/robots.txt", "/sitemap.xml", "/", "/posts/unlinked"}
    refused = sitemap(f"127.0.0.1:{free_port()}")
    assert (refused.exit_code, "another host" in refused.stderr) == (1, True)


def test_a_page_that_it_examined_is_never_stored(rig, doctor):
    rig.site.respond = lambda _: page(set_cookie="id=hunter2", cache_control="private", vary="*")
    done = doctor(rig, "--json")
    reasons = {obstacle["reason"] for obstacle in done.found["obstacles"]}
    assert (done.exit_code, rig.stored()) == (1, [])
    assert reasons >= {"set-cookie", "cache-control", "vary"}
    assert "hunter2" not in done.stdout


def test_with_no_agent_its_lines_let_browsers_and_click_ids_share_a_page(bare, doctor):
    bare.site.respond = lambda asked: page(
        links("/posts/french")
        + f"{'french' in asked.path and 'fr' in (asked.header('accept-language') or '')}"
    )
    bare.map_text = pasted(bare.map_text, doctor(bare).stdout)
    settings = [line for line in bare.map_text.splitlines() if line.startswith('"ignore_')]
    bare.restart("\n".join(settings), publish=True)
    assert set(bare.config.ignore_headers) == {"accept", "dnt", "referer", "sec-gpc", "user-agent"}
    bare.warm("/posts/start", **BROWSER)
    assert bare.get("/posts/start?gclid=1", **BROWSER | {"user_agent": IPHONE}).cache == "hit"


def test_a_header_that_changes_one_page_for_a_crawler_is_in_no_line(quiet, doctor):
    def respond(asked):
        is_crawler = "bot" in (asked.header("user-agent") or "")
        return page(links("/posts/a", "/posts/b") + str(is_crawler and asked.path == "/posts/b"))

    quiet.site.respond = respond
    found = doctor(quiet, "--json").found
    assert (found["map"], found["obstacles"][0]["detail"]) == ([], "user-agent, which may change a page")


@pytest.mark.parametrize(
    ("for_crawler", "for_none", "is_offered"),
    [("The whole text", "Loading. The whole text", True), ("The whole text", "No robots", False)],
)
def test_user_agent_is_offered_only_if_the_page_for_none_is_a_browsers(
    quiet, doctor, for_crawler, for_none, is_offered
):
    def respond(asked):
        agent = asked.header("user-agent")
        return page(for_none if not agent else for_crawler if "bot" in agent else "Loading. The whole text")

    quiet.site.respond = respond
    assert bool(doctor(quiet, "--json").found["map"]) == is_offered


def test_no_line_lets_visitors_share_a_forms_token_for_longer(quiet, doctor):
    serial = itertools.count()
    quiet.site.respond = lambda _: page(
        f'<input name="once" value="{next(serial)}">', cache_control="max-age=60"
    )
    found = doctor(quiet, "--json").found
    assert (found["map"], "in a form's field" in [each["detail"] for each in found["obstacles"]]) == (
        [],
        True,
    )


def test_no_line_is_for_the_admin(quiet, doctor):
    quiet.site.respond = lambda _: page(links("/recorded/admin", "/recorded/cartoons"))
    sections = doctor(quiet, "--json").found["map"]
    assert [section["heading"] for section in sections] == ['[routes."/recorded/cartoons"]']


def test_it_names_user_agent_where_the_key_holds_more_of_it_than_next_reads(agent_rig, doctor, monkeypatch):
    agent_rig.site.reads_all_headers = False
    monkeypatch.setattr(nextjs, "own_lookups", lambda _: set(nextjs.REDUCTIONS))
    assert doctor(agent_rig, "--json").found["obstacles"] == []
    agent_rig.site.respond = lambda asked: page(f"{'Trident' in (asked.header('user-agent') or '')}")
    found = doctor(agent_rig, "--json", start="/posts/other").found
    assert [each["detail"] for each in found["obstacles"]] == ["user-agent, which changed no page"]


def test_the_url_of_a_site_behind_the_proxy_is_refused(bare, doctor):
    bare.port = bare.origin.port
    done = doctor(bare)
    assert (done.exit_code, "Give the URL of the proxy" in done.stderr) == (1, True)
