import redis

from tests.recording.conftest import MAP
from tests.store.cache import indexed
from unstale.store.operation import SHARDS


def test_a_new_statement_is_stored_from_its_second_render(site):
    site.view = lambda slug: site.execute("select title from posts where slug = %s", [slug])
    assert site.answer("/one") == "new-url"
    site.sync()
    assert [site.answer("/one") for _ in range(2)] == ["stored", "hit"]

    site.view = lambda slug: site.execute("select id, title from posts where slug = %s", [slug])
    site.write("update posts set title = 'New'")
    assert site.answer("/one") == "learning"
    site.sync()
    assert [site.answer("/one") for _ in range(2)] == ["stored", "hit"]


def test_chains_lists_joins_and_empty_results_stay_precise(site):
    def view(slug):
        if slug == "list":
            return site.execute("select title from posts where id in (%s, %s)", [1, 3])
        if slug == "join":
            return site.execute("select name from posts p join authors a on a.id = author_id where p.id = 2")
        posts = site.execute("select author_id from posts where slug = %s", [slug])
        return [site.execute("select * from authors where id = %s", post) for post in posts]

    site.view, pages = view, ("/one", "/two", "/four", "/list", "/join")
    for write, dropped in {
        "update authors set name = 'Bob' where id = 2": {"/two", "/join"},
        "update authors set last_login = now()": set(),
        "update posts set title = '3' where id = 3": {"/list"},
        "insert into posts values (4, 'four', 'Four', 1)": {"/four"},
    }.items():
        site.warm(*pages)
        site.write(write)
        assert set(pages) - set(site.cached(*pages)) == dropped, write


def test_declared_and_recorded_reads_combine(record):
    site = record(
        map_text='routes."/{id}" = { record = true, reads = ["select name from authors where id = :id"] }'
    )
    site.view = lambda id: site.execute("select title from posts where id = %s", [int(id)])
    for write in ("update authors set name = '' where id = 1", "update posts set title = '' where id = 1"):
        site.warm("/1", "/2")
        site.write(write)
        assert site.cached("/1", "/2") == ["/2"]


def test_a_page_with_thousands_of_reads_widens(site, conn):
    site.view = lambda _: [
        conn.execute("select title from posts where id = %s", [-n]) and n for n in range(1000, -4, -1)
    ]
    site.warm("/all")
    assert len(indexed(redis.Redis.from_url(site.redis_url), *site.link.perform(SHARDS))) < 25
    site.write("update posts set title = '' where id = 3")
    assert not site.cached("/all")


def test_no_value_reaches_redis(site):
    def view(_):
        site.execute("select data from sessions where key = 'hunter2'")
        site.execute("update sessions set data = 'hunter2'")
        site.execute("select id from authors where name in ('hunter2', %s)", ["hunter2"])

    site.view = view
    client = redis.Redis.from_url(site.redis_url)
    with client.monitor() as monitor:
        site.warm("/page")
        client.echo("the end")
        heard = "".join(iter(lambda: monitor.next_command()["command"], "ECHO the end"))
    assert "from authors" in heard
    assert "hunter2" not in heard


def test_a_render_that_writes_is_stored_once_it_stops(site):
    def view(slug):
        if not (rows := site.execute("select name from authors where id = 9")):
            site.execute("insert into authors values (9, 'New') returning id")
        site.execute("update posts set views = views + 1 where slug = %s", [slug])  # which is ignored
        return rows

    site.view = view
    assert site.outcome("/one") == "writes"
    site.sync()
    site.warm("/one")
    assert "New" in site.get("/one").text


def test_only_the_route_that_accepts_a_function_is_stored_with_it(record):
    site = record(map_text='routes."/lucky" = { record = true, accept = ["random"] }' + MAP)
    for number, sql in enumerate(
        (
            "select random() from posts order by random()",
            "select title from posts where random() < 0.5 order by id",
            "select (select title from posts order by id limit 1), random()",
            "select array_agg(title order by id), random() from posts",
        )
    ):
        site.view = lambda _, sql=sql: site.execute(sql)
        assert site.outcome(f"/{number}") == "untracked-sql", sql
    site.warm("/lucky")


def test_rows_in_a_random_order_get_the_short_life_and_a_commit_still_drops_them(record):
    site = record(map_text='routes."/lucky" = { record = true, accept = ["random"] }' + MAP)
    site.view = lambda _: site.execute("select title from posts order by author_id, RANDOM() * id limit 1")
    site.warm("/lucky", "/other")
    assert site.seconds_left("/other") <= 30 < site.seconds_left("/lucky")
    assert site.explain("/other")["short_lived"] == "random"
    site.write("update posts set title = 'New' where id = 1")
    assert "New" in site.get("/other").text


def test_a_row_whose_time_comes_drops_the_page(site):
    site.view = lambda _: site.execute("select title from posts where published_at <= now()")
    site.warm("/list")
    assert site.seconds_left("/list") > 3600
    site.write("insert into posts (id, title, published_at) values (4, 'Later', now() + interval '2 s')")
    site.warm("/list")
    site.write("select pg_sleep_until(published_at) from posts where id = 4")
    assert "Later" in site.get("/list").text
