"""Which pages a write drops, with real triggers."""

from datetime import date, timedelta
from decimal import Decimal
from uuid import UUID

import pytest

from unstale import capture
from unstale.compiler import compile_query
from unstale.rules import Change, RuleSet, lookups, ruleset

POST = "select p.title, a.name from posts p join authors a on a.id = p.author_id where p.slug = :slug"
LATEST = """select p.title, a.name from posts p join authors a on a.id = p.author_id
            where p.status = 'live' order by p.published_at desc limit 10"""
SLUGS = ["p1", "p2", "p30", "new"]


def test_a_change_drops_the_pages_of_its_old_and_new_rows(track):
    page = track(POST)
    assert page.drops("update posts set title = 'x' where id = 1", slug=SLUGS) == ["p1"]
    assert page.drops("update posts set slug = 'new' where id = 2", slug=SLUGS) == ["p2", "new"]
    assert page.drops("update authors set name = 'x' where id = 1", slug=SLUGS) == ["p30"]
    assert page.drops("update authors set email = 'x'; update posts set body = 'x'", slug=SLUGS) == []
    assert page.drops("truncate authors", slug=SLUGS) == SLUGS


def test_a_row_that_fails_the_filter_drops_nothing(track):
    page = track(
        "select c.body from comments c join posts p on p.id = post_id where slug = :slug and approved"
    )
    assert page.drops("update comments set body = 'x' where id = 3", slug=SLUGS) == []
    assert page.drops("insert into comments values (4, 1, 'x', null)", slug=SLUGS) == []
    assert page.drops("update comments set approved = true where id = 3", slug=SLUGS) == ["p2"]


def test_a_row_that_its_side_table_calls_a_draft_drops_nothing(track, conn):
    conn.execute("create table versions (post_id int unique, state text); create index on posts (author_id)")
    conn.execute("insert into versions values (1, 'live'), (2, 'live'), (3, 'draft')")
    page = track("""select title from posts p join versions v on v.post_id = p.id
                    where author_id = :author and state = :state""")

    def drops(write):
        return page.drops(write, author=["1", "2"], state="live")

    assert (
        drops("insert into posts (id, author_id) values (31, 2); insert into versions values (31, 'draft')")
        == []
    )
    assert drops("update posts set title = 'x' where id in (3, 31)") == []
    assert drops("update posts set title = 'x' where id = 1") == ["2"]
    assert drops("update versions set state = 'live' where post_id = 31") == ["2"]
    assert drops("delete from versions where post_id = 1; delete from posts where id = 1") == ["2"]
    assert "2" in drops("delete from versions where post_id = 2; update posts set author_id = 1 where id = 2")


def test_a_list_is_dropped_only_by_rows_in_its_window(track):
    page = track(LATEST)
    assert not page.drops("update posts set title = 'x' where id = 20")  # the eleventh
    assert page.drops("update posts set title = 'x' where id = 21")
    assert not page.drops("update authors set name = 'x' where id = 2")
    assert page.drops("update authors set name = 'x' where id = 1")
    insert = "insert into posts (id, author_id, status, published_at) values "
    assert not page.drops(insert + "(31, 1, 'draft', now()), (32, 1, 'live', '2019-01-01')")
    assert page.drops(insert + "(33, 1, 'live', null)")  # NULL sorts first here
    assert page.drops(insert + "(34, 1, 'live', now()); delete from posts where id = 34")


def test_each_tag_has_a_window_of_its_own(track):
    page = track("""select title from posts p join post_tags l on l.post_id = p.id
                    join tags t on t.id = l.tag_id where t.slug = :tag order by p.id desc limit 3""")
    tags = ["odd", "even"]
    assert page.drops("update posts set title = 'x' where id = 25", tag=tags) == ["odd"]
    assert page.drops("update posts set title = 'x' where id in (23, 24)", tag=tags) == []


def test_a_change_deep_in_a_list_spares_the_pages_before_it(track):
    page = track("select title from posts order by id limit 3 offset (:page - 1) * 3")
    pages = ["1", "2", "3", "4", "5", "9999", "0", "x"]
    assert page.drops("update posts set title = 'x' where id = 3", page=pages) == pages
    assert page.drops("update posts set title = 'x' where id = 4", page=pages) == pages[1:]
    assert page.drops("update posts set title = 'x' where id = 13", page=pages) == pages[4:]


def test_a_limit_may_be_a_parameter(track):
    page = track("select title from posts order by id limit :n")
    assert page.drops("update posts set title = 'x' where id = 11", n=[5, 10, 11, None]) == [11, None]


def test_a_tree_path_drops_the_pages_of_its_ancestors(conn, track):
    conn.execute("create table nodes (path varchar(255), depth int, title text)")
    page = track('SELECT "nodes"."title" FROM "nodes" WHERE "nodes"."path"::text LIKE :p1 AND "depth" >= :p2')
    patterns = ["%", "0001%", "00010002%", "00010003%", "0002%", "0001_002%"]
    dropped = page.drops("insert into nodes values ('000100020007', 3)", p1=patterns)
    assert dropped == ["%", "0001%", "00010002%", "0001_002%"]
    children = track("select title from nodes where path between :low and :high")
    for parent, goes in (("00010002", True), ("00010003", False)):
        write = "update nodes set title = random()"
        assert bool(children.drops(write, low=[f"{parent}0000"], high=f"{parent}ZZZZ")) == goes
    in_site = track("select title from nodes where path like :site and path like :parent")
    assert in_site.drops(write, parent=["00010002%", "00010003%"], site="0001%") == ["00010002%"]


KEYS = [
    ("int", "7", ["007", "+7", " 7", 7, Decimal(7), "0x7", 7.0], ["8", "-7", 70]),
    ("numeric(6, 2)", "1.5", ["1.5", "01.500", Decimal("1.50"), "15e-1"], ["15", "1.05"]),
    (
        "uuid",
        f"'{UUID(int=171)}'",
        [str(UUID(int=171)).upper(), UUID(int=171).hex, UUID(int=171)],
        [UUID(int=1)],
    ),
    ("citext", "'Éa'", ["éA", "ÉA"], ["éb"]),
    ("char(4)", "'ab'", ["ab", "ab "], ["a", " ab"]),
    ("text", """'a''b"\\, {%s}'""", ["a'b\"\\, {%s}"], ["a", "A'B\"\\, {%S}"]),
    ("bool", "true", ["t", "YES", True, "tr"], ["0", False]),
    ("date", "'2024-02-03'", ["2024-02-03", "20240203", date(2024, 2, 3)], ["2024-03-02"]),
    ("mood", "'glad'", ["glad"], ["sad"]),
    ("positive", "7", ["07"], ["8"]),
]


def test_values_that_sql_calls_equal_meet_in_one_tag(conn, track):
    conn.execute("create extension citext; create type mood as enum ('sad', 'glad')")
    conn.execute("create domain positive as int check (value > 0); set datestyle = 'SQL, DMY'")
    for number, (kind, value, same, other) in enumerate(KEYS):
        conn.execute(f"create table own{number} (key {kind}); create table far{number} (key {kind}, id int)")
        page = track(
            f"select from far{number} join own{number} o using (key) join tags using (id) where o.key = :key"
        )
        for write in (
            f"insert into own{number} values ({value})",
            f"insert into far{number} values ({value}, 1)",
            "update tags set id = id + 10 where id = 1; update tags set id = 1 where id = 11",
        ):
            hits = page.hits(write)
            assert [hit.widened for hit in hits] == [None]
            assert page.dropped_by(hits, key=same + other) == same, (kind, write)


def test_filters_and_order_follow_the_column_s_collation(conn, track):
    conn.execute("""
        create collation loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        create table words (word text collate loose); insert into words values ('B'), ('C')""")
    assert track("select 1 from words where word = 'z'").drops("insert into words values ('Z')")
    first = track("select word from words order by word limit 1")
    assert first.drops("insert into words values ('a')")
    assert not first.drops("insert into words values ('D')")


def test_citext_that_is_compared_as_text_fills_no_window_with_other_capitals(conn, track):
    conn.execute("create extension citext; create table notes (id int, tag citext, body text)")
    conn.execute("insert into notes values (1, 'SQL'), (2, 'sql')")
    page = track("select body from notes where tag = lower(:tag) order by id limit 1")
    assert page.drops("update notes set body = 'x' where id = 2", tag=["sql", "other"]) == ["sql"]


@pytest.mark.parametrize("test", ["size <> all(array[0.1, 0.2])", "tag = any(array['a', 'b'::citext])"])
def test_an_array_is_compared_by_its_own_type(conn, track, test):
    conn.execute("create extension citext; create table things (size real, tag citext)")
    assert track(f"select from things where {test}").drops("insert into things values (0.1, 'A')")


def test_a_list_parameter_depends_on_each_of_its_values(track):
    page = track("select title from posts where id = any(:ids)")
    lists = [[1, 2], (2, 3), "{2}", list(range(2, 500))]
    assert page.drops("update posts set title = 'x' where id = 1", ids=lists) == [[1, 2], *lists[2:]]


def test_a_star_covers_columns_that_are_added_later(conn, track):
    page = track("select * from tags where id = :id")
    conn.execute("alter table tags add colour text")
    assert page.drops("update tags set colour = 'red' where id = 1", id=[1, 2]) == [1]


def test_a_generated_column_changes_with_what_it_is_made_from(conn, track):
    kind = "virtual" if conn.info.server_version >= 180000 else "stored"
    conn.execute(f"alter table tags add loud text generated always as (upper(slug)) {kind}")
    page = track("select id from tags where loud = :loud")
    assert page.drops("update tags set slug = 'new' where id = 1", loud=["ODD", "NEW"]) == ["ODD", "NEW"]


def test_a_constant_keeps_its_quotes_and_backslashes(conn, track):
    for test in ("=", ">="):  # one is tested in Python, and one in SQL
        page = track(rf"select body from posts where title {test} 'z''\n%s'")
        assert page.drops(r"update posts set title = 'z''\n%s' where id = 1")
        assert page.drops("update posts set title = 'a' where id = 1")


def test_a_partition_may_be_named_directly(conn, track):
    conn.execute("""create table events (id int, year int) partition by list (year);
                    create table events_old partition of events for values in (1)""")
    page = track("select year from events_old where id = :id")
    assert page.drops("insert into events values (1, 1)", id=[1, 2]) == [1]


def test_the_clock_finds_rows_whose_time_has_come_or_gone(conn, track):
    conn.execute("""
        create table offers (id int, starts timestamptz, ends timestamptz, live bool default true);
        insert into offers values (1, now() - interval '1 min', null),
          (2, '2020-01-01', now() - interval '1 min'),
          (3, '2020-01-01', null), (4, now() + interval '1 hour', null);
        insert into offers values (5, now() - interval '1 min', null, false)""")
    page = track(
        "select 1 from offers where id = :id and live and starts <= now() and (ends is null or ends > now())"
    )
    ids = [1, 2, 3, 4, 5]
    with conn.transaction():
        [(now,)] = conn.execute("select now()")
        assert page.dropped_by(page.rules.tick(conn, now - timedelta(minutes=5)), id=ids) == [1, 2]
        assert page.rules.tick(conn, now - timedelta(seconds=1)) == []
    assert page.drops("delete from offers where id in (2, 4)", id=ids) == [2]


@pytest.mark.parametrize("interval", ["'1 day 02:00:00'", "'P1M'", "'1.5 days'", "'2' day", "'1 hour ago'"])
def test_the_clock_may_be_shifted_by_any_interval(conn, track, interval):
    conn.execute(f"create table news as select now() - interval {interval} as at")
    page = track(f"select 1 from news where at > now() - interval {interval}")
    with conn.transaction():
        [(now,)] = conn.execute("select now()")
        assert page.dropped_by(page.rules.tick(conn, now - timedelta(minutes=10)))


@pytest.mark.parametrize(
    ("kind", "present", "drops"),
    [
        ("timestamptz", "now()::timestamp with time zone", False),
        ("timestamp", "(timezone('utc', now()) + interval '-18000 seconds')::timestamp", False),
        ("timestamp", "now()::timestamp", True),
        ("timestamp", "timezone('Europe/Paris', now())", True),
        ("timestamptz", "now() - interval '1 month'", True),
    ],
)
def test_a_row_that_lies_ahead_drops_nothing_unless_the_clock_can_step_back(
    conn, track, kind, present, drops
):
    conn.execute(f"create table news (at {kind})")
    page = track(f"select 1 from news where at <= {present}")
    assert page.drops("insert into news values ('2999-01-01')") == drops
    assert page.drops("insert into news values ('1999-01-01')")


def author_change(id):
    return {"public.authors": [Change(None, {"id": str(id)}, None)]}


def widenings(rules, conn, changes):
    with conn.transaction():
        hits = rules.apply(conn, changes)
        [(left,)] = conn.execute(
            "select count(*) from pg_locks where pid = pg_backend_pid() and relation >= 16384"
        )
        assert left == 0
    return {hit.rule.notes.through[0]: hit.widened for hit in hits}


@pytest.fixture
def two_lookups(conn):
    other = "select a.name from authors a join tags t on t.id = a.id where t.slug = :slug"
    return RuleSet(rule for sql in (POST, other) for rule in compile_query(conn, sql).rules)


def test_a_blocked_lookup_widens_its_own_rule_and_then_rests(conn, two_lookups, monkeypatch):
    with capture.connect(conn.info.dsn) as migration, migration.transaction():
        migration.execute("lock table posts")
        clock = lookups.monotonic()
        monkeypatch.setattr(lookups, "monotonic", lambda: clock)
        assert widenings(two_lookups, conn, author_change(1)) == {"posts": "timeout", "tags": None}
    assert widenings(two_lookups, conn, author_change(1)) == {"posts": "timeout", "tags": None}
    clock += lookups.MAX_PAUSE
    assert widenings(two_lookups, conn, author_change(1)) == {"posts": None, "tags": None}


def test_slow_lookups_do_not_add_up(conn, monkeypatch, caplog):
    monkeypatch.setattr(lookups, "TIMEOUT", 0.09)  # sooner than the wait for a lock ends
    monkeypatch.setattr(lookups, "BUDGET", 0.3)
    rules = RuleSet(rule for n in range(50) for rule in compile_query(conn, f"{POST} and p.id > {n}").rules)
    with capture.connect(conn.info.dsn) as migration, migration.transaction(), conn.transaction():
        migration.execute("lock table posts")
        assert [hit.widened for hit in rules.apply(conn, author_change(1))] == ["timeout"] * 50
    assert caplog.text.count("a lookup for") <= 3  # the rest were never tried


@pytest.mark.parametrize(
    "breakage",
    [
        "alter table posts rename slug to name",
        "create role outsider; grant select on tags to outsider; set local role outsider",
        "create role outsider; grant select on posts, tags to outsider;"
        " alter table posts enable row level security; set local role outsider",
    ],
)
def test_a_lookup_that_fails_or_may_not_see_every_row_widens(conn, two_lookups, breakage):
    with conn.transaction(force_rollback=True):
        conn.execute(breakage)
        hits = two_lookups.apply(conn, author_change(1))
        assert {hit.rule.notes.through[0]: hit.widened for hit in hits} == {"posts": "error", "tags": None}


def test_sql_that_postgres_cannot_parse_widens_too(conn):
    rules = RuleSet(compile_query(conn, f"{POST} and nullif(p.id) = 1", untrusted=True).rules)
    assert widenings(rules, conn, author_change(1)) == {"posts": "error"}


def test_a_huge_fan_out_widens(conn, two_lookups, monkeypatch):
    monkeypatch.setattr(lookups, "MAX_ROWS", 10)
    assert widenings(two_lookups, conn, author_change(1)) == {"posts": "bulk", "tags": None}


def test_a_lookup_that_finds_too_many_bytes_widens_only_its_own_rule(conn, two_lookups, monkeypatch):
    monkeypatch.setattr(lookups, "MAX_BYTES", 3000)
    # Its 15 slugs fit once it has a statement to itself.
    conn.execute("update posts set slug = slug || repeat('x', 50)")
    assert widenings(two_lookups, conn, author_change(1)) == {"posts": None, "tags": None}
    conn.execute("update posts set slug = slug || repeat('😀', 25)")
    conn.execute("insert into posts (id, slug, author_id) values (31, 'short', 1)")
    assert widenings(two_lookups, conn, author_change(1)) == {"posts": "bulk", "tags": None}


def test_one_huge_value_never_leaves_postgres(conn, tmp_path):
    conn.execute("update posts set title = repeat('x', 5000000) where id = 30")
    rules = RuleSet(compile_query(conn, POST.replace("p.slug", "p.title")).rules)
    with (tmp_path / "wire").open("w") as wire:
        conn.pgconn.trace(wire.fileno())
        assert widenings(rules, conn, author_change(1)) == {"posts": "bulk"}
        conn.pgconn.untrace()
    assert (tmp_path / "wire").stat().st_size < 100_000


def test_lookups_are_written_only_as_they_are_run(conn):
    rules = [rule for n in range(20) for rule in compile_query(conn, f"{POST} and p.id > {n}").rules]
    written = []

    def statements():
        for rule in dict.fromkeys(rules):
            written.append(rule)
            yield rule, f"select array[length('{'x' * lookups.GROUP_LENGTH}')::text]"

    with conn.transaction():
        ahead = [len(written) - done for done, _ in enumerate(lookups.Lookups().run(conn, statements()))]
    assert len(ahead) == 40
    assert max(ahead) <= 2


def test_rules_widen_once_a_batch_has_made_too_many_tags(conn, monkeypatch):
    monkeypatch.setattr(ruleset, "MAX_TAGS", 250)
    reads = [f"select {column} from posts where id = :id" for column in ("title", "body", "meta", "slug")]
    reads.append("select title from posts where status = :status")
    rules = RuleSet(rule for sql in reads for rule in compile_query(conn, sql).rules)
    changes = [Change(None, {"id": str(n), "status": "live"}, None) for n in range(100)]
    hits = rules.apply(conn, {"public.posts": changes})
    assert [hit.widened for hit in hits] == [None, None, "bulk", "bulk", None]


def test_a_column_that_is_only_tested_for_null_is_not_logged_whole(conn, track):
    for test in ("body is not null", "(body is not null or author_id = 7)"):  # in Python, and in SQL
        page = track(f"select title from posts where slug = :slug and {test}")
        write = "update posts set title = random() where id = 1"
        page.hits("update posts set body = null")
        assert page.drops(write, slug=SLUGS) == []
        assert page.drops("update posts set body = repeat('long', 10000) where id = 1", slug=SLUGS) == ["p1"]
        conn.execute(write)
        [(logged,)] = conn.execute("select before || after from unstale.log")
        assert "long" not in logged
        assert page.drops(write, slug=SLUGS) == ["p1"]
        assert page.drops("update posts set body = '' where id = 2", slug=SLUGS) == ["p2"]


def test_a_column_that_is_tested_in_another_way_too_is_logged_whole(track):
    page = track("select title from posts where slug = :slug and body is not null and body <> 'x'")
    assert page.drops("update posts set body = 'x' where id = 1", slug=SLUGS) == []
    assert page.drops("update posts set body = 'y' where id = 1", slug=SLUGS) == ["p1"]


@pytest.mark.parametrize(
    ("sql", "read"),
    [
        ("select title, body from posts", {"title"}),
        ("select title, lower(body) from posts", {"title", "body"}),
        ("select title, body from posts order by 2", {"title", "body"}),
        ("select distinct title, body from posts", {"title", "body"}),
        ("select title, body from posts group by 1, 2", {"title", "body"}),
        ("select title, body from posts union select '', ''", {"title", "body"}),
        ("select * from (select distinct title, body from posts) found", {"title", "body"}),
    ],
)
def test_an_unused_output_counts_only_if_it_decides_which_rows_there_are(shared, sql, read):
    assert compile_query(shared, sql, unused={1}).reads == {"public.posts": read}


def test_a_row_logged_without_a_needed_column_widens(conn, two_lookups):
    changes = {"public.authors": [Change(None, {}, None)]}
    assert widenings(two_lookups, conn, changes) == {"posts": "uncaptured", "tags": "uncaptured"}


def test_a_batch_costs_one_statement_and_a_rule_on_own_columns_none(conn, two_lookups, tmp_path):
    def selects(changes):
        with conn.transaction(), (tmp_path / "wire").open("w") as wire:
            conn.pgconn.trace(wire.fileno())
            assert two_lookups.apply(conn, changes)
            conn.pgconn.untrace()
        return (tmp_path / "wire").read_text().count("RowDescription")

    assert selects({"public.authors": [Change(None, {"id": str(n)}, None) for n in range(1000)]}) == 1
    assert selects({"public.posts": [Change(None, {"slug": "a"}, None)]}) == 0


def test_a_hit_names_the_columns_that_mattered(track):
    [hit] = track(POST).hits("update posts set title = 'x', body = 'y' where id = 1")
    assert hit.edit == ("update", {"title"})


def test_each_edit_of_a_batch_is_blamed_for_its_own_pages(track):
    page = track("select a.name, a.email from posts p join authors a on a.id = p.author_id where p.id = :id")
    hits = page.hits(
        "update authors set name = 'x' where id = 1; update authors set email = 'x' where id = 2;"
        " delete from posts where id = 3; insert into posts (id, author_id) values (31, 3)"
    )
    assert {
        (hit.edit.kind, *hit.edit.columns): page.dropped_by([hit], id=[1, 3, 16, 31]) for hit in hits
    } == {
        ("update", "name"): [16],
        ("update", "email"): [1],
        ("delete",): [3],
        ("insert",): [31],
    }


def test_edits_that_are_too_many_to_tell_apart_still_drop_their_pages(track, monkeypatch):
    monkeypatch.setattr(ruleset, "MAX_EDITS", 2)
    page = track("select title, body, slug from posts where id = :id")
    hits = page.hits(
        "update posts set title = 'x' where id < 3; update posts set body = 'x' where id = 3;"
        " update posts set slug = 'x' where id = 4"
    )
    assert [(hit.edit, page.dropped_by([hit], id=range(9))) for hit in hits] == [
        (("update", {"title"}), [1, 2]),
        (("change", set()), [3, 4]),
    ]
