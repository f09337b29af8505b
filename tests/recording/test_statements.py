import pytest
from hypothesis import given
from hypothesis import strategies as st

from unstale.recording.statements import read


@pytest.mark.parametrize(
    ("sql", "style", "arguments", "where", "values"),
    [
        ("a = %s and b = %s", "percent", [1, "x"], "a = :p1 and b = :p2", [1, "x"]),
        ("a = %(b)s and c %% 2 = %(b)s", "percent", {"b": 1}, "a = :p1 and c % 2 = :p2", [1, 1]),
        ("a = $2::int and b = $1", "dollar", [1, 2], "a = :p1::int and b = :p2", [2, 1]),
        ("a like '%s'", "plain", None, "a like :p1", ["%s"]),
        ("a IN (%s, %s, 7)", "percent", [1, 2], "a = ANY(:p1)", [(1, 2, "7")]),
        ("a not in ($1::UUID, $2::UUID)", "dollar", "xy", "a <> ALL(:p1::UUID[])", [("x", "y")]),
        ("a in %s", "percent", [(1, 2)], "a = ANY(:p1)", [(1, 2)]),
        ("a = 'it''s; -- secret' /* trace 1 */", "plain", None, "a = :p1", ["it's; -- secret"]),
        ("a = E'x\\'y' or a = $q$ ' $q$", "plain", None, "a = :p1 or a = :p2", [None, None]),
        ("a = '%s days'", "percent", [1], "a = :p1", [None]),
        ("a > date '2020-01-01'", "plain", None, "a > cast(:p1 as date)", ["2020-01-01"]),
        (
            "a = 5 order by 1 limit 10 offset 20",
            "plain",
            None,
            "a = :p1 order by 1 limit 10 offset :p2",
            ["5", "20"],
        ),
        ("a > now() - interval '1 day 2 hours'", "plain", None, "a > now() - interval '1 day 2 hours'", []),
        ("a < 'now'", "plain", None, "a < 'now'", []),
        ("\"a in (1) 'b'\" and t2.c3", "plain", None, "\"a in (1) 'b'\" and t2.c3", []),
    ],
)
def test_values_leave_the_text(sql, style, arguments, where, values):
    [statement] = read(f"select *\n  from t where {sql}", style)
    assert statement.shape == f"select * from t where {where}"
    assert list(statement.bind(arguments).values()) == values


@pytest.mark.parametrize(
    ("sql", "found"),
    [
        ('BEGIN; SAVEPOINT "s1_x1"; select 1; COMMIT;', []),
        ("set local work_mem = 64; table t", [("setting", ""), ("read", "table t")]),
        ('UPDATE "t" SET "a" = f(a, 1), b = 2 WHERE id = 3', [("write", 'select "a", b from "t"')]),
        ("update t set a = 1 returning b", [("write", "select * from t")]),
        ("update t set a = 1, (b, c) = (2, 3)", [("write", "select * from t")]),
        ("insert into s.t (a) values ('secret')", [("write", "select * from s.t")]),
        ("delete from t using u", [("opaque", "a write that reads other tables")]),
        ("insert into t select * from u", [("opaque", "a statement that starts with INSERT")]),
        ("set transaction snapshot '1'", [("opaque", "a statement that starts with SET")]),
        ("fetch all from held", [("opaque", "a statement that starts with FETCH")]),
    ],
)
def test_statements_are_told_apart(sql, found):
    assert [statement[:2] for statement in read(sql, "plain")] == found


def test_a_list_of_any_length_is_one_shape():
    shapes = {
        read(f"select a from t where b in ({', '.join(['%s'] * n)})", "percent")[0].shape for n in (1, 20_000)
    }
    assert shapes == {"select a from t where b = ANY(:p1)"}


PIECES = (
    "select ",
    " in ",
    "(",
    ")",
    ",",
    "'",
    '"',
    "%s",
    "%(a)s",
    "%",
    "$1",
    "$$",
    "1",
    "٣",
    "/*",
    "*/",
    ";",
    "\0",
)


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from(["percent", "dollar", "plain"]))
def test_no_text_makes_it_raise(sql, style):
    assert all("\0" not in statement.shape for statement in read(f"select {sql}", style))
