"""How precisely each shape of SQL is tracked."""

import subprocess
import sys

import pytest

from unstale.compiler import Watch, compile_query, watches
from unstale.postgres import Catalog
from unstale.query import resolve_ignore
from unstale.rules import RuleSet
from unstale.rules.change import Change

SCHEMA = """
create extension citext;
create collation loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
create type state as enum ('draft', 'live');
create domain handle as citext check (value <> '');
create schema shop;
create table shop."Order Items" ("Order" int, line int, "select" text, primary key ("Order", line));
create table people (
  id uuid primary key, nick handle, code char(4), name text collate loose, state state, born date,
  score numeric, seen timestamp, path varchar(255), depth int, year int, interval int,
  title text collate "und-x-icu");
create view live_posts as
  select p.id, p.slug, p.title, p.body, p.published_at, a.name,
         (select count(*) from comments c where c.post_id = p.id) as replies
  from posts p left join authors a on a.id = p.author_id
  where p.status in ('live', 'pinned') and p.slug not in ('a', 'b');
create view titles as select slug, upper(title) as title from live_posts;
create view feed as select slug, published_at as at from posts union all select name, last_login from authors;
create view odd_syntax as select j.title from (posts join tags using (id)) j;
create materialized view totals as
  select author_id, count(*), max(published_at) as latest from posts group by 1;
create table secrets (id int primary key, body text, team int);
create table members (team int, open bool);
alter table secrets enable row level security;
create policy seen on secrets using (exists (select from members m where m.team = secrets.team and m.open));
"""

ANY = "any row"
SHAPES = {
    "posts": {"posts": ANY},
    'shop."Order Items";': {'shop."Order Items"': ANY},
    "select title from posts where :id = id": {"posts": "by id"},
    "select title from posts where id = :id::bigint -- :not_a_parameter": {"posts": "by id"},
    "select title from posts where id::text = :id and title <> ':x'": {"posts": "by id, filtered on title"},
    "select title from posts where id in (:a, :b)": {"posts": "by id"},
    "select title from posts where id = any(:ids::int[])": {"posts": "by id"},
    "select title from posts where id = any(array[:a, :b]::int[])": {"posts": "by id"},
    "select title from posts where lower(slug) = lower(:slug)": {"posts": "by slug"},
    "select title from posts where slug = :slug::varchar(3)": {"posts": ANY},
    "select title from posts where id = :id + 1": {"posts": ANY},
    "select title from posts where id = :id or slug = :slug": {"posts": ANY},
    "select title from posts where id in (:id, 1)": {"posts": ANY},
    "select title from posts where id = :id is not true": {"posts": ANY},
    "select title from posts where not id = :id": {"posts": ANY},
    "select title from posts where meta ->> 'a' = :a and status = 'live'": {"posts": "filtered on status"},
    "select jsonb_array_length(meta -> 'a') from posts where id = :id": {"posts": "by id"},
    """select title from posts where id = :id order by title collate "C" """: {"posts": "by id"},
    """select "select" from shop."Order Items" i where i."Order" = :o and line = :l""": {
        'shop."Order Items"': "by Order and line"
    },
    "select 1 from people where (id, nick, code, state, born, score) = (:a, :b, :c, :d, :e, :f)": {
        "people": "by id and nick and code and state and born and score"
    },
    "select 1 from people where name = :name": {"people": ANY},
    "select 1 from people where state = 'live'::state": {"people": "filtered on state"},
    "select 1 from people where path::text like :p and depth >= :d": {"people": "by path prefix"},
    "select 1 from people where path between :a and :b and depth = :d": {
        "people": "by depth and path prefix"
    },
    "select 1 from people where title between :a and :b": {"people": ANY},
    "select 1 from people where (depth, year) = (:a, :b)": {"people": "by depth and year"},
    # Joins
    "select a.name from posts p, authors a where a.id = p.author_id and p.slug = :slug": {
        "posts": "by slug",
        "authors": "by slug, through posts",
    },
    "select c.body from comments c join posts p on p.id = c.post_id where p.id = :id": {
        "comments": "by post_id",
        "posts": "by id",
    },
    "select t.slug from tags t join post_tags l on l.tag_id = t.id join posts p on p.id = l.post_id"
    " where p.slug = :slug": {
        "tags": "by slug, through post_tags and posts",
        "post_tags": "by slug, through posts",
        "posts": "by slug",
    },
    "select b.title from posts a join posts b using (author_id) where a.slug = :slug": {
        "posts": "by slug | by slug, through posts"
    },
    "select p.id from posts p left join comments c on c.post_id = p.id and p.slug = :slug": {
        "posts": ANY,
        "comments": "through posts",
    },
    "select p.id from comments c right join posts p on c.post_id = p.id where c.approved is null": {
        "posts": ANY,
        "comments": "through posts",
    },
    "select 1 from posts p full join comments c on c.post_id = p.id where p.id = :id": {
        "posts": ANY,
        "comments": ANY,
    },
    "select c.body from posts p, lateral (select body from comments where post_id = p.id limit 3) c"
    " where slug = :slug": {"posts": "by slug", "comments": "by slug, through posts"},
    # Subqueries
    "select 1 from posts p where slug = :slug and not exists (select * from comments where post_id = p.id)": {
        "posts": "by slug",
        "comments": "by slug, through posts",
    },
    "select title from posts where id in (select post_id from post_tags where tag_id = :tag)": {
        "posts": "by tag_id, through post_tags",
        "post_tags": "by tag_id",
    },
    "select title from posts where id not in (select post_id from post_tags where tag_id = :tag)": {
        "posts": ANY,
        "post_tags": "by tag_id",
    },
    "select title from posts where author_id = (select id from authors where name = :name)": {
        "posts": "by name, through authors",
        "authors": "by name",
    },
    "with posts as (select id, body from comments) select body from posts where id = :id": {
        "comments": "by id"
    },
    "select * from (select slug from posts union select slug from tags) s where slug = :slug": {
        "posts": "by slug",
        "tags": "by slug",
    },
    "select n from (select post_id, count(*) n from comments group by 1) c where post_id = :id": {
        "comments": "by post_id"
    },
    "select n from (select post_id, count(*) n from comments group by cube (1)) c where post_id is null": {
        "comments": ANY
    },
    "select 1 from (select id from comments group by grouping sets ((id), ())) c where id is null": {
        "comments": ANY
    },
    "select n from (select id, rank() over (order by title) n from posts) p where id = :id": {"posts": ANY},
    "select 1 from (select distinct on (author_id) id from posts) p where id = :id": {"posts": ANY},
    "with recursive up as (select id, post_id from comments where id = :id union"
    " select c.id, c.post_id from comments c join up on up.post_id = c.id) select id from up where id > 1": {
        "comments": "by id | any row"
    },
    "select title from posts, unnest(array[1, 2]) with ordinality u(a, b), (values (1)) v where id = :id": {
        "posts": "by id"
    },
    # Views and policies
    "select title from titles where slug = :slug": {
        "posts": "by slug, filtered on slug and status",
        "authors": "by slug, through posts",
    },
    "select body from secrets where id = :id": {
        "secrets": "by id",
        "members": "by id, through secrets, filtered on open",
    },
    "select title from odd_syntax, comments c where c.id = :id": {
        "comments": "by id",
        "posts": ANY,
        "tags": ANY,
    },
    "select count from totals where author_id = :id": {"totals": "any refresh"},
    "select title, xmin from posts where id = :id": {"posts": ANY},
    "select 1 from posts where id = :id and slug in (select slug from (table tags) t)": {
        "posts": "by id",
        "tags": "by id, through posts",
    },
    # Lists
    "select title from posts order by published_at desc limit 10": {"posts": "top 10"},
    "select title, (select count(*) from comments where post_id = p.id) from posts p"
    " order by 1 limit 5 offset 5": {
        "posts": "top 10",
        "comments": "through posts, top 10",
    },
    "select name from live_posts order by published_at desc fetch first 3 rows only": {
        "posts": "filtered on slug and status, top 3",
        "authors": "through posts, top 3",
    },
    "select title from posts where author_id = :a order by id limit :n offset :o": {
        "posts": "by author_id, by depth"
    },
    "select title from posts where slug = :slug order by id limit 21": {"posts": "by slug"},
    "select title from posts where id > :after order by id limit 10": {"posts": ANY},
    "select title from posts order by id limit all": {"posts": ANY},
    "select distinct title from posts order by title limit 10": {"posts": ANY},
    "select title, count(*) over () from posts order by id limit 10": {"posts": ANY},
    "select jsonb_array_elements(meta) from posts order by id limit 10": {"posts": ANY},
    "select body from secrets order by id limit 10": {
        "secrets": ANY,
        "members": "through secrets, filtered on open",
    },
    "select 1 from posts p left join authors a on a.id = p.author_id order by a.name limit 10": {
        "posts": ANY,
        "authors": "through posts",
    },
    "select id from tags union select id from authors union all select id from posts order by id limit 3": {
        "tags": ANY,
        "authors": ANY,
        "posts": ANY,
    },
    "(select id from tags order by id limit 1) union all (select id from posts order by id limit 2)": {
        "tags": "top 1",
        "posts": "top 2",
    },
    # The clock
    "select title from posts where now() >= published_at": {
        "posts": "filtered on published_at, on the clock (published_at)"
    },
    "select born = current_date from people": {"people": "on the clock (born)"},
    "select seen > localtimestamp - interval '2 days' from people": {"people": "on the clock (seen)"},
    "select now() at time zone 'utc' between seen and born + 1 from people": {
        "people": "on the clock (born, seen)"
    },
    "select at < now() from feed": {
        "posts": "on the clock (published_at)",
        "authors": "on the clock (last_login)",
    },
    "select 1 from totals where latest > now()": {"totals": "any refresh"},
}


@pytest.mark.parametrize("sql", SHAPES)
def test_each_shape_is_tracked_as_documented(shared, tracking, sql):
    assert tracking(sql) == SHAPES[sql]
    # Postgres must accept the SQL that the rules were given.
    rules = RuleSet(compile_query(shared, sql).rules)
    changes = {rule.table: [Change(None, NullRow(), None)] for rule in rules.rules}
    with shared.transaction():
        [(now,)] = shared.execute("select now()")
        assert [hit for hit in rules.apply(shared, changes) + rules.tick(shared, now) if hit.widened] == []


class NullRow(dict):
    def __missing__(self, column):
        return {"status": "live", "slug": "p1", "open": "t", "state": "live", "title": "t"}.get(column)


@pytest.mark.parametrize(
    ("sql", "columns"),
    [
        ("select count(*) from posts", set()),
        ("select title from posts where id = :id order by slug", {"title", "id", "slug"}),
        ("select body as title from posts order by title", {"body"}),
        ("select max(id) as title from posts group by title", {"id", "title"}),
        (
            "select count(*) filter (where status = 'x') over (partition by slug) from posts",
            {"status", "slug"},
        ),
        ("select sum(id) over w from posts window w as (order by slug)", {"id", "slug"}),
        (
            "select string_agg(title, ',' order by id) from posts having max(slug) > 'a'",
            {"title", "id", "slug"},
        ),
        (
            "select date_trunc(status, published_at), meta #>> array[slug] from posts",
            {"status", "published_at", "meta", "slug"},
        ),
        ("select (string_to_array(body, ' '))[id:author_id] from posts", {"body", "id", "author_id"}),
        ("select a from posts p(a, b)", {"id"}),
        ("select title from titles", {"title", "slug", "status", "author_id"}),
        ("select 1 from (select distinct slug, title from posts) p", {"slug", "title"}),
        ("select 1 from (select slug, jsonb_each(meta) from posts) p", {"slug", "meta"}),
        ("select 1 from tags t where exists (select * from posts where slug = t.slug)", {"slug"}),
        ("select (select title from tags) from posts", {"title"}),
        ("select title from (select * from posts) p where id = :id", {"title", "id"}),
        ("with p as (select posts.* from posts order by slug limit 5) select id from p", {"id", "slug"}),
        ("select count(*) from (select * from (select * from posts) a) b", set()),
        ("select s.title from posts p, lateral (select p.*) s", {"title"}),
        ("select slug from (select * from posts union all select * from posts) p", {"slug"}),
        ("select slug from (select * from posts union select * from posts) p", None),
        ("select slug from (select * from posts union all select * from posts order by 3 limit 1) p", None),
        ("select slug from (select distinct * from (select * from posts) a) b", None),
        ("select * from (select * from posts union all select * from posts) p", None),
        ("select b.* from (select * from (select * from posts) a) b", None),
        ("select to_jsonb(p) from (select * from posts) p", None),
        ("select 1 from (select * from posts) p natural join tags", None),
        ("select 1 from posts a where row(a.*) in (select * from posts)", None),
        ("with recursive p as (select * from posts union all select * from p) select id from p", None),
        ("select * from posts", None),
        ("select to_jsonb(p) from posts p", None),
        ("select (p).title from posts p", None),
        ("select 1 from posts natural join tags", None),
    ],
)
def test_only_the_columns_that_a_query_reads_matter(shared, sql, columns):
    query = compile_query(shared, sql)
    assert query.reads["public.posts"] == columns
    assert watches([query])["public.posts"].watched == columns


def test_a_column_named_like_a_keyword_is_still_read(shared):
    query = compile_query(shared, "select year, interval, extract(day from born) from people")
    assert query.reads["public.people"] == {"year", "interval", "born"}


def test_a_query_rests_on_its_views_and_a_materialized_one_gets_no_trigger(shared):
    query = compile_query(shared, "select title from titles, totals where latest < now()")
    names = {"titles", "live_posts", "posts", "authors", "comments", "totals"}
    assert query.relations == {f"public.{name}" for name in names}
    assert set(watches([query])) == {"public.posts", "public.authors"}
    assert [rule.table for rule in query.rules if rule.due] == ["public.totals"]


def test_queries_that_mean_the_same_share_their_rules(shared):
    one = "select p.title, a.name from posts p join authors a on a.id = p.author_id where p.slug = :slug"
    other = "SELECT name, title FROM posts x, public.authors y WHERE slug = :s AND y.id = x.author_id"
    ids = [
        {rule.id for rule in compile_query(shared, sql).rules} for sql in (one, other, one + " and p.id > 1")
    ]
    assert ids[0] == ids[1]
    assert not ids[0] & ids[2]


def test_a_rule_has_the_same_id_in_every_process(shared):
    sql = "select * from live_posts where published_at < now() and id in (3, 1, 2) order by title limit 5"
    script = (
        "import sys, psycopg; from unstale.compiler import compile_query;"
        "print(*[rule.id for rule in compile_query(psycopg.connect(sys.argv[1]), sys.argv[2]).rules])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, shared.info.dsn, sql], text=True)
    assert printed.split() == [rule.id for rule in compile_query(shared, sql).rules]


def test_rules_widen_around_columns_that_the_triggers_do_not_log(shared, tracking):
    sql = "select name from posts p join authors a on a.id = author_id where slug = :s and status = 'live'"
    assert tracking(sql, captured={"public.posts": {"slug"}, "public.authors": {"id"}}) == {
        "posts": "by slug",
        "authors": "by slug, through posts",
    }
    assert tracking(sql, captured={}) == {"posts": ANY, "authors": ANY}
    assert "the trigger does not log slug" in compile_query(shared, sql, captured={}).rules[0].notes.widened


def test_a_test_for_null_also_reads_a_column_that_is_logged_whole(tracking):
    sql = "select title from posts where body is null"
    assert tracking(sql, captured={"public.posts": {"body"}}) == {"posts": "filtered on body"}


def test_what_install_captures_gives_the_worker_the_same_rules(shared):
    catalog = Catalog(shared)
    for sql in SHAPES:
        query = compile_query(catalog, sql)
        captured = {table: watch.captured for table, watch in watches([query]).items()}
        assert compile_query(catalog, sql, captured=captured).rules == query.rules, sql


def test_ignored_tables_and_columns_yield_nothing(shared):
    ignore = resolve_ignore(
        shared, ["comm*", "authors.last_login", "public.posts.meta", 'shop."Order Items"', "nope"]
    )
    assert ignore.tables == {"public.comments", 'shop."Order Items"'}
    assert ignore.unmatched == ("nope",)
    sql = "select a.*, p.meta, c.body from authors a, posts p, comments c where a.id = :id"
    query = compile_query(shared, sql, ignore=ignore)
    assert watches([query]) == {
        "public.authors": Watch("public.authors", None, frozenset({"id"}), frozenset({"last_login"})),
        "public.posts": Watch("public.posts", frozenset()),
    }
    declared = compile_query(shared, "select last_login from authors")
    assert watches([query, declared])["public.authors"].ignored == frozenset()
