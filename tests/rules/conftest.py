from collections import defaultdict

import pytest
from click.testing import CliRunner

from tests.patience import wait_for_lookups
from unstale import capture
from unstale.cli import main
from unstale.compiler import compile_query, watches
from unstale.rules import RuleSet
from unstale.tags import ID_LENGTH, page_tags

BLOG = """
create table authors (id int primary key, name text, email text, last_login timestamptz);
create table posts (
  id int primary key, slug varchar(80) unique, title text, body text, author_id int,
  status text default 'live', published_at timestamptz, meta jsonb);
create table comments (id int primary key, post_id int, body text, approved bool default true);
create table tags (id int primary key, slug text unique);
create table post_tags (post_id int, tag_id int);

insert into authors select n, 'author ' || n from generate_series(1, 3) n;
insert into posts (id, slug, title, author_id, published_at)
  select n, 'p' || n, 'post ' || n, case when n > 15 then 1 else 2 end,
         '2020-01-01Z'::timestamptz + n * interval '1 day'
  from generate_series(1, 30) n;
insert into comments values (1, 1, 'first', true), (2, 2, 'second', true), (3, 2, 'spam', false);
insert into tags values (1, 'odd'), (2, 'even');
insert into post_tags select id, 2 - id % 2 from posts;
"""


class Tracked:
    """One query with real triggers, and no Redis: which of some pages does a write drop?"""

    def __init__(self, conn, sql, **options):
        self.conn = conn
        self.query = compile_query(conn, sql, **options)
        self.rules = RuleSet(self.query.rules)
        capture.install(conn, "unstale", watches([self.query]))
        self.installed = capture.inspect(conn, "unstale", self.query.relations)

    def hits(self, write):
        self.conn.execute(write)
        with self.conn.transaction():
            batches = capture.drain(self.conn, "unstale", self.installed)
            return [hit for batch in batches for hit in self.rules.apply(self.conn, batch.changes)]

    def drops(self, write, **pages):
        """With no pages named, whether the one page goes. Else which values of one parameter go."""
        return self.dropped_by(self.hits(write), **pages)

    def dropped_by(self, hits, **pages):
        tags = {tag for hit in hits for tag in hit.tags}

        def goes(params):
            return any(
                tag in tags or tag[:ID_LENGTH] in tags for tag in page_tags(self.query.recipes, params)
            )

        if not pages:
            return goes({})
        (name, values), *fixed = pages.items()
        return [value for value in values if goes({name: value, **dict(fixed)})]


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    wait_for_lookups(monkeypatch)


@pytest.fixture
def conn(database_url):
    with capture.connect(database_url) as connection:
        connection.execute(BLOG)
        yield connection


@pytest.fixture(scope="module")
def shared(postgres, request):
    """The blog and the module's own SCHEMA, for tests that write nothing."""
    name = request.module.__name__.rpartition(".")[2]
    with capture.connect(postgres.url()) as admin:
        admin.execute(f"create database {name}")
        with capture.connect(postgres.url(name)) as connection:
            connection.execute(BLOG + getattr(request.module, "SCHEMA", ""))
            yield connection
        admin.execute(f"drop database {name} with (force)")


@pytest.fixture
def track(conn):
    return lambda sql, **options: Tracked(conn, sql, **options)


@pytest.fixture
def tracking(shared):
    """How a query tracks each table, in `check`'s words."""

    def tracking(sql, **options):
        found = defaultdict(list)
        for rule in compile_query(shared, sql, **options).rules:
            found[rule.table.removeprefix("public.")].append(rule.describe().partition(":")[0])
        return {table: " | ".join(ways) for table, ways in found.items()}

    return tracking


@pytest.fixture
def check(shared, tmp_path):
    def check(text, *options):
        (path := tmp_path / "unstale.toml").write_text(text)
        return CliRunner().invoke(
            main, ["check", "--config", path, *options], env={"DATABASE_URL": shared.info.dsn}
        )

    return check
