"""Makes the rule for each source, using only the columns that its trigger logs."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial

import msgspec

from unstale.compiler import predicates
from unstale.compiler.clock import due_sql
from unstale.compiler.emit import Emitter, Unwritable
from unstale.compiler.fields import Form
from unstale.compiler.join_paths import JoinStep, choose_parents
from unstale.compiler.notes import explain
from unstale.compiler.predicates import JoinLink, KeyColumn
from unstale.compiler.relevance import Relevance
from unstale.compiler.rule import Rule, RuleInput
from unstale.compiler.side_tables import SideTable, find_side_table, placing_columns
from unstale.compiler.top_n import TopN, find_top_n, top_n_sql
from unstale.postgres import Column
from unstale.query.tokens import tokenize
from unstale.query.tree import Expr, Op, Source, refs
from unstale.tags import DIGEST_KINDS, Recipe

MAX_HOPS = 8


def build_rules(
    relevance: Relevance, captured: Mapping[str, Set[str]] | None
) -> Iterator[tuple[Rule, Recipe]]:
    tops, unused_limits = find_top_n(relevance)
    steps, has_params = choose_parents(relevance.sources, tops), bool(relevance.params)
    for start in steps:
        relation = start.source.relation
        # A materialized view has no trigger. Only the clock reads its rows, and it can read any field.
        logged = (
            captured.get(relation.name, set()) if captured is not None and relation.kind == "table" else None
        )
        build = partial(_RuleBuilder, start, logged, tops, unused_limits.get(start.source))
        side = find_side_table(start, steps, tops)
        if side and (asking := build(side)).side:
            yield asking.finish(has_params)
            yield build().finish(has_params, only_if_moved=placing_columns(start, steps))
        else:
            yield build().finish(has_params)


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
        self,
        start: JoinStep,
        logged: Set[str] | None,
        tops: Mapping[Source, TopN],
        unused_limit: str | None,
        side: SideTable | None = None,
    ) -> None:
        self.source = start.source
        self.logged = logged  # None if the trigger will log whatever is asked of it
        self.forms: dict[str, Form] = {}  # in which the rule reads each column
        self.widened: list[str] = []
        # Leave out what the trigger does not log. Other tables' rules query this one, so they are unaffected.
        first = replace(
            start,
            keys=list(filter(None, map(self._logged_key, start.keys))),
            filters=[term for term in start.filters if self._is_logged(term)],
            via=list(filter(None, map(self._logged_link, start.via))),
        )
        self.path = [first, *(list(start.path())[1 : MAX_HOPS + 1] if first.via else ())]
        # Without the link's own value, the lookup would scan the side table.
        self.side = side if side and all(self._is_logged(link.mine) for link in side.links) else None
        self.joined = [*self.path, *([self.side.step] if self.side else ())]
        by_given: dict[Expr, KeyColumn] = {}
        for step in self.joined:
            by_given |= {key.given: key for key in step.keys if key.given not in by_given}
        # Each prefix multiplies a row's tags, so one is enough. Of several on one column, the last is
        # usually the narrowest: a query is limited to a site's pages first, and then to one's children.
        prefixes = [key for key in by_given.values() if key.part.kind == "prefix"]
        kept = [key for key in prefixes if key.ref == prefixes[0].ref][-1:]
        self.keys = [key for key in by_given.values() if key not in prefixes or key in kept]
        self.tests = {term: test for term in first.filters if (test := predicates.as_test(term))}
        self.top: TopN | None = None
        self.lookup: str | None = None
        self.inputs: list[Expr] = []
        if not start.is_unique and unused_limit:
            self.widened.append(f"LIMIT is not used: the query has {unused_limit}")
        for at, step in enumerate(self.path):
            if not self.top and step.source in tops and not step.is_unique:
                self._try_top_n(tops[step.source], at)
        if not self.top and (len(self.joined) > 1 or any(t not in self.tests for t in first.filters)):
            self._plain_lookup()

    def finish(self, has_params: bool, only_if_moved: frozenset[str] | None = None) -> tuple[Rule, Recipe]:
        source, top = self.source, self.top
        if self.lookup:
            inputs = sorted(
                {self._input(r.column) for e in self.inputs for r in refs(e) if r.source is source}
            )
        else:
            inputs = [self._input(key.ref.column) for key in self.keys]
        tests = {
            test._replace(field=self.forms[test.field].field(test.field)) for test in self.tests.values()
        }
        read = columns_read(source) if only_if_moved is None else only_if_moved
        rule = Rule(
            table=source.relation.name,
            columns=None if read is None else read - source.ignored,
            ignored=source.ignored if read is None else frozenset(),
            tests=tuple(sorted(tests, key=repr)),
            inputs=tuple(inputs),
            lookup=self.lookup,
            kinds=tuple("text" if key.part.secret else key.part.kind for key in self.keys),
            steps=top.steps if top else (),
            materialized=source.relation.kind == "materialized view",
            skips_inserts=only_if_moved is not None,
            notes=explain(self.path, self.keys, top, self.widened, has_params, self.side),
        )
        if source.clocks:
            rule = replace(rule, due=due_sql(source, rule.captured))
        parts = tuple(key.part for key in self.keys)
        return rule, Recipe(rule.id, parts, top.depth if top else (), rule.steps)

    def _choose(self, column: str, *forms: Form) -> Form | None:
        """Picks the first of these forms in which the trigger logs the column. With none, the rule widens."""
        for form in forms:
            if self.logged is None or form.field(column) in self.logged:
                self.forms[column] = max(form, self.forms.get(column, form), key=list(Form).index)
                return form
        self.widened.append(f"the trigger does not log {column}")
        return None

    def _is_logged(self, expr: Expr) -> bool:
        chosen = [
            self._choose(column, *(Form if null_test else [Form.VALUE]))
            for column, null_test in predicates.column_uses(expr)
        ]
        return None not in chosen

    def _logged_key(self, key: KeyColumn) -> KeyColumn | None:
        form = self._choose(key.ref.column.name, Form.VALUE, *[Form.DIGEST] * (key.part.kind in DIGEST_KINDS))
        if form is Form.DIGEST:
            return replace(key, value=key.ref, part=msgspec.structs.replace(key.part, secret=True))
        return key if form else None

    def _logged_link(self, link: JoinLink) -> JoinLink | None:
        form = self._choose(link.mine.column.name, Form.VALUE, *[Form.DIGEST] * link.suits_digests)
        if form is Form.DIGEST:  # no index serves this, so the lookup scans the other table
            return replace(link, term=Op("=", (link.mine, Op("digest", (link.theirs,)))))
        return link if form else None

    def _input(self, column: Column) -> RuleInput:
        form = self.forms[column.name]
        cast = f"::{column.type}" + (f" collate {column.collation}" if column.collation else "")
        return RuleInput(form.field(column.name), cast if form is Form.VALUE else "")

    def _lookup_parts(self, outputs: Sequence[Expr]) -> tuple[list[str], str]:
        """The outputs as SQL, and the FROM and WHERE that join the changed rows to the tables on the path."""
        # Not now(): a page may have been rendered between the start of our transaction and its snapshot.
        emitter = Emitter([step.source for step in self.joined], now="statement_timestamp()")
        conditions = [term for step in self.joined for term in step.filters if term not in self.tests]
        conditions += [link.term for step in self.path[:-1] for link in step.via]
        conditions += [link.term for link in self.side.links] if self.side else []
        self.inputs = [*outputs, *conditions]
        tables = "".join(f", {step.source.relation.name} t{n}" for n, step in enumerate(self.joined) if n)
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
        bound = [key for key in self.keys if key.given in above and not key.part.secret]
        try:
            self.lookup = top_n_sql(top, found, self.keys, bound)
            self.top = top
        except Unwritable as error:
            if at == 0:
                self.widened.append(f"LIMIT is not used: the query has {error}")
