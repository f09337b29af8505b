"""The oldest library that each integration fits, and others between that and the locked one.

Each folder here is a set of versions. They are slow to build, so only `make versions` runs this.
"""

import shutil
from pathlib import Path

import pytest

from tests.agent import test_prerenders
from tests.agent.running import EXPRESS, NEXT, RECORDED, ROWS, SITES, looked_up, node, once, recorded
from tests.agent.test_drivers import apologises, missed
from unstale.demo.servers import free_port

HERE = Path(__file__).parent
pytestmark = pytest.mark.timeout(1800)


def installed(name):
    once("node_modules/.installed", ["package-lock.json"], "npm ci", folder=HERE / name)
    return HERE / name


def built(name):
    """Node looks for packages above a file, so each set needs its own copy of the site."""
    folder = installed(name)
    shutil.copytree(HERE / "site", folder / "site", dirs_exist_ok=True)
    for part in ("app/built", "pages/static", "lib"):
        shutil.copytree(SITES / part, folder / "site" / part, dirs_exist_ok=True)
    sources = ["package-lock.json", "site/*", "site/lib/*", "site/app/**/*", "site/pages/**/*"]
    once("site/.next/.built", sources, "npx next build site", folder=folder)
    return folder


@pytest.mark.parametrize("name", ["oldest", "next-16.3"])
def test_next_hides_no_statement_and_no_lookup(behind_proxy, name):
    site = behind_proxy(ROWS, RECORDED).start([*NEXT, "site"], cwd=built(name))
    for number, page in enumerate(["/posts/1", "/old/2", "/api/post"], 1):
        assert site.get(page, authorization="Basic YTpi").status == 200  # this fills Next's data cache
        site.warm(page)
        assert recorded(site.origin, page)[1]["doubts"] == {}, page
        site.write("update heads set text = %s where id = %s", [f"New {name}", number])
        assert f"New {name}" in site.get(page).text, page
    for page in ("/posts/4", "/old/4"):
        seen = looked_up(site.origin, page)
        assert {"cookie:session", "header:cf-ipcountry"} <= seen, page
        assert seen.isdisjoint({"cookie:*", "header:*", "address"}), page
        assert seen & {"parameter:utm_source", "parameter:*"}, page
        site.warm(page)
        assert "ann" in site.get(page, cookie="session=ann").text


@pytest.mark.parametrize("name", ["oldest", "next-16.3"])
def test_static_and_regenerated_pages_are_fresh(behind_proxy, name, tmp_path):
    post = tmp_path / "post.md"
    site = behind_proxy(ROWS, RECORDED).start([*NEXT, "site"], cwd=built(name), POST=str(post))
    test_prerenders.check_static_pages(site)
    test_prerenders.check_what_only_the_build_had(site, post)


def test_cache_components_share_no_work_on_next_16_3(db, database_url):
    folder = installed("next-16.3")
    no_build = shutil.ignore_patterns(".next")
    for part in ("edge", "lib"):
        shutil.copytree(SITES / part, folder / part, ignore=no_build, dirs_exist_ok=True)
    sources = ["package-lock.json", "lib/*", "edge/*", "edge/app/**/*"]
    once("edge/.next/.built", sources, "npx next build edge", folder=folder)
    db.execute(ROWS)
    with node(test_prerenders.COMPONENTS, port := free_port(), cwd=folder, DATABASE_URL=database_url):
        test_prerenders.test_requests_that_overlap_share_no_work(port, db, database_url)


def test_the_oldest_drivers_and_express_hide_no_statement_and_no_lookup(db, database_url):
    folder = installed("oldest")
    shutil.copy(SITES / "express.js", folder)
    db.execute(ROWS)
    with node(EXPRESS, port := free_port(), cwd=folder, DATABASE_URL=database_url):
        for driver in ("pg", "pg-callbacks", "pg-one-client", "postgres", "postgres-unprepared"):
            assert missed(port, driver) == [], driver
        assert looked_up(port, "/look/nothing") == set()
        assert looked_up(port, "/look/parameter") == {"parameter:utm_source"}
        assert looked_up(port, "/look/cookie") == {"cookie:session"}
        assert apologises(port, "/sorry/pg-full-pool")


def test_next_14_is_told_which_versions_fit(behind_proxy):
    folder = installed("next-14")
    once(".next/.built", ["package-lock.json", "pages/*"], "npx next build", folder=folder)
    site = behind_proxy(ROWS, RECORDED).start(NEXT, cwd=folder)
    assert "Home" in site.until("/", "unfit-library").text
    detail = "next 14.2.3; the agent fits 15.5 to 16"
    assert recorded(site.origin, "/")[1]["refusals"] == {"unfit-library": detail}
