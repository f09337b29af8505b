"""Under recording, a key whose name suggests a secret is logged as a short digest."""

from collections import Counter
from datetime import timedelta
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.rules.conftest import Tracked
from unstale import capture
from unstale.compiler import compile_query
from unstale.compiler.fields import digest_sql
from unstale.config import Record
from unstale.rules import RuleSet
from unstale.tags import secret_digest

A, B, C = KEYS = [UUID(int=n) for n in (171, 172, 173)]
TRANSLATIONS = "select title from pages where translation_key = :key"


class Recorded(Tracked):
    """With the triggers of a recorded route, which know nothing of the query."""

    def __init__(self, conn, sql):
        self.conn = conn
        capture.install(conn, "unstale", capture.record_watches(conn, Record(("public.*",), (), ())))
        self.installed = capture.inspect(conn, "unstale", ())
        captured = {table: watch.captured for table, watch in self.installed.watches.items()}
        self.query = compile_query(conn, sql, captured=captured)
        self.rules = RuleSet(self.query.rules)
        self.hits("select")


@pytest.fixture
def conn(database_url):
    with capture.connect(database_url) as connection:
        connection.execute(f"""
            create table pages (id int primary key, translation_key uuid, locale int, title text,
                                unique (translation_key, locale));
            insert into pages values (1, '{A}', 1), (2, '{A}', 2), (3, '{B}', 1), (4, '{B}', 2), (5, null, 1)
        """)
        yield connection


def test_a_change_drops_only_the_pages_of_its_old_and_new_keys(conn):
    page = Recorded(conn, TRANSLATIONS)
    assert page.query.rules[0].describe() == "by translation_key digest"
    assert page.drops("update pages set title = 'x' where id = 1", key=KEYS) == [A]
    assert page.drops("update pages set title = 'x' where id = 5", key=KEYS) == []
    assert page.drops(f"update pages set translation_key = '{C}' where id = 2", key=KEYS) == [A, C]
    assert page.drops("delete from pages where id = 3", key=KEYS) == [B]
    assert page.drops(f"insert into pages values (6, '{C}', 3)", key=KEYS) == [C]


def test_a_digest_serves_lists_filters_and_limits(conn):
    page = Recorded(conn, "select title from pages where translation_key = any(:keys) and locale > 1")
    assert page.drops("update pages set title = 'x' where id in (1, 4)", keys=[[A, C], [B, C]]) == [[B, C]]
    first = Recorded(conn, f"{TRANSLATIONS} order by id limit 1")
    assert first.drops("update pages set title = 'y' where id = 3", key=KEYS) == [B]


def test_a_join_goes_through_a_digest(conn):
    page = Recorded(conn, "select o.title from pages p join pages o using (translation_key) where p.id = :id")
    ids = [1, 2, 3, 4, 5]
    assert page.drops("update pages set title = 'x' where id = 1", id=ids) == [1, 2]
    assert page.drops("delete from pages where id = 4", id=ids) == [3, 4]


def test_a_row_whose_time_has_come_is_found_by_its_digest(conn):
    conn.execute("alter table pages add at timestamptz; update pages set at = now() where id = 3")
    page = Recorded(conn, f"{TRANSLATIONS} and at <= now()")
    with conn.transaction():
        [(now,)] = conn.execute("select now()")
        assert page.dropped_by(page.rules.tick(conn, now - timedelta(hours=1)), key=KEYS) == [B]


@pytest.mark.parametrize(
    ("kind", "value", "same", "other"),
    [
        ("bigint", "-70", ["-070", " -70", -70], [7, "71"]),
        ("uuid", f"'{A}'", [A, A.hex, str(A).upper(), f"{{{A}}}"], [B]),
        ("char(8)", "'ab'", ["ab", "ab  "], ["a"]),
        ("varchar(80)", "'é \"😀\\'", ['é "😀\\'], ["é"]),
        ("text", "''", [""], ["a"]),
    ],
)
def test_values_that_sql_calls_equal_have_one_digest(conn, kind, value, same, other):
    conn.execute(f"create table links (token {kind} primary key)")
    page = Recorded(conn, "select from links where token = :token")
    assert page.drops(f"insert into links values ({value})", token=same + other) == same


@pytest.mark.parametrize("test", ["lower(token) = lower(:p)", "token like :p", "token::int = :p"])
def test_a_digest_serves_nothing_but_equality(conn, test):
    conn.execute("create table links (token text primary key)")
    assert Recorded(conn, f"select from links where {test}").drops("insert into links values ('07')", p=["7"])


def test_a_join_that_converts_the_value_cannot_use_its_digest(conn):
    conn.execute("create table links (token text primary key)")
    page = Recorded(conn, "select from pages join links on token::int = locale where id = :id")
    assert page.drops("insert into links values ('02')", id=[2])


def test_the_trigger_and_the_reader_agree_on_every_text(conn):
    @given(st.text(st.characters(codec="utf-8", exclude_characters="\0")) | st.text("-. a"))
    def check(text):
        [(digest,)] = conn.execute(f"select {digest_sql('v')} from (select %s::text) given(v)", [text])
        assert digest == secret_digest(text)

    check()


def test_the_log_does_not_tell_a_pin_from_a_hundred_others(conn):
    conn.execute("create table cards (pin text unique)")
    Recorded(conn, "cards")
    conn.execute("insert into cards select to_char(n, 'FM0000') from generate_series(0, 9999) n")
    logged = Counter(after for (after,) in conn.execute("select after from unstale.log"))
    assert logged.total() == 10_000
    assert min(logged.values()) > 100


@pytest.mark.parametrize(
    "migration",
    ["drop translation_key", "rename translation_key to other", "alter translation_key type json using '1'"],
)
def test_no_migration_of_a_digested_column_fails_a_write(conn, migration):
    page = Recorded(conn, TRANSLATIONS)
    conn.execute("update pages set title = 'warm'")
    conn.execute("alter table pages drop constraint pages_translation_key_locale_key")
    conn.execute(f"alter table pages {migration}")
    assert page.hits("update pages set title = 'x'; insert into pages (id) values (9); delete from pages")


def test_a_rule_never_takes_a_digest_for_a_value(conn):
    page = Recorded(conn, TRANSLATIONS)
    page.rules = RuleSet(compile_query(conn, TRANSLATIONS).rules)
    assert [hit.widened for hit in page.hits("update pages set title = 'x'")] == ["uncaptured"]
