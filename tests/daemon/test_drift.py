"""What triggers cannot see, and what large changes cost."""

import json

import pytest

from tests.blog import ABOUT, LIST, MAP, PAGES, RETITLE_A, SCHEMA, A, B
from tests.waiting import eventually
from unstale.store import survey


@pytest.mark.parametrize(
    "damage",
    [
        "alter table settings disable trigger all",
        "drop table settings; create table settings (motto text); insert into settings values ('')",
        "alter table settings rename to old; create table settings as table old",
    ],
)
def test_a_route_whose_trigger_is_gone_is_reported_and_uncached_until_install(blog, caplog, damage):
    site = blog()
    site.write(f"{damage}; update settings set motto = 'unseen'")
    assert "unseen" in site.get(ABOUT).text
    assert site.cached(*PAGES) == [A, B, LIST]
    assert site.metric("route_drift", route="/about") == 1
    assert "/about is not cached: public.settings" in caplog.text
    status = site.command("status", "--json")
    assert status.returncode == 1
    assert "unstale install" in json.loads(status.stdout)["routes"]["/about"]["problem"]

    site.install()
    site.sync()
    site.warm(ABOUT)
    assert site.metric("route_drift", route="/about") == 0
    site.write("update settings set motto = 'seen'")
    assert site.cached(*PAGES) == [A, B, LIST]


def test_a_route_whose_table_is_gone_comes_back_with_it(blog):
    site = blog()
    site.write("alter table settings rename to away")
    assert site.cached(*PAGES) == [A, B, LIST]
    site.write("update away set motto = 'new'; alter table away rename to settings")
    eventually(lambda: site.hit(ABOUT))
    assert "new" in site.get(ABOUT).text


@pytest.mark.parametrize("worker_running", [True, False])
@pytest.mark.parametrize(
    "unseen",
    [
        "alter table settings alter motto type text using 'unseen'",
        """alter table settings disable trigger all; update settings set motto = 'unseen';
           alter table settings enable trigger all""",
    ],
)
def test_a_change_that_fires_no_trigger_drops_the_tables_pages(blog, unseen, worker_running):
    site = blog()
    if not worker_running:
        site.stop_worker()
    site.execute(unseen)
    site.install()
    site.sync() if worker_running else site.start_worker()
    assert site.cached(*PAGES) == [A, B, LIST]
    site.warm(ABOUT)


def test_a_table_that_a_migration_has_locked_delays_no_other_page(deploy, db):
    site = deploy(SCHEMA, MAP)
    site.warm(*PAGES)
    db.execute("begin; alter table settings add later text; commit; begin; lock settings")
    site.write(RETITLE_A)
    assert site.cached(*PAGES) == [B, LIST]
    db.execute("commit")
    eventually(lambda: site.hit(ABOUT))


def test_views_and_materialized_views_follow_their_definitions_and_refreshes(deploy):
    site = deploy(
        SCHEMA + "create view v as select motto from settings; create materialized view m as table settings",
        'routes."/v".reads = ["v"]\nroutes."/m".reads = ["m"]\nroutes."/a".reads = ["authors"]',
    )
    site.warm("/v", "/m", "/a")
    site.write("update settings set motto = 'new'")
    assert site.cached("/v", "/m", "/a") == ["/m", "/a"]
    site.write("refresh materialized view m")
    assert "new" in site.get("/m").text
    site.warm("/v")
    site.write("create or replace view v as select name as motto from authors")
    site.warm("/v")
    site.write("update authors set name = 'renamed'")
    assert "renamed" in site.get("/v").text


def test_a_replaced_function_drops_its_own_pages_and_is_followed_to_its_new_tables(deploy):
    define = "create or replace function heading() returns text language sql as 'select {}';"
    site = deploy(
        SCHEMA + define.format("min(motto) from settings") + "create view v as select heading()",
        """routes."/f".reads = ["select HEADING()"]
           routes."/v".reads = ["v"]
           routes."/a".reads = ["authors"]""",
    )
    pages = ["/f", "/v", "/a"]
    site.warm(*pages)
    site.write("create function head() returns int language sql as 'select 1'")
    site.install()
    site.sync()
    assert site.cached(*pages) == pages
    for sql in (define.format("min(name) from authors"), "alter function heading strict"):
        site.write(sql)
        assert site.cached(*pages) == ["/a"]
        site.warm(*pages)
    site.write("update authors set name = 'renamed'")
    assert "renamed" in site.get("/v").text


def test_a_new_table_earlier_on_the_search_path_drops_the_pages_of_the_one_that_it_hides(blog):
    site = blog()
    site.write("create schema authorization current_user")  # the path itself changes, which drops all
    site.warm(*PAGES)
    site.write("create table settings as select 'new' as motto")
    assert site.cached(*PAGES) == [A, B, LIST]


def test_every_way_into_a_partition_refreshes(deploy):
    site = deploy(
        """create table items (id int, region text, name text) partition by list (region);
           create table north partition of items for values in ('north');
           create table south partition of items for values in ('south');
           insert into items values (1, 'north', 'one'), (2, 'south', 'two')""",
        'routes."/{region}".reads = ["select name from items where region = :region"]',
    )
    regions = ["/north", "/south", "/west"]
    for sql, kept in [
        ("update items set name = 'parent' where id = 1", ["/south", "/west"]),
        ("update south set name = 'direct'", ["/north", "/west"]),
        ("update items set region = 'south' where id = 1", ["/west"]),
        ("create table west partition of items for values in ('west')", []),
        ("insert into west values (3, 'west', 'three')", ["/north", "/south"]),
        ("truncate west", []),
        ("alter table items detach partition south", []),
    ]:
        site.warm(*regions)
        site.write(sql)
        assert site.cached(*regions) == kept, sql


def test_a_backlog_of_a_million_changes_drains_and_gives_its_space_back(blog):
    site = blog()
    site.stop_worker()
    site.execute(RETITLE_A)
    site.execute("insert into unstale.log select log.* from unstale.log, generate_series(1, 1000000)")
    site.start_worker()
    assert site.cached(*PAGES) == [ABOUT]
    assert site.execute("select count(*) from unstale.log") == [(0,)]
    eventually(lambda: site.execute("select pg_relation_size('unstale.log')")[0][0] < 1_000_000, 90)


def test_one_statement_that_updates_very_many_rows_leaves_no_stale_page(deploy):
    site = deploy(
        SCHEMA + "insert into posts select n, 'p' || n, 'old' from generate_series(3, 150000) n", MAP
    )
    site.warm("/posts/p150000", *PAGES)
    site.write("update posts set title = 'new'")
    assert site.cached("/posts/p150000", A, B, ABOUT) == [ABOUT]
    site.settle()
    assert site.execute("select count(*) from unstale.log") == [(0,)]


def test_the_worker_sweeps_expired_pages_out_of_the_index(deploy):
    site = deploy(SCHEMA, MAP + 'routes."/posts/{slug}".ttl = "1s"')
    for number in range(20):
        eventually(lambda number=number: "stored" in site.get(f"/posts/{number}").headers["cache-status"])
    site.warm(ABOUT)
    eventually(lambda: list(site.link.run(survey.count_pages(site.config.routes)).values()) == [0, 0, 1])
