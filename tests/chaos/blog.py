"""The site under test: its tables, its two maps, and its pages as SQL and again as plain Python."""

import json
import re
from collections import defaultdict

AUTHORS, POSTS, SLUGS, COMMENTS, TOP_PAGES = 9, 60, 90, 150, 3

SCHEMA = f"""
create table authors (id int primary key, name text);
create table posts (
  id int primary key, slug text unique, title text, author_id int, score int, published bool,
  note text, views int default 0
);
create table comments (id int primary key, post_id int, body text);
insert into authors select n, 'author ' || n from generate_series(0, {AUTHORS - 1}) n;
insert into posts select n, 's' || n, 'post ' || n, n % {AUTHORS}, n * 16, true
from generate_series(0, {POSTS - 1}) n;
insert into comments select n, n % {POSTS}, 'comment ' || n from generate_series(0, {COMMENTS - 1}) n;
"""

# A page is the list of its queries' results. Each of those is a part, and is checked by itself.
QUERIES = {
    "posts": [
        "select p.title, a.name from posts p join authors a on a.id = p.author_id"
        " where p.slug = :slug and p.published",
        "select c.body from comments c join posts p on p.id = c.post_id where p.slug = :slug order by c.id",
    ],
    "authors": ["select slug from posts p where author_id = :id order by id"],
    "top": [
        "select slug, title from posts p where published"
        " order by score desc, id limit 5 offset (:page - 1) * 5"
    ],
}
PAGES = [
    *(f"/posts/s{number}" for number in range(SLUGS)),
    *(f"/authors/{number}" for number in range(AUTHORS)),
    *(f"/top?page={number + 1}" for number in range(TOP_PAGES)),
]
# The same content again under each prefix, cached in another way.
COPIES = {
    "/recorded": [*PAGES[:SLUGS:3], *PAGES[-TOP_PAGES:]],
    "/fragment": PAGES[1:SLUGS:6],
    "/recorded-fragment": PAGES[SLUGS:-TOP_PAGES],
}
TARGETS = [*PAGES, *(prefix + page for prefix, pages in COPIES.items() for page in pages)]
TABLES = """
select (select json_agg(json_build_array(id, name)) from authors),
       (select json_agg(json_build_array(id, slug, title, author_id, score, published) order by id)
        from posts),
       (select json_agg(json_build_array(post_id, body) order by id) from comments)
"""


def parse(target):
    """Its prefix, its entry in QUERIES, and its parameter."""
    return re.fullmatch(r"(.*)/(posts|authors|top)(?:/|\?page=)?(.*)", target).groups()


def queries_of(target):
    """A recorded page's have a condition of their own, or the declared routes' rules would cover them too."""
    prefix, kind, _ = parse(target)
    return [
        sql.replace("where", "where p.id > -1 and") if "recorded" in prefix else sql for sql in QUERIES[kind]
    ]


def route_of(target):
    return "/".join(parse(target)[:2])


ROUTES = set(map(route_of, TARGETS))


def map_text(edition, origin_port, max_staleness, lives, more=""):
    """The editions differ in one route, and in a column that the triggers must watch.

    The end of its life would replace a page that an invalidation missed, so without `lives` none ends.
    Nor is a page then sampled or audited, since its route accepts "unseen".
    """
    extra = ["select note from posts where slug = :slug", "select note, views from posts where slug = :slug"]
    routes = {
        "/posts/{slug}": f"reads = {json.dumps([*QUERIES['posts'], extra[edition]])}",
        "/authors/{id}": f"reads = {json.dumps(QUERIES['authors'])}",
        "/top": f"query = {{ page = 1 }}, reads = {json.dumps(QUERIES['top'])}",
        "/recorded/{rest:path}": "record = true",
        "/fragment/posts/{slug}": f"reads = {json.dumps(QUERIES['posts'])}",
        "/recorded-fragment/authors/{id}": "record = true",
    }
    shared = f'accept = {json.dumps([] if lives else ["unseen"])}, vary_cookies = ["theme"]'
    return f"""
origin = "http://127.0.0.1:{origin_port}"
max_staleness = "{max_staleness}s"
replicas = ["REPLICA_URL"]
record.ignore = ["posts.views"]
{more}
""" + "".join(f'routes."{pattern}" = {{ {keys}, {shared} }}\n' for pattern, keys in routes.items())


def true_parts(authors, posts, comments):
    """What every part of every page should be, worked out from the rows of TABLES with no SQL."""
    names, bodies = dict(authors), defaultdict(list)
    for post_id, body in comments or ():
        bodies[post_id].append((body,))
    parts = {(page, n): [] for page in PAGES for n in range(len(QUERIES[parse(page)[1]]))}
    ranking = []
    for id, slug, title, author_id, score, published in posts or ():
        parts[f"/posts/{slug}", 1] = bodies[id]
        parts[f"/authors/{author_id}", 0].append((slug,))
        if published:
            parts[f"/posts/{slug}", 0].append((title, names[author_id]))
            ranking.append((-score, id, slug, title))
    for place, (_, _, slug, title) in enumerate(sorted(ranking)[: 5 * TOP_PAGES]):
        parts[f"/top?page={place // 5 + 1}", 0].append((slug, title))
    return {
        (prefix + page, n): repr(rows)
        for prefix, pages in {"": PAGES, **COPIES}.items()
        for (page, n), rows in parts.items()
        if page in pages
    }
