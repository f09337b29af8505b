"""Random queries and writes over a small schema, in which values collide all the time.

Every table and every subquery has the same columns, so any shape fits inside any other.
"""

import re
from dataclasses import dataclass

TABLES = ("authors", "posts", "comments", "links")
COLUMNS = ("id", "x", "y", "s", "c", "f", "at", "body")
SCHEMA = """
create extension citext;
create table authors (id int primary key, x int, y bigint, s text, c citext, f bool, at timestamptz,
                      body text);
create table posts (like authors including all,
                    foreign key (x) references authors on update cascade on delete cascade);
create table comments (like authors including all,
                       foreign key (y) references posts on update cascade on delete set null);
create table links (like authors);
alter table links alter id drop not null;
"""
# For each parameter, what the site sends to Postgres and what the reader saw.
PARAMS = {
    "n": [("'1'", "1"), ("'02'", "02"), ("3", 3)],
    "m": [("1", 1), ("'2'", "2")],
    "w": [("'a'", "a"), ("'A'", "A"), ("'ab'", "ab")],
    "like": [("'a%'", "a%"), ("'_b'", "_b")],
    "low": [("'A'", "A"), ("'a'", "a")],
    "high": [("'ab'", "ab"), ("'b'", "b")],
    "ids": [("array[1, 2]", [1, 2]), ("array[3]", [3])],
    "page": [("'1'", "1"), ("'2'", "2"), ("'3'", "3")],
    "size": [("1", 1), ("3", 3)],
}
NUMBERS = ("id", "x", "y")


@dataclass
class Case:
    sql: str
    views: list[str]
    ordered: bool  # whether the order of its rows is decided

    @property
    def params(self):
        return sorted(set(re.findall(r"(?<!:):(\w+)", self.sql)))


class Queries:
    def __init__(self, random):
        self.random = random
        self.pick = random.choice
        self.names = 0
        self.views, self.ctes = [], []
        self.params = random.sample(["n", "n", "m", "w", "w", "like", "ids"], random.randint(0, 2))
        self.in_view = False

    def chance(self, percent):
        return self.random.randrange(100) >= 100 - percent

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def case(self):
        shape = self.pick([self.plain, self.plain, self.top, self.top, self.aggregate, self.compound])
        sql, ordered = shape()
        ctes = f"with recursive {', '.join(self.ctes)} " if self.ctes else ""
        return Case(ctes + sql, self.views, ordered)

    # Whole queries

    def plain(self):
        rows, aliases = self.rows(2)
        outputs = [self.output(aliases) for _ in range(self.random.randint(1, 3))]
        return f"select {'distinct ' * self.chance(10)}{', '.join(outputs)} {rows}", False

    def aggregate(self):
        rows, aliases = self.rows(2)
        total = f"count(*), max({self.pick(aliases)}.body)"
        if self.chance(50):
            return f"select {total} {rows}", False
        key = self.number(aliases)
        return f"select {key}, {total} {rows} group by 1{' having count(*) > 1' * self.chance(30)}", False

    def compound(self):
        arms = [self.rows(1) for _ in range(self.random.randint(2, 3))]
        sql = ""
        for rows, aliases in arms:
            joint = self.pick([" union ", " union all ", " except ", " intersect "]) if sql else ""
            sql += f"{joint}select {self.number(aliases)} as k {rows}"
        return sql + self.pick(["", " order by k desc limit 2", " order by 1 limit 1 offset 1"]), False

    def top(self):
        rows, aliases = self.rows(1)
        owner = aliases[0] if self.chance(70) else self.pick(aliases)
        keys = [f"{owner}.{self.pick(['x', 'y', 's', 'at', 'id'])}" for _ in range(self.random.randint(1, 2))]
        size = self.random.randint(1, 3)
        if self.chance(40):
            outputs = f"{self.output(aliases)}, {self.pick(aliases)}.body"
            return f"select {outputs} {rows} {self.order(keys)} fetch first {size} rows with ties", False
        # Rows that tie may come in any order, so they must look the same.
        if self.chance(70):
            keys.append(f"{owner}.body")
        extra = f", (select count(*) from {self.pick(TABLES)} z where z.x = {keys[0]})"
        extra *= keys[0].endswith(NUMBERS) and self.chance(30)
        bound = self.pick(
            [
                f"limit {size}",
                f"limit {size} offset 1",
                f"limit {size} offset (:page - 1) * {size}",
                "limit :size",
            ]
        )
        return f"select {', '.join(keys)}{extra} {rows} {self.order(keys)} {bound}", True

    # Their parts

    def order(self, keys):
        ways = ["", " desc", " nulls first", " desc nulls last"]
        return "order by " + ", ".join(key + self.pick(ways) for key in keys)

    def number(self, aliases):
        return f"{self.pick(aliases)}.{self.pick(NUMBERS)}"

    def output(self, aliases):
        alias = self.pick(aliases)
        if self.chance(12):
            rows, inner = self.rows(0, aliases)
            return f"(select {self.pick(['count(*)', f'max({inner[0]}.body)'])} {rows})"
        return self.pick(
            [f"{alias}.body"] * 4
            + [f"{alias}.id", f"{alias}.s", f"{alias}.*", f"{alias}::text", f"{alias}.at <= now()"]
        )

    def rows(self, depth, outer=()):
        """FROM and WHERE, and the aliases that they offer."""
        aliases = [self.name("t")]
        sql = f"{self.relation(depth)} {aliases[0]}"
        for _ in range(self.pick([0, 1, 1, 2] if depth else [0, 0, 1])):
            alias = self.name("t")
            kind = self.pick(["join", "join", "join", "left join", "left join", "right join", "full join"])
            on = f"{alias}.{self.pick(NUMBERS)} = {self.number(aliases)}"
            if depth and kind in ("join", "left join") and self.chance(12):
                sql += f" {kind} lateral ({self.subquery(depth - 1, aliases)}) {alias} on true"
            elif len(aliases) == 1 and self.chance(10):
                sql += f" {kind} {self.relation(depth)} {alias} using ({self.pick(['x', 'id', 'c', 's, y'])})"
            else:
                on += f" and {self.term([*aliases, alias], 0)}" if self.chance(35) else ""
                sql += f" {kind} {self.relation(depth)} {alias} on {on}"
            aliases.append(alias)
        terms = [self.term(aliases, depth) for _ in range(self.pick([0, 1, 1, 2]))]
        if self.chance(12):
            sql += f", {self.pick(TABLES)} {(alias := self.name('t'))}"
            terms.append(f"{self.number([alias])} = {self.number(aliases)}")
            aliases.append(alias)
        if outer:
            terms.append(f"{self.number(aliases)} {self.pick('====<')} {self.number(outer)}")
        elif self.chance(60):
            terms.append(self.key(aliases))
        return f"from {sql}" + (f" where {' and '.join(terms)}" if terms else ""), aliases

    def key(self, aliases):
        if self.in_view or not self.params:
            return self.test(aliases)
        alias, number, param = self.pick(aliases), self.number(aliases), self.pick(self.params)
        if param == "w":
            forms = [
                "{}.s = :w",
                "lower({}.s) = lower(:w)",
                "{}.c = :w",
                "{}.s = lower(:w)",
                "{}.s::text = :w",
            ]
            return self.pick(forms).format(alias)
        if param == "like":
            return f"{alias}.s like :like" if self.chance(60) else f"{alias}.s between :low and :high"
        if param == "ids":
            return self.pick(["{} = any(:ids)"] * 4 + ["{} <> all(:ids)"]).format(number)
        other = "m" if "m" in self.params else param
        forms = ["{0} = :{1}"] * 4 + [":{1} = {0}", "{0} = :{1}::int", "{0} in (:{1}, :{2})", "{0} > :{1}"]
        return self.pick(forms).format(number, param, other)

    def test(self, aliases):
        alias = self.pick(aliases)
        forms = [
            *("{0}.f", "not {0}.f", "{0}.f is not true", "{1} is null", "{1} is null", "{1} is not null"),
            *("{1} = 1", "{1} <> 2", "{1} > 1", "{1} in (1, 3)", "{1} not in (1, 2)", "{1} between 2 and 3"),
            *("{0}.s = 'a'", "{0}.s not in ('a', 'b')", "{0}.c = 'A'", "{0}.s not like 'a%'", "{1} = {2}"),
            *("coalesce({1}, 1) = 1", "{1} is distinct from 2", "{1} + 1 < {2} * 2", "{1} % 2 = 1"),
            *("({1}, {0}.f) = (1, true)", "{1} = 1 is not true", "{0}.s || 'b' = 'ab'"),
        ]
        if not self.in_view:  # the test turns the clock back by editing the query's text
            forms += ["{0}.at <= now()", "{0}.at <= now()", "now() < {0}.at", "not {0}.at < now()"]
            forms += ["({0}.at is null or {0}.at > now())", "{0}.at > now() - interval '1 hour'"]
            forms += ["{0}.at <= now()::timestamptz - interval '1 hour'"]
        return self.pick(forms).format(alias, self.number([alias]), self.number(aliases))

    def term(self, aliases, depth):
        if depth and self.chance(30):
            negation = "not " * self.chance(35)
            if self.chance(50):
                return f"{negation}exists (select * {self.rows(depth - 1, aliases)[0]})"
            rows, inner = self.rows(depth - 1, aliases if self.chance(20) else ())
            if self.chance(20):
                return f"{self.number(aliases)} = (select {self.number(inner)} {rows} order by 1 limit 1)"
            return f"{self.number(aliases)} {negation}in (select {self.number(inner)} {rows})"
        if self.chance(12):
            return f"({self.term(aliases, depth)} or {self.term(aliases, 0)})"
        return self.key(aliases) if self.chance(25) else self.test(aliases)

    def relation(self, depth):
        if not depth or not self.chance(22):
            return self.pick(TABLES)
        how = self.pick(["subquery", "view", "cte", "recursive"])
        if how == "view":
            outside, self.in_view = self.in_view, True
            body, name = self.subquery(depth - 1), self.name("v")
            self.views.append(f"create view {name} as {body}")
            self.in_view = outside
            return name
        if how == "subquery" or self.in_view:
            return f"({self.subquery(depth - 1)})"
        name, table = self.name("w"), self.pick(TABLES)
        if how == "cte":
            body = self.subquery(depth - 1)
        else:
            step = f"select b.* from {table} b join {name} on b.x = {name}.id"
            body = f"select a.* from {table} a where {self.key(['a'])} union {step}"
        self.ctes.append(f"{name} as ({body})")
        return name

    def subquery(self, depth, outer=()):
        rows, aliases = self.rows(depth, outer)
        first = aliases[0]
        columns = {
            column: f"{first if self.chance(70) else self.pick(aliases)}.{column}" for column in COLUMNS
        }
        if self.chance(15):
            other = f" union all select * from {self.pick(TABLES)}" * self.chance(30)
            return f"select {first}.* {rows}{other}"
        shape = self.pick(["plain", "plain", "distinct", "group", "limit", "over", "union"])
        tail, distinct = "", ""
        if shape != "plain":  # of 'a' and 'A', either may be the one that is kept
            columns["c"] = f"{columns['s']}::citext"
        if shape == "group":
            keys = columns["x"], columns["s"]
            tail = self.pick(["group by {}, {}", "group by 2, 4", "group by rollup ({}, {})"]).format(*keys)
            totals = {"id": "count(*)::int", "f": f"bool_or({columns['f']})", "c": "null::citext"}
            columns |= {name: f"max({columns[name]})" for name in ("y", "at", "body")} | totals
        elif shape == "limit":
            tail = f"{self.order([self.number([first])])} fetch first {self.pick('12')} rows with ties"
        elif shape == "over":
            columns["y"] = f"rank() over (order by {columns['y']})"
        elif shape == "union":
            joint = self.pick(["union", "union all", "except"])
            tail = f"{joint} select id, x, y, s, s::citext, f, at, body from {self.pick(TABLES)}"
        elif shape == "distinct":
            distinct = "distinct "
        outputs = ", ".join(f"{value} as {name}" for name, value in columns.items())
        return f"select {distinct}{outputs} {rows} {tail}"


def value(random, column):
    if column != "id" and random.random() < 0.15:
        return "null"
    if column in NUMBERS:
        return str(random.randint(1, 6 if column == "id" else 3))
    if column == "at":  # never on the hour, where the test's clock stops
        return f"now() + interval '{random.randint(-4, 1) * 60 + 30} minutes'"
    if column == "body":
        return f"'{random.randrange(1000)}'"
    return random.choice(["true", "false"] if column == "f" else ["'a'", "'A'", "'ab'", "'b'"])


def seed(random):
    inserts = []
    for table in TABLES:
        ids = [1, 2, 3, *random.sample([4, 5, 6], random.randint(0, 3))]
        rows = [f"({id}, {', '.join(value(random, column) for column in COLUMNS[1:])})" for id in ids]
        inserts.append(f"insert into {table} values {', '.join(rows)}")
    return "; ".join(inserts)


def write(random, tables):
    """One statement. It may break a constraint."""
    table = random.choice(tables)
    column = random.choice(["id", "id", "id", "x", "y"])
    where = f"where {column} = {value(random, column)}"
    kind = random.random()
    if kind < 0.2:
        row = ", ".join(value(random, column) for column in COLUMNS)
        return f"insert into {table} values ({row}) on conflict do nothing"
    if kind < 0.4:
        return f"delete from {table} {where}"
    if kind < 0.5:  # both ends of a join at once
        return "; ".join(f"delete from {other} {where}" for other in tables)
    changed = random.sample([*COLUMNS, "body"], random.randint(1, 2))
    return (
        f"update {table} set {', '.join(f'{c} = {value(random, c)}' for c in dict.fromkeys(changed))} {where}"
    )
