import json

SCHEMA = 'create table "a""<b>" (day date)'
MAP = """
origin = "http://127.0.0.1:1"
reads = ["select slug from tags"]

[routes."/blog/{slug}"]
ttl = "7d"
on_change = "render"
reads = [
  "select p.title, a.name from posts p join authors a on a.id = p.author_id where p.slug = :slug",
  "select body from comments where body ~ :slug",
]
"""


def test_check_shows_how_each_table_is_tracked_and_why_not_better(check):
    result = check(MAP)
    assert result.exit_code == 0
    assert result.stdout.splitlines() == [
        "/blog/{slug}   7d, re-rendered",
        "  tags       any row: drops every page   slug",
        "  posts      by slug                     author_id, slug, title",
        "  authors    by slug, through posts      id, name",
        '             no index: create index on public.posts ("author_id")',
        "  comments   any row: drops every page   body",
        "             widened: the test of body against :slug cannot pick out pages",
        "",
        "The map is valid: 1 route.",
    ]


def test_check_lists_every_error_and_exits_with_2(check):
    text = MAP + '[routes."/a"]\nreads = ["nope"]\n[routes."/b"]\nreads = ["select random()"]'
    result = check(text, "--json")
    assert result.exit_code == 2
    report = json.loads(result.stdout)
    assert [route["route"] for route in report["routes"]] == ["/blog/{slug}"]
    assert report["routes"][0]["queries"][1]["tables"][1]["tracking"] == "by slug, through posts"
    assert result.stderr.splitlines() == report["errors"]
    assert [error.split(": ")[1] for error in report["errors"]] == [
        'route "/a", query 1',
        'route "/b", query 1',
    ]


def test_the_graph_is_mermaid_with_names_escaped(check):
    result = check("""routes."/{x}".reads = ['"a""<b>"']""", "--graph")
    assert result.stdout.splitlines() == [
        "flowchart LR",
        '  t0[("#34;a#34;#34;#60;b#62;#34;")]',
        '  r0["/{x}"]',
        '  t0 -->|"any row: drops every page"| r0',
    ]


def test_check_says_when_the_time_zone_matters_and_ignore_entries_that_match_nothing(check):
    result = check("""
        routes."/".reads = ['select 1 from "a""<b>" where day < current_date']
        record.ignore = ["authors.last_logn"]
    """)
    assert "widened: day turns by the session's time zone" in result.stdout
    assert '"authors.last_logn" names no table or column' in result.stdout
