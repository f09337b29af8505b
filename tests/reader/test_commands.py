"""explain, purge, warm and proxy."""

import gzip
import json
from typing import get_args, get_type_hints

import pytest
import redis
from click.testing import CliRunner

from tests.reader.rig import HOST, page
from unstale.cli import main, sitemap
from unstale.reasons import Bypass, Reason
from unstale.store.pages import Denial

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")


def run(rig, *arguments, status=0, input=None):
    with open("unstale.toml", "w") as file:
        file.write(rig.map_text)
    result = CliRunner().invoke(main, arguments, input, {"REDIS_URL": rig.redis_url}, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def listing(kind, urls):
    entries = "".join(f"<entry><loc> {url} </loc></entry>" for url in urls)
    return f'<{kind} xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{entries}</{kind}>'.encode()


def test_explain_says_what_keeps_a_page_out_and_changes_nothing(rig, redis_url):
    def explain(*arguments):
        found = json.loads(run(rig, "explain", "--json", *arguments))
        return found["cached"], found["reason"]

    rig.restart('ignore_query = ["..."]', publish=True)
    rig.site.respond = lambda asked: (
        page(set_cookie="csrftoken=x") if "form" in asked.path else page(f"{asked.cookie('session')}")
    )
    rig.warm("/posts/%D7%A9")
    with redis.Redis.from_url(redis_url) as client:
        keys = set(client.keys())
        assert explain("/posts/ש") == explain(f"http://{HOST}/posts/%d7%a9?gclid=1") == (True, None)
        assert explain(f"https://{HOST}/posts/ש") == explain("/posts/cold") == (False, None)
        assert explain("/posts/ש", "-H", "Cookie: session=1") == (False, "cookie")
        assert explain("/elsewhere") == (False, "no-route")
        assert "sets a cookie (csrftoken).\n  Start sessions" in run(rig, "explain", "/posts/form")
        assert set(client.keys()) == keys


def test_explain_shows_what_a_page_depends_on(deploy):
    site = deploy(
        "create table posts (slug text primary key, title text); insert into posts values ('a', 'A')",
        'routes."/posts/{slug}".reads = ["select title from posts where slug = :slug"]',
    )
    site.warm("/posts/a")
    output = site.command("explain", "/posts/a").stdout
    for expected in ("/posts/a is cached", f"http://{HOST}/posts/a", "posts   by slug", "slug = 'a'"):
        assert expected in output


def test_every_denial_has_its_advice():
    for reason in get_args(get_type_hints(Denial)["reason"]):
        assert Denial(reason, Bypass(Reason.STATUS).encode()).bypass.reason.meaning


def test_purge_drops_urls_routes_or_everything(make_rig):
    rig = make_rig("asgi")
    for target in ("/posts/%D7%A9", "/posts/*", "/posts/b", "/themed/a", "/search"):
        rig.warm(target)
        rig.warm(target, host="other.test")
    assert run(rig, "purge", f"https://{HOST}/posts/ש?utm_source=x#top") == "Dropped 1 page.\n"
    assert run(rig, "purge", "/posts/*") == "Dropped 2 pages.\n"
    assert "Did you mean" in run(rig, "purge", "/search", "--route", "/posts/{id}", status=2)
    assert "never cached" in run(rig, "purge", "/elsewhere", status=2)
    assert "neither a path" in run(rig, "purge", "posts/b", status=2)
    assert "--all" in run(rig, "purge", status=2)
    assert run(rig, "purge", "--route", "/posts/{slug}") == "Dropped 3 pages.\n"
    assert run(rig, "purge", "--all") == "Dropped 4 pages.\n"
    assert rig.stored() == []


def test_warm_walks_a_sitemap_index(rig):
    files = {
        "/sitemap.xml": listing(
            "sitemapindex", [f"http://{HOST}/{name}" for name in ("a.gz", "sitemap.xml")]
        ),
        "/a.gz": gzip.compress(
            listing("urlset", [f"http://{HOST}/{path}" for path in ("posts/ש", "posts/b", "x")])
        ),
    }
    rig.restart('ignore_headers = ["user-agent", "accept", "accept-language"]')
    rig.site.respond = lambda seen: page(files.get(seen.path, "a page"))
    rig.restart('ignore_headers = ["user-agent", "accept", "accept-language"]')
    rig.warm("/posts/b")
    output = run(
        rig, "warm", "--sitemap", f"http://{HOST}/sitemap.xml", "--via", f"http://127.0.0.1:{rig.port}"
    )
    assert output.startswith(
        f"1 rendered, 1 already cached.\n1 not cached, such as http://{HOST}/x: No route"
    )
    assert rig.get("/posts/%D7%A9").cache == "hit"


def test_warm_counts_a_page_whose_life_had_ended_as_rendered(make_rig, clock):
    rig = make_rig("wsgi")
    rig.listen()
    run(rig, "warm", "/posts/a")
    rig.site.version = 2
    clock.skip(30)
    assert run(rig, "warm", "/posts/a") == "1 rendered, 0 already cached.\n"
    assert run(rig, "warm", "/posts/a") == "0 rendered, 1 already cached.\n"


def test_warm_reads_a_list_and_says_what_was_not_cached(make_rig):
    rig = make_rig("wsgi")
    rig.site.respond = lambda seen: page(status=500 if "bad" in seen.path else 200)
    output = run(rig, "warm", "/posts/a", "--file", "-", input="# new\n/posts/b\n\n/posts/bad\n", status=1)
    assert output == "2 rendered, 0 already cached.\n1 not cached, such as /posts/bad: The site failed\n"
    assert run(rig, "warm", "/posts/a", "/posts/b") == "0 rendered, 2 already cached.\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (listing("urlset", ["http://127.0.0.1:1/posts/a"]), "another host"),
        (listing("html", []), "not a sitemap"),
        (b"<urlset>", "no element found"),
        (gzip.compress(b" " * 2000, mtime=0), "longer than 1,000 bytes"),
    ],
)
def test_warm_refuses_a_bad_sitemap(make_rig, monkeypatch, content, message):
    monkeypatch.setattr(sitemap, "MAX_BYTES", 1000)
    rig = make_rig("wsgi")
    rig.site.respond = lambda _: page(content)
    assert message in run(rig, "warm", "--sitemap", "/sitemap.xml", status=1)


def test_the_proxy_says_why_it_cannot_start(deploy, servers):
    site = deploy("select 1", 'routes."/".reads = []', worker=False)
    done = site.command("proxy")
    assert (done.returncode, "origin = " in done.stderr) == (2, True)
    site.use_map('origin = "http://127.0.0.1:1"\nroutes."/".reads = []')
    done = site.command("proxy", "--listen", f"127.0.0.1:{servers['asgi'].port}")
    assert (done.returncode, "cannot listen on 127.0.0.1" in done.stderr) == (1, True)
