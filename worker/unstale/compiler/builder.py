"""Makes the rule for each source, using only the columns that its trigger logs."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace

from unstale.compiler import predicates
from unstale.compiler.clock import due_sql
from unstale.compiler.emit import Emitter, Unwritable
from unstale.compiler.join_paths import JoinStep, choose_parents
from unstale.compiler.notes import explain
from unstale.compiler.predicates import KeyColumn
from unstale.compiler.relevance import Relevance
from unstale.compiler.rule import LoggedColumn, Rule
from unstale.compiler.top_n import TopN, find_top_n, top_n_sql
from unstale.postgres import Column
from unstale.query.tokens import tokenize
from unstale.query.tree import Expr, Source, refs
from unstale.tags import Recipe

MAX_HOPS = 8


def build_rules(
    relevance: Relevance, captured: Mapping[str, Set[str]] | None
) -> Iterator[tuple[Rule, Recipe]]:
    tops, unused_limits = find_top_n(relevance)
    for start in choose_parents(relevance.sources, tops):
        relation = start.source.relation
        logged: Set[str] = {column.name for column in relation.columns}
        if captured is not None and relation.kind == "table":  # only the clock reads a materialized view
            logged = captured.get(relation.name, set())
        yield _RuleBuilder(start, logged, tops, unused_limits.get(start.source)).finish(
            bool(relevance.params)
        )


def columns_read(source: Source) -> frozenset[str] | None:
    if source.reads_all:
        return None
    # Triggers never see a virtual column's value, only those that it is computed from.
    columns = source.relation.columns
    virtual = [column for column in columns if column.virtual and column.name in source.reads]
    named = {token.name for column in virtual for token in tokenize(column.virtual or "")}
    bases = named & {column.name for column in columns}
    return frozenset((source.reads | bases) - {column.name for column in virtual})


class _RuleBuilder:
    def __init__(
        self, start: JoinStep, logged: Set[str], tops: Mapping[Source, TopN], unused_limit: str | None
    ) -> None:
        self.source = start.source
        self.logged = logged
        self.widened: list[str] = []
        # Leave out what the trigger does not log. Other tables' rules query this one, so they are unaffected.
        first = replace(
            start,
            keys=[key for key in start.keys if self._is_logged(key.value)],
            filters=[term for term in start.filters if self._is_logged(term)],
            via=[link for link in start.via if self._is_logged(link.mine)],
        )
        self.path = [first, *(list(start.path())[1 : MAX_HOPS + 1] if first.via else ())]
        by_given: dict[Expr, KeyColumn] = {}
        for step in self.path:
            by_given |= {key.given: key for key in step.keys if key.given not in by_given}
        # Each prefix multiplies a row's tags, so one is enough.
        prefixes = [key for key in by_given.values() if key.part.kind == "prefix"]
        self.keys = [key for key in by_given.values() if key not in prefixes[1:]]
        self.tests = {term: test for term in first.filters if (test := predicates.as_test(term))}
        self.top: TopN | None = None
        self.lookup: str | None = None
        self.inputs: list[Expr] = []
        if not start.is_unique and unused_limit:
            self.widened.append(f"LIMIT is not used: the query has {unused_limit}")
        for at, step in enumerate(self.path):
            if not self.top and step.source in tops and not step.is_unique:
                self._try_top_n(tops[step.source], at)
        if not self.top and (len(self.path) > 1 or any(t not in self.tests for t in first.filters)):
            self._plain_lookup()

    def finish(self, has_params: bool) -> tuple[Rule, Recipe]:
        source, top = self.source, self.top
        if self.lookup:
            inputs = sorted({_logged(r.column) for e in self.inputs for r in refs(e) if r.source is source})
        else:
            inputs = [_logged(key.ref.column) for key in self.keys]
        read = columns_read(source)
        rule = Rule(
            table=source.relation.name,
            columns=None if read is None else read - source.ignored,
            ignored=source.ignored if read is None else frozenset(),
            tests=tuple(sorted(set(self.tests.values()), key=repr)),
            inputs=tuple(inputs),
            lookup=self.lookup,
            kinds=tuple(key.part.kind for key in self.keys),
            steps=top.steps if top else (),
            materialized=source.relation.kind == "materialized view",
            notes=explain(self.path, self.keys, top, self.widened, has_params),
        )
        if source.clocks:
            rule = replace(rule, due=due_sql(source, rule.captured))
        parts = tuple(key.part for key in self.keys)
        return rule, Recipe(rule.id, parts, top.depth if top else (), rule.steps)

    def _is_logged(self, expr: Expr) -> bool:
        missing = sorted(predicates.columns(expr) - set(self.logged))
        self.widened += [f"the trigger does not log {column}" for column in missing]
        return not missing

    def _lookup_parts(self, outputs: Sequence[Expr]) -> tuple[list[str], str]:
        """The outputs as SQL, and the clauses that lead from the changed rows up the path."""
        # Not now(): a page may have been rendered between the start of our transaction and its snapshot.
        emitter = Emitter([step.source for step in self.path], now="statement_timestamp()")
        conditions = [term for step in self.path for term in step.filters if term not in self.tests]
        conditions += [link.term for step in self.path[:-1] for link in step.via]
        self.inputs = [*outputs, *conditions]
        tables = "".join(f", {step.source.relation.name} t{n}" for n, step in enumerate(self.path) if n)
        where = " and ".join(sorted(set(map(emitter.expr, conditions)))) or "true"
        return list(map(emitter.expr, outputs)), f"from changed t0{tables} where {where}"

    def _plain_lookup(self) -> None:
        values, rows = self._lookup_parts([key.value for key in self.keys])
        if values:
            self.lookup = f"select distinct array[{', '.join(f'{value}::text' for value in values)}] {rows}"
        else:
            self.lookup = f"select array[]::text[] where exists (select {rows})"

    def _try_top_n(self, top: TopN, at: int) -> None:
        if at == 0 and not all([self._is_logged(key) for key in top.sort_keys]):  # noqa: C419
            return
        above = {key.given for step in self.path[at:] for key in step.keys if key.picks_one_list}
        values, rows = self._lookup_parts([*(key.value for key in self.keys), *top.sort_keys])
        names = [f"k{n}" for n in range(len(self.keys))] + [f"s{n}" for n in range(len(top.sort_keys))]
        found = f"select distinct {', '.join(map('{} as {}'.format, values, names))} {rows}"
        try:
            self.lookup = top_n_sql(top, found, self.keys, [key for key in self.keys if key.given in above])
            self.top = top
        except Unwritable as error:
            if at == 0:
                self.widened.append(f"LIMIT is not used: the query has {error}")


def _logged(column: Column) -> LoggedColumn:
    return LoggedColumn(
        column.name, f"::{column.type}" + (f" collate {column.collation}" if column.collation else "")
    )
