from datetime import UTC, datetime, timedelta

import pytest

from unstale.compiler import compile_query

NOW = datetime.now(UTC)
INDEX = "select title from posts where published_at <= {} order by published_at desc limit 10"


def route(sql):
    return f"[routes.\"/blog/{{slug}}\"]\nquery = {{ page = 1 }}\nreads = [''' {sql} ''']"


@pytest.mark.parametrize(
    "line",
    [
        '(0.001) {}; args=("it\'s",); alias=default',
        'Post Load (0.3ms)  {}  [["slug", "hello"], ["LIMIT", 1]]',
        "2024-05-01 10:00:00,123 INFO sqlalchemy.engine.Engine {}",
        "2024-05-01 10:00:00.123 UTC [77] site@site LOG:  execute <unnamed>: {}",
        "prisma:query {}",
        'Query: {} -- params: ["hello"]',
        "Executing (default): {};",
        "-- note: select everything\n{}",
    ],
)
def test_a_line_of_a_log_reads_as_its_statement(shared, line):
    sql = 'SELECT "posts"."title" FROM "posts" WHERE "posts"."slug" = :slug LIMIT 21'
    assert compile_query(shared, line.format(sql)).rules == compile_query(shared, sql).rules


@pytest.mark.parametrize(
    ("where", "advice"),
    [
        (
            '"posts"."slug" = $1 LIMIT $2',
            "For $1 after slug, write :slug. For $2 after LIMIT, write the number",
        ),
        ("slug=%s and id in (%s, %s)", "write :slug. For %s after id, write :slug or :page if it comes from"),
        ("upper(posts.slug::text) = upper(%s)", "For %s after slug, write :slug"),
        ("posts.slug = %(slug_1)s::VARCHAR", "For %(slug_1)s after slug, write :slug"),
        (
            "published_at <= ? limit 10 offset ?",
            "now() if it is the present, or else the value itself. For ?",
        ),
        ("true limit 10 offset %s", "after OFFSET, write the number, or the likes of (:page - 1) * 10"),
    ],
)
def test_check_says_what_to_write_for_each_placeholder(check, where, advice):
    result = check(route(f"select title from posts where {where}"))
    assert result.exit_code == 2
    assert advice in result.stderr


def test_operators_and_strings_are_not_taken_for_placeholders(check):
    sql = "select id %s, meta ? 'a', (meta) ?| array['%s $1'], meta @? '$.a' from posts, (values (2)) v(s)"
    assert check(route(sql)).exit_code == 0


@pytest.mark.parametrize(
    ("value", "clock"),
    [
        (f"'{NOW}'::timestamptz", "now()"),
        (f"'{NOW + timedelta(hours=9):%Y-%m-%dT%H:%M:%S}'", "now()"),
        ("'2024-05-01 10:00:00.123456+00:00'", "now()"),
        (f"'{NOW:%Y-%m-%d}'::date", "current_date"),
    ],
    ids=["with a zone", "in another zone", "with microseconds", "today"],
)
def test_a_pasted_present_fails_the_check_until_it_is_written_as_meant(check, value, clock):
    result = check(route(INDEX.format(value)))
    assert result.exit_code == 2
    assert f"Did you mean {clock}?" in result.stderr
    for meant in (clock, result.stderr.rpartition(" write ")[2]):
        assert check(route(INDEX.format(meant))).exit_code == 0


@pytest.mark.parametrize(
    "value", ["'2020-01-01'", "'2020-01-31 23:59:59.999Z'", "'2020-01-01 00:00:00.000Z'"]
)
def test_a_time_that_someone_chose_passes_the_check(check, value):
    assert check(route(INDEX.format(value))).exit_code == 0


def test_a_new_post_reaches_an_index_whose_query_holds_a_pasted_present(track):
    page = track(INDEX.format("'2024-05-01 10:00:00.123456+00:00'::timestamptz"))
    assert page.drops("insert into posts (id, published_at) values (99, now())")


def test_check_asks_about_one_requests_value_in_place_of_a_parameter(check):
    sample = "select title from posts where slug = 'hello'"
    assert "whose slug is 'hello'. Did you mean :slug?" in " ".join(check(route(sample)).stdout.split())
    assert "Did you mean" not in check(route(f"{sample} or slug = :slug")).stdout
