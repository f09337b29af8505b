"""What a write leaves in the log."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.capture.watching import PARTITIONED, POSTS, POSTS_TABLE, drained, inspect, install, one, watch
from unstale.capture.trigger import BULK_GRACE, BULK_ROWS
from unstale.rules.change import Change

ONE = {"id": "1"}


def test_inserts_updates_and_deletes_are_logged_with_their_rows(db, posts):
    db.execute("insert into posts values (2); update posts set id = 3, title = 'x' where id = 2")
    db.execute("update posts set title = null where id = 1; delete from posts where id = 3")
    assert drained(db) == {
        POSTS: [
            Change(None, {"id": "2"}, None),
            Change({"id": "2"}, {"id": "3"}, {"id", "title"}),
            Change(ONE, ONE, {"title"}),
            Change({"id": "3"}, None, None),
        ]
    }
    assert drained(db) == {}


@pytest.mark.parametrize(
    "write",
    [
        "update posts set views = 7",
        "update posts set title = title",
        "begin; delete from posts; rollback",
        "begin; savepoint s; delete from posts; rollback to s; commit",
    ],
)
def test_a_write_that_changes_nothing_watched_is_not_logged(db, posts, write):
    db.execute(write)
    assert drained(db) == {}


def test_truncate_cascade_marks_each_table_as_a_whole(db):
    db.execute("create table posts (id int primary key, title text)")
    db.execute("create table comments (id int references posts, title text)")
    install(db, watch(), watch("public.comments"))
    db.execute("truncate posts cascade")
    assert drained(db) == {POSTS: None, "public.comments": None}


def test_copy_upserts_cascades_and_other_triggers_are_all_seen(db):
    db.execute("""
        create table authors (id int primary key); insert into authors values (1);
        create table posts (id int primary key references authors on delete cascade, title text, views int);
        create function retitle() returns trigger language plpgsql
            as 'begin new.title = new.views; return new; end';
        create trigger retitle before update on posts for each row execute function retitle()""")
    install(db, watch())
    with db.cursor().copy("copy posts (id) from stdin") as copy:
        copy.write_row([1])
    db.execute("insert into posts values (1) on conflict (id) do update set views = 5; delete from authors")
    assert drained(db) == {POSTS: [(None, ONE, None), (ONE, ONE, {"title"}), (ONE, None, None)]}


def test_any_change_that_a_page_could_show_counts(db):
    cases = {
        "json": ("{}", "{ }"),
        "jsonb": ("1.0", "1.00"),
        "numeric": ("1.0", "1.00"),
        "float8": ("0", "-0"),
        "point": ("(0,0)", "(0,1)"),
        "box": ("(0,0),(1,4)", "(0,0),(2,2)"),
        "interval": ("1 day", "24 hours"),
        "bpchar": ("a", "a "),
        "text": (None, ""),
        "int": (0, None),
    }
    if one(db, "select count(*) from pg_collation where collname = 'und-x-icu'"):  # not in every build
        db.execute("create collation blind (provider=icu, locale='und-u-ks-level2', deterministic=false)")
        cases["text collate blind"] = ("a", "A")
    columns = ", ".join(f'"{kind}" {kind}' for kind in cases)
    db.execute(f"create table posts ({columns})")
    db.execute(f"insert into posts values ({', '.join(['%s'] * len(cases))})", [c[0] for c in cases.values()])
    install(db, watch(watched=cases, captured=()))
    for kind, (_, after) in cases.items():
        db.execute(f'update posts set "{kind}" = %s', [after])
    assert [change.changed for change in drained(db)[POSTS]] == [{kind} for kind in cases]


def test_captured_text_comes_back_exactly(db):
    db.execute("create table posts (a text, b text)")
    install(db, watch(watched=(), captured="ab"))
    installed = inspect(db)
    texts = st.none() | st.text("\"\\(), \n'{}Nשא😀")

    @settings(max_examples=150)
    @given(texts, texts)
    def check(a, b):
        db.execute("insert into posts values (%s, %s)", [a, b])
        assert drained(db, installed) == {POSTS: [(None, {"a": a, "b": b}, None)]}

    check()


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("timestamptz", "2024-03-01 10:00:00+00"),
        ("date", "2024-03-01"),
        ("day", "2024-03-01"),
        ("date[]", "{2024-03-01}"),
        ("interval", "1 day 02:00:00"),
        ("float8", "0.30000000000000004"),
        ("bytea", "\\x00ff"),
        ("boolean", "t"),
        ("regclass", "public.posts"),
    ],
)
def test_a_writers_settings_do_not_change_captured_text(db, session, kind, text):
    db.execute(f"create domain day as date; create table posts (id {kind})")
    install(db, watch(watched=()))
    writer = session()
    writer.execute("""set timezone = 'Asia/Tokyo'; set datestyle = German; set intervalstyle = iso_8601;
        set extra_float_digits = -5; set bytea_output = escape; set search_path = public""")
    writer.execute("insert into public.posts values (%s)", [text])
    assert drained(db) == {POSTS: [(None, {"id": text}, None)]}
    assert one(writer, "show timezone") == "Asia/Tokyo"


def test_watching_everything_covers_later_columns_but_not_ignored_ones(db):
    db.execute(f"{POSTS_TABLE}; insert into posts values (1)")
    install(db, everything := watch(watched=None, ignored=["views"]))
    db.execute("update posts set views = 7")  # so that this session has counted the columns
    db.execute("alter table posts add summary text")
    db.execute("update posts set views = 1")
    assert drained(db) == {}
    assert one(db, "select views from posts") == 1
    db.execute("update posts set summary = 'a', views = 2; update posts set summary = 'b', title = 'b'")
    assert [change.changed for change in drained(db)[POSTS]] == [None, {"summary", "title"}]
    assert inspect(db).drift(everything) is None


def test_a_generated_column_is_watched_through_what_it_is_made_of(db):
    kind = "virtual" if db.info.server_version >= 18_00_00 else "stored"
    db.execute(f"create table posts (id int, slug text, title text generated always as (upper(slug)) {kind})")
    install(db, needed := watch(captured=["id", "title"]))
    db.execute("insert into posts values (1, 'a'); update posts set slug = 'b'")
    update = drained(db)[POSTS][1]
    assert "title" in update.changed
    assert update.new == (ONE if kind == "virtual" else {"id": "1", "title": "B"})
    assert inspect(db).drift(needed) is None


def test_a_partitions_change_is_reported_under_every_watched_name(db):
    db.execute(PARTITIONED)
    names = ["public.events", "public.recent", "public.y2024"]
    install(db, *(watch(name, ["name"]) for name in names))
    for table in names:
        db.execute(f"insert into {table} values (1, 2024)")
        assert drained(db) == {name: [(None, ONE, None)] for name in names}
    db.execute("truncate y2025")
    assert drained(db) == {"public.events": None, "public.recent": None}


def test_a_row_that_moves_between_partitions_is_a_delete_and_an_insert(db):
    db.execute(f"{PARTITIONED} insert into events values (1, 2024)")
    install(db, watch("public.events", ["name"]))
    db.execute("update events set year = 2025")
    moves = [(ONE, None, None), (None, ONE, None)]
    assert drained(db) == {"public.events": moves}
    if db.info.server_version >= 15_00_00:
        db.execute("merge into events using (select 1) s on true when matched then update set year = 2024")
        assert drained(db) == {"public.events": moves}


def test_a_new_partition_needs_no_install_whatever_its_column_order(db):
    db.execute(PARTITIONED)
    install(db, events := watch("public.events", ["name"]))
    db.execute("create table y2026 (name text, year int, id int)")
    db.execute("alter table events attach partition y2026 for values in (2026)")
    db.execute("set session_replication_role = replica; insert into y2026 values ('a', 2026, 1)")
    assert drained(db) == {"public.events": [(None, ONE, None)]}
    assert inspect(db).drift(events) is None


def test_an_inheritance_child_is_reported_under_its_parent(db):
    db.execute(f"{POSTS_TABLE}; create table drafts (note text) inherits (posts)")
    install(db, watch())
    db.execute("insert into drafts values (1); update posts set title = 'x'")
    assert drained(db) == {POSTS: [(None, ONE, None), (ONE, ONE, {"title"})]}
    db.execute("truncate drafts")
    assert drained(db) == {POSTS: None}


def test_a_bulk_write_is_logged_as_the_whole_table_and_later_writes_are_exact(db):
    db.execute(f"{POSTS_TABLE}; insert into posts select generate_series(1, {BULK_ROWS + 1})")
    install(db, watch())
    db.execute("update posts set views = 1")
    assert drained(db) == {}
    db.execute("update posts set title = 'x'")
    assert one(db, "select count(*) from unstale.log") == BULK_GRACE
    assert drained(db) == {POSTS: None}
    db.execute("begin; savepoint s; update posts set title = 'y'; rollback to s")
    db.execute("update posts set title = 'z' where id = 1; commit")
    assert drained(db) == {POSTS: [(ONE, ONE, {"title"})]}
