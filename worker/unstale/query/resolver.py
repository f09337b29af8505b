"""From sqlglot's queries to ours: resolves names, and opens views, CTEs and row security policies."""

import re
from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from unstale.postgres import Relation
from unstale.query.errors import UnknownName, Unreadable, suggest
from unstale.query.expressions import Expressions
from unstale.query.ignore import Ignore
from unstale.query.joins import join
from unstale.query.references import References
from unstale.query.scope import Columns, Cte, FromItem, Names, Scope, name_of, pick
from unstale.query.syntax import expect, output_name, parse, unwrap
from unstale.query.tokens import Token, tokenize
from unstale.query.tree import (
    Const,
    Expr,
    Join,
    Node,
    Op,
    OtherRows,
    Out,
    Param,
    Ref,
    Select,
    SetOp,
    Sort,
    Source,
    Subquery,
    members,
    owner,
    read_later_columns,
    terms,
)

MAX_MENTIONS = 100  # CTEs and views that each name the last one twice would multiply without end

_TAIL = ("with_", "order", "limit", "offset", "locks")


class Resolver:
    def __init__(self, references: References, ignore: Ignore) -> None:
        self.references = references
        self.ignore = ignore
        self.expressions = Expressions(references.catalog, self._query)
        self.read = self.expressions.read
        self.mentions = 0
        self.in_policies: list[Relation] = []  # the tables whose policies are being read

    def statement(self, tokens: Sequence[Token]) -> Subquery:
        self.references.check_calls(tokens)
        tree, unparsed = parse(tokens)
        return self._query(tree, Scope(unparsed=unparsed))

    def _query(self, node: exp.Expr, scope: Scope, cte: Cte | None = None) -> Subquery:
        scope = _with_ctes(node, scope)
        if isinstance(node, exp.Select):
            return self._select(node, scope)
        if isinstance(node, exp.Values):
            names = [f"column{n + 1}" for n in range(len(node.expressions[0].expressions))]
            values = tuple(self.read(row, scope) for row in node.expressions)
            return Select(names, [Op("") for _ in names], OtherRows(values))
        if isinstance(node, exp.Subquery):
            expect(node, "this", "alias", "joins", *_TAIL)
            arms = [self._query(node.this, scope, cte)]
            if not any(node.args.get(key) for key in ("order", "limit", "offset")):
                return arms[0]
            if isinstance(arms[0], Select):  # Postgres merges the clauses outside into those inside
                raise Unreadable("ORDER BY or LIMIT after parentheses")
        elif isinstance(node, exp.SetOperation):
            expect(node, "this", "expression", "distinct", *_TAIL)
            arms = [self._query(node.this, scope, cte)]
            if cte:
                cte.anchor = arms[0]
            arms.append(self._query(node.expression, scope))
        else:
            raise Unreadable(f"a {node.key} in place of a query")
        bounds = [self.read(node.args[key], scope) for key in ("limit", "offset") if node.args.get(key)]
        is_open = any(arm.open or len(arm.names) != len(arms[0].names) for arm in arms)
        is_barrier = bool(bounds) or is_open
        compares = not isinstance(node, exp.Union) or node.args.get("distinct") or node.args.get("order")
        return SetOp(arms[0].names, arms, bounds, is_barrier, is_open, appends=not (compares or is_barrier))

    def _select(self, node: exp.Select, outer: Scope) -> Select:
        expect(
            node, "expressions", "from_", "joins", "where", "group", "having", "distinct", "windows", *_TAIL
        )
        args = node.args
        source, names = self._from(node, outer)
        scope = outer.within(names)
        select = Select([], [], source)
        for item in node.expressions:
            for name, output in self._outputs(item, scope, select):
                select.names.append(name)
                select.outputs.append(output)
        if args.get("where"):
            select.where = terms(self.read(args["where"].this, scope))
        for item in args["order"].expressions if args.get("order") else ():
            expect(item, "this", "desc", "nulls_first")
            nulls = "first" if item.args.get("nulls_first") else "last"
            direction = f"{'desc' if item.args.get('desc') else 'asc'} nulls {nulls}"
            select.order.append(Sort(self._output_or_input(item.this, scope, select), direction))
        if offset := args.get("offset"):
            select.offset = self.read(offset.expression, scope)
        if limit := args.get("limit"):
            count = limit.args.get("expression") or limit.args.get("count") or exp.Literal.number(1)
            select.limit = (
                Const("keyword", "null") if count.name.lower() == "all" else self.read(count, scope)
            )
        self._grouping(node, scope, select)
        return select

    def _outputs(self, item: exp.Expr, scope: Scope, select: Select) -> Columns:
        if isinstance(item, exp.Star):
            items, columns = scope.names.items, scope.names.columns
        elif isinstance(item, exp.Column) and isinstance(item.this, exp.Star):
            items = [scope.item(name_of(item.args["table"]))]
            columns = items[0].columns
        else:
            select.open |= isinstance(item, exp.Dot) and item.is_star
            return [(output_name(item), self.read(item.unalias(), scope))]
        select.open |= any(found.open for found in items)
        select.starred += [found.source for found in items if found.source]
        return columns

    def _grouping(self, node: exp.Select, scope: Scope, select: Select) -> None:
        """Note all that makes the result more than one row for each row read."""
        group, having, distinct = (node.args.get(key) for key in ("group", "having", "distinct"))
        on = distinct and distinct.args.get("on")
        for item in group.iter_expressions() if group else ():
            select.cross_row |= bool(item.find(exp.Rollup, exp.Cube, exp.GroupingSets))
            # Here an input column wins over an output of the same name. Both count as read.
            select.others.append(self._output_or_input(item, scope, select))
            if isinstance(name := unwrap(item), exp.Column):
                select.others += filter(None, [pick(scope.names.columns, output_name(name))])
        select.others += [
            self._output_or_input(item, scope, select) for item in (on.expressions if on else ())
        ]
        select.others += [self.read(item, scope) for item in (having, *node.args.get("windows", ())) if item]
        shown = [*node.expressions, *filter(None, [node.args.get("order")])]
        inner = [part for item in shown for part in item.walk(prune=lambda n: isinstance(n, exp.Query))]
        called = self.references.catalog.functions(
            output_name(n) for n in inner if isinstance(n, exp.Anonymous)
        )
        multiplies = any(f.returns_set for f in called) or any(isinstance(n, exp.Unnest) for n in inner)
        if multiplies or select.open or (distinct and not on):
            select.others += select.outputs
            read_later_columns(select)
        select.grouped = bool(group or having or distinct)
        select.cross_row |= bool(on) or any(isinstance(part, exp.Window) for part in inner)
        # Postgres allows no plain column beside an aggregate, so a plain column proves there is no aggregate.
        values = [*select.outputs, *(sort.key for sort in select.order)]
        own = list(members(select.node))
        bare = any(owner(v) in own for v in values) or all(isinstance(v, Const | Param) for v in values)
        select.one_to_one = bare and not (select.grouped or select.cross_row or select.open or multiplies)

    def _output_or_input(self, node: exp.Expr, scope: Scope, select: Select) -> Expr:
        node = unwrap(node)
        if isinstance(node, exp.Literal) and not node.is_string and re.fullmatch("[0-9]{1,8}", node.name):
            if select.open or not 0 < int(node.name) <= len(select.outputs):
                raise Unreadable("a position among columns that are not known")
            return select.outputs[int(node.name) - 1]
        if isinstance(node, exp.Column) and not node.table and output_name(node) in select.names:
            return select.outputs[select.names.index(output_name(node))]
        return self.read(node, scope)

    def _from(self, select: exp.Select, scope: Scope) -> tuple[Node, Names]:
        if not select.args.get("from_"):
            return OtherRows(), Names()
        # A comma binds less tightly than JOIN, but sqlglot lists them alike.
        chains: list[tuple[exp.Expr, list[exp.Expr]]] = [(select.args["from_"].this, [])]
        for step in select.args.get("joins") or ():
            if any(value for key, value in step.args.items() if key != "this"):
                chains[-1][1].append(step)
            else:
                chains.append((step.this, []))
        node, names = self._chain(*chains[0], scope, Names())
        for first, steps in chains[1:]:
            right, more = self._chain(first, steps, scope, names)
            node, names = Join(node, right, "inner"), names + more
        return node, names

    def _chain(
        self, first: exp.Expr, steps: Sequence[exp.Expr], scope: Scope, before: Names
    ) -> tuple[Node, Names]:
        left = self._item(first, scope, before)
        for step in (*(first.args.get("joins") or ()), *steps):
            right = self._chain(step.this, (), scope, before + left[1])
            left = join(step, left, right, scope, self.expressions)
        return left

    def _item(self, node: exp.Expr, scope: Scope, before: Names) -> tuple[Node, Names]:
        self.mentions += 1
        if self.mentions > MAX_MENTIONS:
            raise Unreadable(f"more than {MAX_MENTIONS} tables and subqueries")
        alias, inner = node.args.get("alias"), node.this
        if isinstance(node, exp.Subquery) and _is_join(inner):
            expect(node, "this", "joins")
            return self._chain(inner, (), scope, before)
        if isinstance(node, exp.Subquery | exp.Values):
            return _named(*_derived("", self._query(node, scope)), alias)
        if isinstance(node, exp.Lateral) and isinstance(inner, exp.Subquery):
            query = self._query(inner, scope.within(before))
            return _named(*_derived("", query), alias or inner.args.get("alias"))
        if isinstance(node, exp.Table) and isinstance(inner, exp.Identifier):
            expect(node, "this", "db", "catalog", "alias", "only", "joins")
            return _named(*self._table(node, scope), alias)
        if isinstance(node, exp.Table | exp.Lateral | exp.Unnest):
            calls = [c for c in node.iter_expressions() if c.arg_key in ("this", "expressions")]
            expect(node, "this", "expressions", "db", "alias", "joins", "ordinality", "offset")
            rows = OtherRows(tuple(self.read(call, scope.within(before)) for call in calls))
            name = "unnest" if isinstance(node, exp.Unnest) else output_name(inner)
            return _named(rows, FromItem(name, [], open=True), alias)
        raise Unreadable(f"a {node.key} in FROM")

    def _table(self, node: exp.Table, scope: Scope) -> tuple[Node, FromItem]:
        name, schema = name_of(node.this), name_of(node.args["db"]) if node.args.get("db") else None
        if not schema and name in scope.ctes:
            return self._cte(name, scope.ctes[name])
        catalog = self.references.catalog
        if not (relation := catalog.relation(name, schema)):
            elsewhere = [found.name for found in catalog.relations(name)]
            hint = suggest(name, [known for _, known in catalog.user_relations])
            hint = f'. Did you mean "{elsewhere[0]}"?' if elsewhere else hint
            raise UnknownName(name, f'table "{f"{schema}.{name}" if schema else name}" does not exist{hint}')
        untracked = OtherRows(), FromItem(name, [(column.name, Op("")) for column in relation.columns])
        if relation.name in self.ignore.tables:
            self.references.ignored.add(relation.name)
            return untracked
        if not self.references.add(relation):
            return untracked
        try:
            if relation.definition:
                query = self.statement(tokenize(relation.definition))
                columns = [(column.name, Out(query, n)) for n, column in enumerate(relation.columns)]
                query.open |= len(query.names) != len(columns)
                return query, FromItem(name, columns)
            source = Source(relation, bool(node.args.get("only")), self.ignore.columns_of(relation.name))
            source.reads.update(column.name for column in relation.columns if column.name in scope.unparsed)
            found = FromItem(
                name, [(column.name, Ref(source, column)) for column in relation.columns], source
            )
            source.policies = self._policies(relation, found)
        except Unreadable as error:
            self.references.track_whole(relation, f"{name} is defined with {error}")
            return untracked
        return source, found

    def _policies(self, relation: Relation, found: FromItem) -> list[Expr]:
        if relation in self.in_policies:
            raise Unreadable("a policy that reads its own table")
        self.in_policies.append(relation)
        try:
            conditions = []
            for tokens in map(tokenize, relation.policies):
                self.references.check_calls(tokens)
                tree, unparsed = parse(tokens)
                conditions.append(self.read(tree, Scope(Names([found], found.columns), unparsed=unparsed)))
            return conditions
        finally:
            self.in_policies.pop()

    def _cte(self, name: str, cte: Cte) -> tuple[Node, FromItem]:
        expect(cte.node, "this", "alias", "materialized")
        node: Node
        if cte.reading:
            if not cte.anchor:
                raise Unreadable("a recursive CTE with no first term")
            cte.recursive = True
            node, found = (
                OtherRows(),
                FromItem(name, [(n, Op("")) for n in cte.anchor.names], open=cte.anchor.open),
            )
        else:
            cte.reading, cte.anchor = True, None
            query = self._query(cte.node.this, cte.scope, cte)
            cte.reading = False
            if cte.recursive:  # a row that the outer query rejects may lead to one that it wants
                query = SetOp(query.names, [query], is_barrier=True, open=True)
            node, found = _derived(name, query)
            found = replace(found, open=cte.anchor.open) if cte.anchor and cte.recursive else found
        return node, _named(node, found, cte.node.args["alias"])[1].items[0]


def _with_ctes(node: exp.Expr, scope: Scope) -> Scope:
    if not (clause := node.args.get("with_")):
        return scope
    expect(clause, "expressions", "recursive")
    ctes = dict(scope.ctes)
    for cte in clause.expressions:
        # With RECURSIVE each sees them all. Without, it sees only those before it.
        visible = ctes if clause.args.get("recursive") else dict(ctes)
        ctes[name_of(cte.args["alias"].this)] = Cte(cte, replace(scope, ctes=visible))
    return replace(scope, ctes=ctes)


def _is_join(node: exp.Expr) -> bool:
    """Whether parentheses in FROM hold tables, and not a query."""
    if isinstance(node, exp.Subquery) and not node.args.get("alias") and not node.args.get("joins"):
        return _is_join(node.this)
    return not isinstance(node, exp.Select | exp.SetOperation | exp.Values) or bool(node.args.get("alias"))


def _derived(name: str, query: Subquery) -> tuple[Node, FromItem]:
    return query, FromItem(
        name, [(n, Out(query, index)) for index, n in enumerate(query.names)], query, query.open
    )


def _named(node: Node, found: FromItem, alias: exp.Expr | None) -> tuple[Node, Names]:
    if alias:
        renamed = [
            name_of(c.this if isinstance(c, exp.ColumnDef) else c) for c in alias.args.get("columns") or ()
        ]
        if found.open:  # positions mean nothing
            unknown = Op("", tuple(column for _, column in found.columns))
            columns = [*((name, unknown) for name in renamed), *([] if renamed else found.columns)]
        else:
            columns = [(renamed[n] if n < len(renamed) else c[0], c[1]) for n, c in enumerate(found.columns)]
        found = replace(found, alias=name_of(alias.this) if alias.this else found.alias, columns=columns)
    return node, Names([found], found.columns)
