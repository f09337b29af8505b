"""Makes the rule for each source, from what is known of it and what capture can log."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace

from unstale.compiler import predicates
from unstale.compiler.clock import due_sql
from unstale.compiler.emit import Emitter, Unwritable
from unstale.compiler.join_paths import Branch, grow
from unstale.compiler.notes import explain
from unstale.compiler.predicates import KeyColumn
from unstale.compiler.relevance import Relevance
from unstale.compiler.rule import Captured, Rule
from unstale.compiler.top_n import Window, find_windows, window_sql
from unstale.postgres import Column
from unstale.query.tokens import tokenize
from unstale.query.tree import Expr, Ref, Source, walk
from unstale.tags import Recipe

MAX_HOPS = 8


def plan(survey: Relevance, captured: Mapping[str, Set[str]] | None) -> Iterator[tuple[Rule, Recipe]]:
    windows, no_window = find_windows(survey)
    for branch in grow(survey.sources, windows):
        relation = branch.source.relation
        logged: Set[str] = {column.name for column in relation.columns}
        if captured is not None and relation.kind == "table":  # only the clock reads a materialized view
            logged = captured.get(relation.name, set())
        yield _Plan(branch, logged, windows, no_window).finish(bool(survey.params))


def columns_read(source: Source) -> frozenset[str] | None:
    if source.reads_all:
        return None
    # Triggers never see a virtual column's value, only those that it is computed from.
    columns = source.relation.columns
    virtual = [column for column in columns if column.virtual and column.name in source.reads]
    named = {token.name for column in virtual for token in tokenize(column.virtual or "")}
    bases = named & {column.name for column in columns}
    return frozenset((source.reads | bases) - {column.name for column in virtual})


class _Plan:
    def __init__(
        self,
        branch: Branch,
        logged: Set[str],
        windows: Mapping[Source, Window],
        no_window: Mapping[Source, str],
    ) -> None:
        self.source = branch.source
        self.logged = logged
        self.widened: list[str] = []
        # Doing without what is not logged makes this rule wider. Lookups through this table still read
        # the table itself, and lose nothing.
        first = replace(
            branch,
            keys=[key for key in branch.keys if self._is_logged(key.value)],
            filters=[term for term in branch.filters if self._is_logged(term)],
            via=[link for link in branch.via if self._is_logged(link.mine)],
        )
        self.path = [first, *(list(branch.path())[1 : MAX_HOPS + 1] if first.via else ())]
        by_given: dict[Expr, KeyColumn] = {}
        for step in self.path:
            by_given |= {key.given: key for key in step.keys if key.given not in by_given}
        # Each prefix multiplies a row's tags, so one is enough.
        prefixes = [key for key in by_given.values() if key.part.kind == "prefix"]
        self.keys = [key for key in by_given.values() if key not in prefixes[1:]]
        self.tests = {term: test for term in first.filters if (test := predicates.as_test(term))}
        self.window: Window | None = None
        self.lookup: str | None = None
        self.inputs: list[Expr] = []
        if not branch.is_single and self.source in no_window:
            self.widened.append(f"LIMIT is not used: the query has {no_window[self.source]}")
        for at, step in enumerate(self.path):
            if not self.window and step.source in windows and not step.is_single:
                self._try_window(windows[step.source], at)
        if not self.window and (len(self.path) > 1 or any(t not in self.tests for t in first.filters)):
            self._plain_lookup()

    def finish(self, has_params: bool) -> tuple[Rule, Recipe]:
        source, window = self.source, self.window
        if self.lookup:
            refs = (part for expr in self.inputs for part in walk(expr) if isinstance(part, Ref))
            inputs = sorted({_captured(ref.column) for ref in refs if ref.source is source})
        else:
            inputs = [_captured(key.ref.column) for key in self.keys]
        read = columns_read(source)
        rule = Rule(
            table=source.relation.name,
            columns=None if read is None else read - source.hidden,
            ignored=source.hidden if read is None else frozenset(),
            tests=tuple(sorted(set(self.tests.values()), key=repr)),
            inputs=tuple(inputs),
            lookup=self.lookup,
            kinds=tuple(key.part.kind for key in self.keys),
            steps=window.steps if window else (),
            materialized=source.relation.kind == "materialized view",
            notes=explain(self.path, self.keys, window, self.widened, has_params),
        )
        if source.clocks:
            rule = replace(rule, due=due_sql(source, rule.captured))
        parts = tuple(key.part for key in self.keys)
        return rule, Recipe(rule.id, parts, window.depth if window else (), rule.steps)

    def _is_logged(self, expr: Expr) -> bool:
        missing = sorted(predicates.columns(expr) - set(self.logged))
        self.widened += [f"the trigger does not log {column}" for column in missing]
        return not missing

    def _found(self, outputs: Sequence[Expr]) -> tuple[list[str], str]:
        """The outputs as SQL, and the clauses that lead from the changed rows up the path."""
        # A page may have been rendered after the worker's transaction began, though not after its snapshot.
        emitter = Emitter([step.source for step in self.path], now="statement_timestamp()")
        conditions = [term for step in self.path for term in step.filters if term not in self.tests]
        conditions += [link.term for step in self.path[:-1] for link in step.via]
        self.inputs = [*outputs, *conditions]
        tables = "".join(f", {step.source.relation.name} t{n}" for n, step in enumerate(self.path) if n)
        where = " and ".join(sorted(set(map(emitter.expr, conditions)))) or "true"
        return list(map(emitter.expr, outputs)), f"from changed t0{tables} where {where}"

    def _plain_lookup(self) -> None:
        values, rows = self._found([key.value for key in self.keys])
        if values:
            self.lookup = f"select distinct array[{', '.join(f'{value}::text' for value in values)}] {rows}"
        else:
            self.lookup = f"select array[]::text[] where exists (select {rows})"

    def _try_window(self, window: Window, at: int) -> None:
        if at == 0 and not all([self._is_logged(key) for key in window.sort_keys]):  # noqa: C419
            return
        above = {key.given for step in self.path[at:] for key in step.keys if key.names_a_list}
        values, rows = self._found([*(key.value for key in self.keys), *window.sort_keys])
        names = [f"k{n}" for n in range(len(self.keys))] + [f"s{n}" for n in range(len(window.sort_keys))]
        found = f"select distinct {', '.join(map('{} as {}'.format, values, names))} {rows}"
        try:
            self.lookup = window_sql(
                window, found, self.keys, [key for key in self.keys if key.given in above]
            )
            self.window = window
        except Unwritable as error:
            if at == 0:
                self.widened.append(f"LIMIT is not used: the query has {error}")


def _captured(column: Column) -> Captured:
    return Captured(
        column.name, f"::{column.type}" + (f" collate {column.collation}" if column.collation else "")
    )
