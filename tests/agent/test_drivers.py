"""Every statement of a render is in its log, whatever the driver and however busy the pool."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlencode

import psycopg
import pytest

from tests.agent.running import EXPRESS, RECORDED, ROWS, agent_without, install, node, recorded
from tests.reader.rig import fetch
from tests.topologies import PgBouncer, Relay, self_signed, standby_of
from tests.waiting import eventually
from unstale.demo.servers import Postgres, free_port

OWNED = ["pg", "pg-callbacks", "pg-one-client", "pg-cursor", "drizzle", "knex", "kysely"]
# Charged to every render in flight: postgres.js's until it has read the answer, and Prisma's for good.
SHARED = ["postgres", "postgres-3", "postgres-unprepared", "prisma"]
IDS = range(1, 51)


def at_once(work, items=IDS):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(work, items))


def rows_read(port, driver):
    """For each of fifty renders at once, the ids that its log has for each of the two tables."""

    def render(number):
        response, log = recorded(port, f"/rows/{driver}/{number}")
        assert (response.text, log["refusals"]) == (f"head{number} tail{number}", {})
        assert log["connections"] or not log["queries"]
        return [
            {int(value) for query in log["queries"] if table in query["sql"] for value in query["arguments"]}
            for table in ("heads", "tails")
        ]

    return dict(zip(IDS, at_once(render), strict=True))


def missed(port, driver):
    return [own for own, tables in rows_read(port, driver).items() if not all(own in ids for ids in tables)]


def test_fifty_renders_on_a_pool_of_two_miss_no_statement(express):
    for driver in OWNED + SHARED:
        assert missed(express, driver) == [], driver
    for driver in OWNED:  # and these have no one else's. 1 is Knex's LIMIT
        assert all(ids <= {own, 1} for own, tables in rows_read(express, driver).items() for ids in tables)


@pytest.mark.parametrize("package", ["postgres", "postgres3"])
def test_a_statement_of_postgres_js_goes_to_the_render_that_ran_it(express, package):
    for way in ("transaction", "cursor", "each", "plain"):
        assert missed(express, f"{package}-{way}") == [], way
    for way in ("plain", "transaction"):
        found = rows_read(express, f"{package}-{way}")
        assert [own for own, tables in found.items() if tables != [{own}, {own}]] == [], way


def test_they_do_miss_statements_without_the_binding_of_the_pool(db, database_url, tmp_path):
    db.execute(ROWS)
    broken = agent_without(
        tmp_path, "lib/integrations/pg.js", "bindPool(Object.getPrototypeOf(Pool.prototype));"
    )
    with node(EXPRESS, port := free_port(), agent=broken, DATABASE_URL=database_url):
        assert any(missed(port, "pg-callbacks") for _ in range(5))


def test_no_page_is_stale_after_fifty_renders_at_once_under_random_writes(behind_proxy):
    site, chance = behind_proxy(ROWS, RECORDED).start(EXPRESS), random.Random(0)

    def write(number):
        table = chance.choice(["heads", "tails"])
        connection.execute(f"update {table} set text = %s where id = %s", [str(chance.random()), number])

    with (
        psycopg.connect(site.site.database_url, autocommit=True) as connection,
        ThreadPoolExecutor(1) as writer,
    ):
        for driver in OWNED + SHARED:
            pages = [f"/rows/{driver}/{number}" for number in IDS]
            site.warm(pages[0])
            for _ in range(2):
                writes = writer.map(write, chance.sample(IDS, 5))
                at_once(site.get, pages)
                list(writes)
            site.site.sync()
            at_once(site.get, pages)
            assert len(site.cached(*pages)) >= 40, driver
            for number in chance.sample(IDS, 25):
                write(number)
            site.site.sync()
            right = connection.execute(
                "select h.text || ' ' || t.text from heads h join tails t using (id) order by id"
            )
            assert [page.text for page in at_once(site.get, pages)] == [text for (text,) in right], driver


def test_statements_are_seen_through_tls_and_a_pooler(tmp_path):
    install()
    with ExitStack() as cleanup:
        server = Postgres(ssl="on")
        for setting, path in zip(("ssl_cert_file", "ssl_key_file"), self_signed(server.folder), strict=True):
            path.chmod(0o600)
            shutil.chown(path, server.folder.owner())
            server.settings[setting] = str(path)
        cleanup.enter_context(server)
        with psycopg.connect(server.url()) as connection:
            connection.execute(ROWS)
        trust = {"NODE_EXTRA_CA_CERTS": server.settings["ssl_cert_file"]}
        secure = server.url() + "?sslmode=require"
        with node(EXPRESS, port := free_port(), DATABASE_URL=secure, PGSSLMODE="no-verify", **trust):
            asked = urlencode({"run": "select ssl from pg_stat_ssl where pid = pg_backend_pid()"})
            assert fetch(port, f"/sql?{asked}").text == '[{"ssl":true}]'
            assert missed(port, "pg") == missed(port, "postgres") == []
        pooler = cleanup.enter_context(PgBouncer(server))
        with node(EXPRESS, port := free_port(), DATABASE_URL=pooler.url("postgres")):
            assert missed(port, "pg") == missed(port, "postgres-unprepared") == []


def sql(*statements, **options):
    return "/sql?" + urlencode({"run": statements, **options}, doseq=True)


READ = "select text from heads where id = 1"


def test_what_a_render_must_not_be_stored_after(behind_proxy):
    site = behind_proxy(ROWS, RECORDED).start(EXPRESS)
    site.warm(sql(READ), sql("begin", "set transaction isolation level serializable", READ, "commit"))
    site.until(sql("update tails set text = 'x' where id = 1", READ), "writes")
    site.until(sql("select 1 / 0 from heads"), "error")
    site.until(sql("set search_path = public, pg_catalog", READ, "reset all"), "search-path")
    for opening, why in (
        (["begin isolation level repeatable read", READ], "old-snapshot"),
        (["begin", "update heads set text = 'not committed'"], "uncommitted"),
    ):
        fetch(site.origin, sql(*opening, hold=1))
        assert site.get(sql(READ, "rollback", why=why)).cache == why
    assert "head1" in site.warm(sql(READ, again=1)).text


def test_a_replica_and_another_database_are_told_from_the_workers(behind_proxy):
    with Postgres() as primary:
        site = behind_proxy(ROWS, RECORDED, database_url=primary.url())
        site.site.execute("create database other")
        with psycopg.connect(primary.url("other")) as connection:
            connection.execute(ROWS)
        with standby_of(primary) as replica:
            for url, why in ((replica.url(), "replica"), (primary.url("other"), "other-database")):
                site.start(EXPRESS, SITE_DATABASE_URL=url, UNSTALE_RELEASE=why)
                for driver in ("pg", "postgres"):
                    site.until(f"/rows/{driver}/1", why)
        site.site.stop_worker()


def test_the_log_says_which_writes_were_not_committed(express):
    write = "update heads set text = $1 where id = 2"
    for ending, uncommitted in (("commit", False), ("rollback", True), ("select 1 / 0", True)):
        log = recorded(express, sql("begin", write.replace("$1", "'x'"), ending, "commit"))[1]
        assert log["queries"][1]["uncommitted"] is uncommitted
    assert "secret" not in str(recorded(express, sql(write, values='["secret"]'))[1])


def test_the_probe_fails_no_statement(express):
    isolation = "-- before any select\nset transaction isolation level serializable"
    assert (
        "serializable"
        in recorded(express, sql("begin", isolation, "show transaction_isolation", hold=1))[0].text
    )
    fetch(express, sql("rollback", "parse", hold=1))
    response, log = recorded(express, sql("bind"))  # a probe would replace the unnamed statement
    assert (response.text, list(log["refusals"])) == ('[["head1"]]', ["untracked-sql"])


def test_a_connection_is_followed_through_a_copy_and_a_notice(express):
    fetch(express, sql("copy", hold=1))
    read = "select text from tails where id = 51"
    response, log = recorded(express, sql("drop table if exists absent", read))
    assert (response.text, log["refusals"]) == ('[{"text":"new"}]', {})
    assert (log["queries"][-1]["sql"], len(log["connections"])) == (read, 1)


def apologises(port, target):
    """Whether it does so in a render that is refused for it."""
    response, log = recorded(port, target)
    return "sorry" in response.text and list(log["refusals"]) == ["error"]


def test_a_statement_that_is_cancelled_or_cut_off_fails_only_itself(express):
    stop = "select pg_{}_backend(pg_backend_pid()), pg_sleep(20)"
    assert apologises(express, sql(stop.format("cancel")))
    assert apologises(express, sql(stop.format("terminate"), hold=1))
    assert apologises(express, sql(READ))  # on the dead connection, so it is never sent
    response, log = recorded(express, sql(READ))
    assert ("head1" in response.text, log["refusals"]) == (True, {})


def test_a_render_that_gives_up_waiting_is_refused(express):
    assert apologises(express, "/sorry/pg-full-pool")
    assert apologises(express, "/sorry/pg-timed")


def test_a_render_that_postgres_turns_away_is_refused(express, db, postgres):
    with psycopg.connect(postgres.url(), autocommit=True) as admin:
        admin.execute(f"alter database {db.info.dbname} allow_connections false")
    for driver in ("pg", "pg-cursor", "drizzle", "knex", "kysely", *SHARED):
        assert apologises(express, f"/sorry/{driver}"), driver


@pytest.mark.parametrize(("driver", "reset"), [("pg", False), ("pg", True), ("postgres", True)])
def test_a_render_whose_connection_breaks_is_refused(db, postgres, tmp_path, driver, reset):
    db.execute(ROWS)
    agent = agent_without(
        tmp_path, "lib/integrations/index.js", 'require("./pg").integration,'
    )  # as if bundled
    with (
        ThreadPoolExecutor(1) as visitor,
        Relay(postgres.port) as relay,
        node(
            EXPRESS,
            port := free_port(),
            agent=agent,
            DATABASE_URL=f"postgresql://postgres@127.0.0.1:{relay.port}/{db.info.dbname}",
        ),
        db.transaction(),
    ):
        db.execute("lock heads")
        refused = visitor.submit(apologises, port, f"/sorry/{driver}")
        waiting = "select from pg_locks where relation = 'heads'::regclass and not granted"
        eventually(lambda: db.execute(waiting).rowcount)
        relay.cut(reset)
        assert refused.result()


def test_the_log_has_values_as_postgres_reads_them(express):
    text = "select 1 from heads where id = any($1) and text in ($2, $3, $4) and now() > $5"
    values = '[[1, null], "{a,b}", "שלום", null, "2020-01-01T00:00:00.000Z"]'
    (query,) = recorded(express, sql(text, values=values))[1]["queries"]
    assert query["arguments"] == [["1", None], "{a,b}", "שלום", None, {"time": "2020-01-01T00:00:00.000Z"}]


def test_a_time_that_lies_ahead_ends_the_page(express):
    assert recorded(express, sql("select now(), now() - interval '1 day'"))[1]["expires"] is None
    log = recorded(express, sql("select now() + interval '2 hours', now() + interval '1 hour'"))[1]
    assert log["expires"] == pytest.approx(log["began"] + 3600, abs=60)


def test_a_time_that_lies_ahead_inside_another_value_ends_the_page(express):
    times = "select now() - interval '1 day' as past, now() + interval '1 hour' as soon where $1::int = 1"
    for value in (
        "soon",
        "array[past, soon]",
        "tstzrange(past, soon)",
        "row_to_json(times)",
        "jsonb_build_object('a', array[soon])",
        "to_jsonb(soon)",
        "times",
    ):
        asked = urlencode({"run": f"select {value} from ({times}) times", "values": "[1]"})
        for path in ("/sql", "/postgres/postgres", "/postgres/postgres3"):
            log = recorded(express, f"{path}?{asked}")[1]
            assert log["expires"] == pytest.approx(log["began"] + 3600, abs=600), (value, path)


def test_large_results_pass_whole_and_a_large_log_is_refused(express):
    target = sql(
        "select n, repeat('é', n * n) from generate_series(1, 200) n union all select 0, repeat('x', 3000000)"
    )
    assert recorded(express, target)[0].content == fetch(express, target).content
    assert len(fetch(express, target).content) > 8_000_000
    response, log = recorded(express, sql(READ + " " * 2000, times=600))
    assert ("head1" in response.text, log["queries"], list(log["refusals"])) == (True, [], ["untracked-sql"])
