"""What cannot be tracked is refused by name, and compiling does nothing to the database."""

from random import Random

import psycopg
import pytest

from tests.rules import generate
from unstale import capture
from unstale.compiler import compile_map, compile_query
from unstale.config import parse_map
from unstale.postgres import Catalog, code_fingerprint
from unstale.query import QueryError
from unstale.query.tokens import tokenize

SCHEMA = """
create foreign data wrapper elsewhere;
create extension unaccent;
create server files foreign data wrapper elsewhere;
create foreign table remote (id int) server files;
create table mixed (id int) partition by range (id);
create foreign table mixed_far partition of mixed default server files;
create sequence counter;
create view lucky as select title from posts order by random();
create type state as enum ('live');
create view recent as select title, now() - published_at as age from posts;
create table owned (id int, owner text);
alter table owned enable row level security;
create policy mine on owned using (owner = current_user);
create schema private;
create table private.prices (id int, price int);

create function shout(text) returns text language sql as 'select upper($1)';
create function replies(int) returns bigint immutable language sql as
  'select count(*) from comments where post_id = $1';
create function score(int) returns bigint language plpgsql as $$
  begin return replies($1) + (select count(*) from tags); end $$;
create function price(int) returns int language sql set search_path = private as 'select price from prices';
create function author_count() returns bigint language sql begin atomic select count(*) from authors; end;
create function tagged(posts) returns bigint language sql as 'select count(*) from post_tags';
create function padded(n bigint default author_count()) returns bigint language sql as 'select n';
create function all_tags() returns setof tags language sql as 'select * from tags';
create function dynamic(text) returns int immutable language plpgsql as $$
  declare n int; begin execute 'select 1 from ' || $1 into n; return n; end $$;
create function stamp() returns text immutable language sql as 'select now()::text from tags';
create function visit() returns int language sql as 'insert into tags values (9) returning 1';
create function near(int, int) returns bool language sql as 'select exists (select from tags)';
create operator <~> (function = near, leftarg = int, rightarg = int);
create function step(int, int) returns int language sql as 'select max(id) from comments';
create aggregate fold(int) (sfunc = step, stype = int);
create function lower(int) returns text language sql as 'select min(slug) from tags';
"""


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        (
            "select aproved from comments",
            'column "aproved" does not exist in comments. Did you mean "approved"?',
        ),
        ("select c.bdy from comments c", 'column "bdy" does not exist in comments. Did you mean "body"?'),
        ("post", 'table "post" does not exist. Did you mean "posts"?'),
        ("select 1 from prices", 'table "prices" does not exist. Did you mean "private.prices"?'),
        ("select title form posts", "syntax error at or near"),
        ("select id from posts, tags", 'column reference "id" is ambiguous'),
        ("select nothing(1)", "function nothing(integer) does not exist"),
        ("select 1; select 2", "several statements"),
        ("delete from posts", "not a SELECT"),
        ("with gone as (delete from posts returning id) select * from gone", "not a SELECT"),
        ("with x as (select 1) update posts set id = 1", "not a SELECT"),
        ("select * into copy from posts", "not a SELECT"),
        (" -- nothing", "empty"),
        ("select 1 from posts where id = $1", "For $1 after id, write :name"),
        ("select 'open", "never closed"),
        ("select 1 /* a /* b */", "never closed"),
        ("select '\0'", "NUL"),
        pytest.param("select " + "(" * 101 + "1" + ")" * 101, "nested more than 100 deep", id="deep"),
        pytest.param("select " + "1," * 100_000 + "1", "longer than 200,000", id="long"),
    ],
)
def test_a_wrong_query_gets_a_message_that_names_the_cause(shared, sql, message):
    with pytest.raises(QueryError) as raised:
        compile_query(shared, sql)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("sql", "name"),
    [
        ("select title from posts order by random() limit 1", "random"),
        ("lucky", "random"),
        ("select nextval('counter')", "nextval"),
        ("select last_value from counter", "counter"),
        ("remote", "remote"),
        ("mixed", "mixed"),
        ("select count(*) from pg_class", "pg_class"),
        ("select 1 from information_schema.tables", "tables"),
        ("select title from posts tablesample system (10)", "tablesample"),
        ("select current_user", "current_user"),
        ("select current_setting('app.tenant')", "current_setting"),
        ("select id from owned", "current_user"),
        ("select query_to_xml('table posts', true, true, '')", "query_to_xml"),
        ("select now()", "now"),
        ("select enum_range(null::state)", "enum_range"),
        ("select age from recent", "now"),
        ("select age(published_at) from posts", "age"),
        ("select current_time", "current_time"),
        ("select 1 from posts where published_at < 'now'", "now"),
        ("select 1 from posts where published_at::date = date 'Today'", "today"),
        ("select 1 from posts where published_at < now() - :days * interval '1 day'", "now"),
        ("select 1 from posts where extract(year from published_at) = extract(year from now())", "now"),
        ("select 1 from posts having max(published_at) < current_date", "current_date"),
        ("select 1 from posts where coalesce(published_at, '2100-01-01') < now()", "now"),
        ("select xmin from posts where published_at < now()", "now"),
        ("select dynamic('posts')", "dynamic"),
        ("select stamp()", "now"),
        ("select visit()", "visit"),
    ],
)
def test_what_no_trigger_can_see_is_refused_until_the_route_accepts_it(shared, sql, name):
    with pytest.raises(QueryError, match=rf'^{name}\b.* accept = \["{name}"\]'):
        compile_query(shared, sql)
    compile_query(shared, sql, accept={name})


def test_accepting_a_function_excuses_only_what_is_inside_it(shared, tracking):
    assert tracking("select stamp()", accept={"stamp"}) == {"tags": "any row"}
    with pytest.raises(QueryError, match=r"^now"):
        compile_query(shared, "select stamp(), now()", accept={"stamp"})


@pytest.mark.parametrize(
    "sql",
    [
        "select to_char(published_at, 'YYYY'), concat(title, 'x'), unaccent(shout(title)) from posts",
        "select age(published_at, '2000-01-01'), json_agg(title) from posts group by 1",
        "select title from posts where status in ('today', 'now') and to_tsvector(body) @@ to_tsquery(:q)",
        "select title from recent",
    ],
)
def test_steady_functions_need_no_accepting(tracking, sql):
    assert list(tracking(sql)) == ["posts"]


@pytest.mark.parametrize(
    ("sql", "tables"),
    [
        ("select replies(1)", {"comments"}),
        ("select public.score(1)", {"comments", "tags"}),
        ("select price(1)", {"private.prices"}),
        ("select padded()", {"authors"}),
        ("select slug from all_tags()", {"tags"}),
        ("select p.tagged from posts p", {"posts", "post_tags"}),
        ("select 1 <~> 2", {"tags"}),
        ("select fold(1)", {"comments"}),
        ("select 1 from posts where lower(id) = 'a'", {"posts", "tags"}),
    ],
)
def test_tables_read_inside_functions_are_tracked_whole_whatever_their_label(tracking, sql, tables):
    assert tracking(sql) == dict.fromkeys(tables, "any row")


def test_a_new_function_body_changes_the_definitions(shared):
    before, fingerprint = compile_query(shared, "select score(1)").definitions, code_fingerprint(shared)
    assert code_fingerprint(shared) == fingerprint
    with shared.transaction(force_rollback=True):
        shared.execute("create or replace function replies(int) returns bigint language sql as 'select 1'")
        assert compile_query(shared, "select score(1)").definitions != before
        assert code_fingerprint(shared) != fingerprint


def test_a_map_error_names_the_file_the_route_and_the_query(shared):
    config = parse_map("""
        reads = ["tags"]
        routes."/good/{id}".reads = ["select title from posts where id = :id"]
        routes."/blog/{slug}".reads = ["select 1 from tags where slug = :slg", "select aproved from comments"]
    """)
    good, bad = compile_map(shared, config).values()
    assert [query.sql for query in good] == ["tags", "select title from posts where id = :id"]
    assert str(bad).splitlines() == [
        'unstale.toml: route "/blog/{slug}", query 1: the route has no parameter :slg. Did you mean "slug"?',
        'unstale.toml: route "/blog/{slug}", query 2: column "aproved" does not exist in comments.'
        ' Did you mean "approved"?',
    ]


def test_compiling_leaves_an_open_transaction_as_it_was(shared):
    state = """select array(select relation::regclass::text from pg_locks
                            where pid = pg_backend_pid() and relation >= 16384),
                      (select count(*) from pg_prepared_statements), current_setting('lock_timeout')"""
    with shared.transaction(force_rollback=True):
        shared.execute("create role nobody; set local role nobody; set transaction read only")
        before = shared.execute(state).fetchone()
        compile_query(shared, "select title, score(1) from recent")
        with pytest.raises(QueryError):
            compile_query(shared, "select nope from posts")
        assert shared.execute(state).fetchone() == before


def test_a_locked_table_is_no_fault_of_the_query(shared):
    with capture.connect(shared.info.dsn) as migration, migration.transaction():
        migration.execute("lock table posts")
        with pytest.raises(psycopg.errors.LockNotAvailable):
            compile_query(Catalog(shared, lock_timeout_ms=10), "posts")


def test_none_of_an_untrusted_query_reaches_postgres(shared, tmp_path):
    sql = """select marker_one(title) from posts p join authors a on a.id = p.author_id
             where p.slug = :p1 and marker_two(a.id) and p.title::marker_type = 'x' /* marker_comment */"""
    catalog = Catalog(shared)
    catalog.functions(["marker_one", "marker_two"])  # names do go, as values
    with (tmp_path / "wire").open("w") as wire:
        shared.pgconn.trace(wire.fileno())
        query = compile_query(catalog, sql, untrusted=True)
        shared.pgconn.untrace()
    sent = (tmp_path / "wire").read_text()
    assert "pg_class" in sent
    assert "marker" not in sent + repr(query.rules)


@pytest.mark.parametrize(
    "sql", ["select 1 from nowhere", "select xmin from posts", "select from from", "drop table posts"]
)
def test_an_untrusted_query_that_is_not_understood_is_refused(shared, sql):
    with pytest.raises(QueryError):
        compile_query(shared, sql, untrusted=True)


def test_garbled_sql_raises_nothing_but_query_errors(shared):
    with shared.transaction(force_rollback=True):
        shared.execute(f"create schema lab; set local search_path = lab; {generate.SCHEMA}")
        catalog, refused = Catalog(shared), 0
        for number in range(400):
            random = Random(number)
            words = [token.text for token in tokenize(generate.Queries(random).case().sql)]
            at = random.randrange(len(words))
            words[at : at + random.randint(0, 2)] = random.sample(words, random.randint(0, 1))
            try:
                compile_query(catalog, " ".join(words), untrusted=number % 4 > 0)
            except QueryError:
                refused += 1
        assert 0 < refused < 400


def test_nesting_that_the_parser_would_take_years_over_is_given_up(shared):
    with pytest.raises(QueryError, match="too long to parse"):
        compile_query(shared, "select " + "array[" * 35 + "1" + "]" * 35, untrusted=True)


def test_a_query_that_multiplies_when_written_out_is_tracked_whole(tracking):
    ctes = ", ".join(f"c{n + 1} as (select a.id from c{n} a, c{n} b)" for n in range(9))
    assert tracking(f"with c0 as (select id from tags), {ctes} select 1 from c9 where id = :id") == {
        "tags": "any row"
    }
    assert tracking("select " + "(" * 90 + "id" + ")" * 90 + " from tags where id = :id") == {
        "tags": "any row"
    }
