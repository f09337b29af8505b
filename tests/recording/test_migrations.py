"""A change to the catalog drops the pages that it may alter, and no others."""

import pytest

from tests.capture.watching import new_role
from tests.recording.conftest import MAP

SCHEMA = """
create table articles (post_id int primary key references posts, body text);
create table notes (post_id int primary key references posts, body text);
insert into articles values (1, 'Running'); insert into notes values (2, 'Note');
create view bylines as select title from posts where id = 1;
create text search configuration site (copy = english);
create collation natural_order from "C";
"""
QUERIES = {
    "article": "select title, body from articles join posts on id = post_id where post_id = 1",
    "note": "select title, body from notes join posts on id = post_id where post_id = 2",
    "post": "select title from posts where id = 1",
    "byline": "select title from bylines",
    "search": "select to_tsvector('site', name) from authors",
    "match": "select id from authors where name @@ 'ann'",
    "sorted": "select name from authors order by name collate natural_order",
}
PAGES = [f"/{name}" for name in QUERIES]
DECLARED = "\n".join(f'routes."/{name}".reads = ["{sql}"]' for name, sql in QUERIES.items())


@pytest.mark.parametrize("map_text", [MAP, DECLARED], ids=["recorded", "declared"])
def test_each_migration_drops_only_its_own_pages(record, db, map_text):
    staff, reader = new_role(db), new_role(db)
    policy = (
        f"alter table notes enable row level security; create policy few on notes to {staff} using (true);"
    )
    site = record(map_text, f"{SCHEMA} {policy} grant {staff} to {reader}")
    site.view = lambda name: site.execute(QUERIES[name])
    for migration, dropped in [
        ("alter table articles add lead text default ''", ["/article"]),
        ("alter table articles add editor_id int references authors", ["/article"]),
        ("create table tags (id int primary key, post_id int references posts)", []),
        ("create or replace view bylines as select title from posts where id = 3", ["/byline"]),
        (f"revoke {staff} from {reader}", ["/note"]),
        (
            "alter text search configuration site alter mapping for asciiword with simple",
            ["/search", "/match"],
        ),
        ("alter text search dictionary english_stem (stopwords)", ["/search", "/match"]),
        ('drop collation natural_order; create collation natural_order from "POSIX"', ["/sorted"]),
    ]:
        site.warm(*PAGES)
        site.write(migration)
        site.install()
        site.sync()
        assert site.cached(*PAGES) == [page for page in PAGES if page not in dropped], migration


def test_a_text_search_change_that_no_worker_saw_drops_its_pages(record):
    site = record(DECLARED, SCHEMA)
    site.view = lambda name: site.execute(QUERIES[name])
    site.warm("/post", "/search")
    site.stop_worker()
    site.execute("alter text search configuration site drop mapping for asciiword")
    site.start_worker()
    assert site.cached("/post", "/search") == ["/post"]
