"""A page or a fragment is never stored from a transaction that could show it what others do not see."""

import asyncio
from contextlib import closing, suppress
from functools import partial

import asyncpg
import psycopg
import psycopg2
import pytest

from tests.harness import patient
from tests.recording.conftest import BOTH
from unstale.fragments import FRAGMENT_HOST, Fragments
from unstale.store import survey
from unstale.store.keys import Address

TITLE = "select title from posts where id = 1"
RETITLE = "update posts set title = 'Draft' where id = 1"


def run(conn, sql):
    with conn.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0] if cursor.description else None


@pytest.fixture
def site(record):
    due = "create view due as select title from posts where published_at <= now()"
    return record(map_text=BOTH, schema=due)


@pytest.fixture(params=[psycopg, psycopg2], ids=lambda driver: driver.__name__)
def own(request, site):
    """It begins a transaction with its first statement."""
    with closing(request.param.connect(site.database_url)) as conn:
        yield conn


@pytest.fixture
def fragment(site):
    """Asks until the worker knows the statement, and returns what was then shown and whether it was kept."""
    fragments = Fragments(config=site.config, redis_url=patient(site.redis_url))

    def ask(path, render):
        for _ in range(2):
            text = fragments.get_or_render(path, render)
            site.sync()
        return text, kept(path) == text

    def kept(path):
        with suppress(ZeroDivisionError):
            return fragments.get_or_render(path, lambda: 1 / 0)

    return ask


def test_a_fragment_is_not_stored_from_a_write_made_before_it(own, fragment):
    run(own, RETITLE)
    for route in ("declared", "recorded"):
        assert fragment(f"/{route}/a", lambda: run(own, TITLE)) == ("Draft", False)
    own.rollback()
    for route in ("declared", "recorded"):
        assert fragment(f"/{route}/b", lambda: run(own, TITLE)) == ("One", True)


def test_a_fragment_is_not_stored_from_uncommitted_text_that_it_was_handed(own, fragment):
    run(own, RETITLE)
    title = run(own, TITLE)
    assert fragment("/declared/handed", lambda: title) == ("Draft", False)
    own.rollback()
    title = run(own, TITLE)  # in a transaction that only reads
    assert fragment("/declared/read", lambda: title) == ("One", True)


def test_nor_is_one_under_asyncpg(site):
    fragments = Fragments(config=site.config, redis_url=patient(site.redis_url))

    async def show(text):
        return await fragments.aget_or_render("/declared/handed", partial(asyncio.sleep, 0, text))

    async def visits():
        own = await asyncpg.connect(site.database_url)
        await own.execute("begin")
        title = await (await own.prepare(f"{RETITLE} returning title")).fetchval()
        shown = [await show(title) for _ in range(3)]
        await own.execute("rollback")
        shown += [await show(text) for text in ("One", "One", "not rendered")]
        await own.close()
        return shown

    assert site.run(visits()) == ["Draft"] * 3 + ["One"] * 3


def test_a_fragment_made_of_what_was_read_before_it_is_kept_briefly(site, conn, fragment):
    title = run(conn, TITLE)
    assert fragment("/declared/before", lambda: title) == ("One", True)
    assert fragment("/declared/during", lambda: run(conn, TITLE)) == ("One", True)
    before, during = (
        site.link.run(survey.seconds_left(Address(site.config.match(path)[0], FRAGMENT_HOST, path)))
        for path in ("/declared/before", "/declared/during")
    )
    assert before <= 30 < during


def test_an_older_transaction_counts_only_if_its_snapshot_or_its_clock_is_old(site, conn, fragment):
    def read(sql):
        return lambda: run(conn, sql)

    for route in ("declared", "recorded"):
        conn.execute(f"begin isolation level repeatable read; {TITLE}")
        assert fragment(f"/{route}/snapshot", read(TITLE)) == ("One", False)
        conn.execute("commit; begin")
        assert fragment(f"/{route}/harmless", read(TITLE)) == ("One", True)
        for number, sql in enumerate((f"{TITLE} and published_at <= now()", "select min(title) from due")):
            site.view = lambda _, sql=sql: run(conn, sql)
            assert site.settled(f"/{route}/{number}") == "frozen-clock"
        conn.execute("commit")
        site.warm(f"/{route}/current")


def test_a_declared_renders_own_write_must_commit_if_the_page_could_show_it(site, own):
    def view(*steps):
        def render(_):
            for step in steps:
                run(own, step) if isinstance(step, str) else step()

        return render

    same = "update posts set title = title"  # as an ORM saves every column to count a view
    merge = "with changed as (update posts set title = 'Draft' returning title) table changed"
    for number, (outcome, *steps) in enumerate(
        (
            ("uncommitted", RETITLE, TITLE, own.rollback),
            ("uncommitted", RETITLE, TITLE, own.rollback, own.commit),
            ("uncommitted", "savepoint a", RETITLE, TITLE, "rollback to a", own.commit),
            ("uncommitted", "insert into posts (id) values (9)", TITLE, own.rollback),
            ("uncommitted", merge, own.rollback),
            ("stored", same, TITLE, own.commit),
            ("stored", same, TITLE, "commit", own.commit),
            ("stored", "update posts set views = views + 1", TITLE, own.rollback),
            ("stored", "update authors set name = 'Unread'", TITLE, own.rollback),
        )
    ):
        site.view = view(*steps)
        assert site.settled(f"/declared/{number}") == outcome, steps
        assert outcome != "stored" or site.seconds_left(f"/declared/{number}") > 3600, steps


def test_transaction_blocks_are_followed(site, conn):
    def blocking(end):
        with conn.transaction(), conn.transaction(force_rollback=end == "rollback"):
            conn.execute("update posts set title = title")
            conn.execute(TITLE)

    async def awaited(end):
        own = await asyncpg.connect(site.database_url)
        await (transaction := own.transaction()).start()
        await own.execute("update posts set title = title")
        await own.fetch(TITLE)
        await getattr(transaction, end)()
        await own.close()

    for site.view in (blocking, awaited):
        assert site.settled(f"/declared/{site.view.__name__}/rollback") == "uncommitted"
        assert site.settled(f"/declared/{site.view.__name__}/commit") == "stored"


def test_a_lost_connection_raises_what_it_would_with_no_probe(site, own):
    errors = []

    def view(_):
        try:
            run(own, TITLE)
        except Exception as error:
            errors.append(error)

    site.execute("select pg_terminate_backend(%s, 30000)", [own.info.backend_pid])
    site.view = view
    site.get("/declared/a")
    assert isinstance(errors[0], psycopg.OperationalError | psycopg2.OperationalError)
    assert "is closed" not in str(errors[0])
