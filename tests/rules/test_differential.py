"""The rules against Postgres itself: a page whose result has changed is always dropped.

Set RULES_CASES for a longer run, and RULES_SEED for other cases than the usual ones.
"""

import os
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from itertools import count, product
from random import Random

import psycopg
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from tests.rules import generate
from unstale import capture
from unstale.compiler import Watch, builder, compile_query, relevance, watches
from unstale.compiler.fields import Form
from unstale.query import QueryError
from unstale.rules import Change, RuleSet, ruleset
from unstale.tags import ID_LENGTH, page_tags

CASES = int(os.environ.get("RULES_CASES", "200"))
BATCHES = 4  # for each query


class Missed(AssertionError):
    pass


class Lab:
    def __init__(self, conn):
        self.conn = conn
        self.tally = Counter()
        conn.execute(generate.SCHEMA)
        conn.execute("set jit = off")
        everything = frozenset(generate.COLUMNS)
        tables = [f"public.{table}" for table in generate.TABLES]
        fields = frozenset(form.field(column) for form in Form for column in everything)
        capture.install(conn, "unstale", {table: Watch(table, everything, fields) for table in tables})
        self.installed = capture.inspect(conn, "unstale", tables)

    def check(self, case, random):
        self.tally["cases"] += 1
        if self.tally["cases"] % 25 == 0:
            self.conn.execute("vacuum")
        with self.conn.transaction(force_rollback=True):
            self.conn.execute("; ".join([*case.views, generate.seed(random)]))
            self.drain({})
            captured = None
            if random.random() < 0.3:  # as under recording, where triggers log only some columns, or digests
                forms = [Form.VALUE, Form.VALUE, Form.DIGEST, Form.DIGEST, Form.NULLNESS]
                captured = {
                    f"public.{table}": {
                        random.choice(forms).field(c) for c in random.sample(generate.COLUMNS, 7)
                    }
                    for table in generate.TABLES
                }
            try:
                query = compile_query(self.conn, case.sql, captured=captured)
            except QueryError as error:  # such as max(at) <= now()
                assert "depends on the time" in str(error), case
                self.tally["refused"] += 1
                return
            unread = [why for rule in query.rules for why in rule.notes.widened if rule.columns is None]
            assert not [why for why in unread if re.match(r"the query has|\w+ is defined", why)], case
            for _ in range(BATCHES):
                self.batch(case, query, random)

    def batch(self, case, query, random):
        pages = [
            dict(zip(case.params, v, strict=True)) for v in product(*map(generate.PARAMS.get, case.params))
        ]
        tables = [table for table in generate.TABLES if table in f"{case.sql} {case.views}"]
        hours = start = random.choice([0, 0, 1, 2]) if "now()" in case.sql else 0
        history, states = [f"{hours} hours ago"], [self.results(case, pages, hours)]
        for _ in range(random.choice([0, 1] if hours else [1, 1, 1, 2, 3])):
            hours = random.randint(0, hours)
            with suppress(psycopg.IntegrityError), self.conn.transaction():
                self.conn.execute(statement := generate.write(random, tables))
                history.append(f"{statement}, {hours} hours ago")
            states.append(self.results(case, pages, hours))
        final = self.results(case, pages, 0) if hours else states[-1]

        rules = RuleSet(query.rules)
        [(now,)] = self.conn.execute("select now()")
        hits = rules.tick(self.conn, now - timedelta(hours=start))
        for changes in self.drain(watches([query])):
            hits += rules.apply(self.conn, changes)
        assert not [hit for hit in hits if hit.widened], case
        tags = {tag for hit in hits for tag in hit.tags}
        for n, page in enumerate(pages):
            own = page_tags(query.recipes, {name: seen for name, (_, seen) in page.items()})
            dropped = any(tag in tags or tag[:ID_LENGTH] in tags for tag in own)
            changed = any(state[n] != final[n] for state in states)
            self.tally.update({"pages": 1, "changed": changed, "dropped": dropped})
            if changed and not dropped:
                raise Missed(f"{case}\n{page}\n{history}\n{[state[n] for state in states]}\n{final[n]}")

    def results(self, case, pages, hours):
        sql = case.sql.replace("now()", f"(now() - interval '{hours} hours')")
        bound = [re.sub(r"(?<!:):(\w+)", lambda found, page=page: page[found[1]][0], sql) for page in pages]
        order = "" if case.ordered else "order by 1"
        arrays = ", ".join(f"array(select r::text from ({one}) r {order})::text" for one in bound)
        return self.conn.execute(f"select {arrays}").fetchone()

    def drain(self, wanted):
        """The log as it would be, had the triggers been installed for these watches alone."""

        def narrow(change, watch):
            old, new = (row and {column: row[column] for column in watch.captured} for row in change[:2])
            return Change(old, new, change.changed)

        return [
            {
                table: [
                    narrow(change, watch)
                    for change in batch.changes.get(table, ())
                    if change.changed is None or watch.watched is None or change.changed & watch.watched
                ]
                for table, watch in wanted.items()
            }
            for batch in capture.drain(self.conn, "unstale", self.installed)
        ]


@pytest.fixture
def lab(database_url):
    with capture.connect(database_url) as conn:
        yield Lab(conn)


@pytest.mark.timeout(max(180, CASES))
def test_a_page_whose_result_differs_from_any_state_in_the_batch_is_dropped(lab):
    @seed(os.environ.get("RULES_SEED", "0"))
    @settings(max_examples=CASES)
    @given(st.randoms(use_true_random=False), st.randoms(use_true_random=True))
    def check(shapes, data):
        lab.check(generate.Queries(shapes).case(), data)

    check()
    print(dict(lab.tally))
    # Neither a test in which nothing changes, nor rules that drop everything, would prove much.
    assert lab.tally["refused"] < lab.tally["cases"] / 20
    assert lab.tally["changed"] > lab.tally["pages"] / 20
    assert lab.tally["dropped"] < lab.tally["pages"] * 0.6


SIDE_TABLES = [
    "select a.body from authors a join posts p on p.id = a.id where a.x = :n and p.f",
    "select a.body, p.body from authors a join comments p on p.id = a.id where a.f and a.y = :n and p.x = :m",
    "select a.body from authors a where a.y = :n"
    " and exists (select from posts p where p.id = a.id and p.x = :m)",
    "select a.body, p.body, l.body from authors a join posts p on p.id = a.id join comments c on c.id = p.id"
    " left join links l on l.x = a.x where a.y = :n and p.x > 1 and c.y = :m and a.at <= now()",
    "select l.body, a.body from links l join authors a on a.x = l.x join posts p on p.id = a.id and p.y = a.y"
    " where l.y = :n and p.x > 1",
]


def check_side_tables(lab, rounds):
    for number in range(rounds):
        lab.check(generate.Case(SIDE_TABLES[number % len(SIDE_TABLES)], [], False), Random(number))


def test_a_row_and_its_side_table_may_change_together(lab, monkeypatch):
    for sql in SIDE_TABLES:
        assert any(rule.skips_inserts for rule in compile_query(lab.conn, sql).rules), sql
    check_side_tables(lab, CASES // 4)
    # The comparison does notice if the rule for moves and deletes is left out.
    monkeypatch.setattr(ruleset, "_relevant", lambda rule, edits: {} if rule.skips_inserts else edits)
    with pytest.raises(Missed):
        check_side_tables(lab, 1000)


def push_where_onto_the_nullable_side(monkeypatch):
    sides = relevance.sides
    monkeypatch.setattr(
        relevance,
        "sides",
        lambda kind, above, on: (above, [*above, *on]) if kind == "left" else sides(kind, above, on),
    )
    return lambda sql: "left join" in sql and "is null" in sql


def look_up_both_ways(monkeypatch):
    choose_parents = builder.choose_parents

    def both_ways(sources, limited):
        steps = choose_parents(sources, limited)
        for child in [step for step in steps if step.parent and not step.parent.parent]:
            root = child.parent
            child.parent = replace(root, parent=None)
            if via := [link for link in root.links if link.theirs.source is child.source]:
                root.parent, root.via = replace(child, parent=None), via
        return steps

    monkeypatch.setattr(builder, "choose_parents", both_ways)
    return lambda sql: " join " in sql


def count_ties_as_sorting_earlier(monkeypatch):
    top_n_sql = builder.top_n_sql
    monkeypatch.setattr(
        builder, "top_n_sql", lambda *args: top_n_sql(*args).replace("changed desc", "changed")
    )
    return lambda sql: "order by" in sql


# Each search starts a little before a seed that catches it. After a change to the queries, it takes longer.
@pytest.mark.parametrize(
    ("breakage", "first_seed"),
    [(push_where_onto_the_nullable_side, 0), (look_up_both_ways, 1380), (count_ties_as_sorting_earlier, 0)],
)
def test_the_comparison_catches_broken_logic(lab, monkeypatch, breakage, first_seed):
    exposes = breakage(monkeypatch)
    with pytest.raises(Missed):
        for number in count(first_seed):
            case = generate.Queries(random := Random(number)).case()
            if len(case.sql) < 200 and exposes(case.sql):
                lab.check(case, random)
            if lab.tally["cases"] == 1000:
                break
    print(f"caught by seed {number}, after {lab.tally['cases']} cases")
