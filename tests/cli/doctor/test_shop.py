"""`doctor` on a Django site with many obstacles, under gunicorn, with the map that `init` writes."""

import json
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.agent.running import serving
from tests.cli.doctor.pasting import line_of, pasted
from tests.harness import patient
from tests.reader.rig import fetch
from tests.waiting import eventually
from unstale.cli import main
from unstale.cli.first_map import first_map
from unstale.demo.servers import free_port

HERE = Path(__file__).parent
SCHEMA = """
create table products (id int primary key, name text, views int);
insert into products select id, 'Product ' || id, 0 from generate_series(1, 3) id;
create table menu (label text);
create table events (id int);
create table quiet (id int);
insert into menu select 'Label' from generate_series(1, 1000);
delete from menu where ctid <> '(0,1)';
insert into events select generate_series(1, 1000);
"""
PRODUCTS = ["/products/1", "/products/2", "/products/3"]


@pytest.fixture
def shop(deploy, db):
    port = free_port()
    site = deploy(SCHEMA, 'routes."/".reads = []', worker=False)
    site.first_map = f'origin = "http://127.0.0.1:{port}"\nbackground_renders = 0\n{first_map(db)}'
    counted = "select n_tup_ins from pg_stat_user_tables where relname = 'events'"
    eventually(lambda: site.execute(counted) == [(1000,)])

    @contextmanager
    def running(map_text):
        site.stop_worker()
        site.use_map(map_text)
        site.install()
        site.start_worker()
        command = [sys.executable, "-m", "uvicorn", "--interface", "wsgi", "--port", str(port)]
        env = site.environment(REDIS_URL=patient(site.redis_url), UNSTALE_RELEASE="1")
        with serving([*command, "--log-level", "error", "shop:application"], port, env, HERE):
            yield

    def run(*arguments):
        return CliRunner().invoke(main, arguments, env=site.environment(), catch_exceptions=False)

    site.running, site.run = running, run
    site.visit = lambda target, method="GET": fetch(port, target, method)
    return site


def test_it_finds_every_obstacle_at_once_and_its_lines_bring_the_hits(shop):
    with shop.running(shop.first_map):
        done = shop.run("doctor", "--rate", "1000", "--json")
        printed = shop.run("doctor", "--rate", "1000").stdout
    found = json.loads(done.stdout)
    assert (done.exit_code, found["problems"], found["pages"], found["hits"]) == (1, [], 9, 2)
    assert found["lives"] == [{"seconds": 30, "pages": 2, "kind": "short"}]

    def code(text):
        return [line_of(HERE / "shop.py", text)]

    obstacles = {(each["reason"], each["detail"]): each for each in found["obstacles"]}
    counter = obstacles["writes", "public.products.views"]
    assert (counter["urls"], counter["statements"][0][:17]) == (PRODUCTS, 'UPDATE "products"')
    assert "20 views may count as 2" in counter["gives_up"]
    assert obstacles["set-cookie", "visitor"]["places"] == code('set_cookie("visitor"')
    assert obstacles["address", "it is looked up"]["places"] == code("REMOTE_ADDR")
    personal = obstacles["cache-control", "cache-control: private, on what looks like a personal page"]
    assert personal["line"] is None
    assert obstacles["cache-control", "cache-control: no-store"]["urls"] == ["/greeting"]
    assert obstacles["cache-control", "for under an hour"]["effects"] == {"cut-life": 1}
    assert obstacles["random", ""]["places"] == ["shop.html:5"]  # where the query set is run
    assert obstacles["set-cookie", "edition"]["line"] == 'vary_cookies = ["edition"]'
    assert obstacles["no-sql", ""]["urls"] == ["/about"]
    assert obstacles["new-url", "user-agent, which changed no page"]["places"] == code("User-Agent")
    # The inner key shows only while the outer one is missing.
    for prefix in ("menu", "labels"):
        assert obstacles["framework-cache", f'a key that starts with "{prefix}"']["places"] == code("menu:1")
    # A flag is not worked out again, and to miss it on purpose would open a closed page.
    (flag,) = (each for (_, detail), each in obstacles.items() if "closed" in detail)
    assert ("recompute" in flag["line"], flag["places"]) == (False, code('cache.get("closed")'))
    assert obstacles["address", "it is looked up"]["is_in_map"] is False  # the page is private anyway
    assert [each["effects"] for each in found["obstacles"][:3]] == [
        {"not-stored": 3, "short-life": 4},  # the menu is all the SQL that three pages have
        {"some-visitors": 7},
        {"not-stored": 3},
    ]
    assert [each["table"] for each in found["unread_tables"]] == ["public.events"]

    with shop.running(pasted(shop.first_map, printed)):
        assert shop.config.ignore_headers == ("user-agent",)
        assert shop.config.record.no_trigger == ("public.events",)
        unchecked = {route.pattern.text for route in shop.config.routes if route.may_lag}
        assert unchecked == {"/members", "/picks"}
        after = json.loads(shop.run("doctor", "--rate", "1000", "--json").stdout)
        assert {url for each in after["obstacles"] for url in each["urls"]} == {"/account"}
        assert (after["hits"], after["unread_tables"]) == (8, [])
        assert {life["kind"] for life in after["lives"]} == {"whole"}

        eventually(lambda: shop.visit("/products/1").cache == "hit")
        shop.write("update menu set label = 'Edited'")
        assert "Edited" in shop.visit("/products/1").text


def test_the_advice_for_a_count_of_views_says_what_is_lost_and_its_other_way_counts(shop):
    def views(id):
        return shop.execute("select views from products where id = %s", [id])[0][0]

    def reasons():
        rate = json.loads(shop.run("status", "--json").stdout)["routes"]["/{rest:path}"]["last_hour"]
        return {each["reason"]: each for each in rate["reasons"] + rate["short_life"]}

    with shop.running(shop.first_map):
        advice = eventually(lambda: shop.visit("/products/1") and reasons().get("writes"))
        assert advice["line"] == 'ignore = ["public.products.views"]'
        assert ("sendBeacon" in advice["advice"], "20 views" in advice["gives_up"]) == (True, True)

        # With no line at all, a beacon counts each view, and drops no page that does not show the count.
        eventually(lambda: shop.visit("/beaconed/2").cache == "hit")
        for _ in range(20):
            shop.visit("/seen/2", "POST")
        shop.sync()
        assert (views(2), shop.cached("/beaconed/2")) == (20, ["/beaconed/2"])

        # That page takes its menu from Django's cache.
        assert eventually(lambda: reasons().get("framework-cache"))["line"] == 'recompute = ["menu"]'
        output = shop.run("status").stdout
        assert output.startswith("Healthy, but 100% of hits were on the short life")
        assert 'put this under [record]:\n      recompute = ["menu"]\n  The price: ' in output
