"""From SQL to rules, for one query or a whole map."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import psycopg

from unstale.compiler.builder import columns_read, plan
from unstale.compiler.relevance import Relevance
from unstale.compiler.rule import Notes, Query, Rule
from unstale.compiler.watch import Watch
from unstale.config import Map, Route
from unstale.errors import MapError
from unstale.postgres import Catalog
from unstale.query.errors import Missing, QueryError, Unreadable, suggest
from unstale.query.ignore import Ignore
from unstale.query.references import References
from unstale.query.resolver import Resolver
from unstale.query.tokens import Token, render, select_tokens
from unstale.tags import Recipe

Database = psycopg.Connection[Any] | Catalog
Logged = Mapping[str, Set[str]]

_NOTHING = Ignore()


def compile_query(
    conn: Database,
    sql: str,
    *,
    accept: Set[str] = frozenset(),
    captured: Logged | None = None,
    ignore: Ignore = _NOTHING,
    untrusted: bool = False,
) -> Query:
    """Raises QueryError for a fault of the query's, and psycopg's errors for one of the connection's.

    `captured` is what the triggers log, by table. With None, the rules ask for whatever they need.

    None of an `untrusted` query's text reaches Postgres, even to be checked, but for its names as
    values. So it is refused unless the parser can read it.
    """
    catalog = conn if isinstance(conn, Catalog) else Catalog(conn)
    tokens = select_tokens(sql)
    if not untrusted:
        _validate(catalog, tokens)
    trace = References(catalog, accept)
    try:
        survey = Relevance(Resolver(trace, ignore).statement(tokens), trace)
        sources, planned = survey.sources, list(plan(survey, captured))
    except (Unreadable, RecursionError) as error:
        why = f"the query has {error if isinstance(error, Unreadable) else 'too many levels'}"
        if untrusted:
            raise QueryError(error.message if isinstance(error, Missing) else why) from None
        trace.everything(tokens, why)
        sources, planned = [], []
    reads: dict[str, frozenset[str] | None] = {}
    for source in sources:
        reads[source.relation.name] = _union(
            [columns_read(source), reads.get(source.relation.name, frozenset())]
        )
    for table, why in sorted(trace.whole.items()):
        if table not in ignore.tables:
            materialized = trace.relations[table].kind == "materialized view"
            notes = Notes(widened=(why,))
            rule = Rule(table, None, ignore.columns_of(table), materialized=materialized, notes=notes)
            planned.append((rule, Recipe(rule.id)))
            reads[table] = None
    return Query(
        sql=sql,
        params=tuple(dict.fromkeys(token.text[1:] for token in tokens if token.kind == "param")),
        rules=tuple(dict.fromkeys(rule for rule, _ in planned)),
        recipes=tuple(dict.fromkeys(recipe for _, recipe in planned)),
        relations=frozenset(trace.relations) - ignore.tables,
        definitions="\n".join(sorted(trace.definitions)),
        reads=reads,
    )


def compile_map(
    conn: Database, config: Map, captured: Logged | None = None
) -> dict[Route, tuple[Query, ...] | MapError]:
    """For each route, the map's shared queries and then its own, or what is wrong with them."""
    catalog = conn if isinstance(conn, Catalog) else Catalog(conn)
    known: dict[tuple[str, frozenset[str]], Query | QueryError] = {}

    def compiled(sql: str, route: Route) -> Query | QueryError:
        if (sql, route.accept) not in known:
            try:
                known[sql, route.accept] = compile_query(catalog, sql, accept=route.accept, captured=captured)
            except QueryError as error:
                known[sql, route.accept] = error
        query = known[sql, route.accept]
        for name in query.params if isinstance(query, Query) else ():
            if name not in route.params:
                hint = f". Put {{{name}}} in its path, or give it query = {{ {name} = … }}"
                return QueryError(f"the route has no parameter :{name}{suggest(name, route.params) or hint}")
        return query

    routes: dict[Route, tuple[Query, ...] | MapError] = {}
    for route in config.routes:
        results = {
            f"{kind} {number}": compiled(sql, route)
            for kind, reads in (("shared query", config.reads), ("query", route.reads))
            for number, sql in enumerate(reads, 1)
        }
        errors = [
            f'{config.source}: route "{route.pattern}", {place}: {result}'
            for place, result in results.items()
            if isinstance(result, QueryError)
        ]
        queries = tuple(result for result in results.values() if isinstance(result, Query))
        routes[route] = MapError("\n".join(errors)) if errors else queries
    return routes


def watches(queries: Iterable[Query]) -> dict[str, Watch]:
    """What capture must install for these queries, by table."""
    by_table: dict[str, set[Rule]] = {}
    for query in queries:
        for rule in query.rules:
            if not rule.materialized:
                by_table.setdefault(rule.table, set()).add(rule)
    return {table: _watch(table, rules) for table, rules in sorted(by_table.items())}


def _watch(table: str, rules: Set[Rule]) -> Watch:
    captured = frozenset(column for rule in rules for column in rule.captured)
    named = captured.union(*(rule.columns or () for rule in rules))
    if ignored := [rule.ignored for rule in rules if rule.columns is None]:
        return Watch(table, None, captured, frozenset.intersection(*ignored) - named)
    return Watch(table, named, captured)


def _union(sets: Sequence[frozenset[str] | None]) -> frozenset[str] | None:
    return None if None in sets else frozenset(name for names in sets for name in names or ())


def _validate(catalog: Catalog, tokens: Sequence[Token]) -> None:
    try:
        # NULL takes whatever type its place calls for, as a string from a URL does.
        catalog.validate(render(tokens, lambda _: "NULL"))
    except psycopg.Error as error:
        # Classes 08 and 5x: the connection, a lock, a time-out. Class 54 is a query that is too large.
        if not error.sqlstate or (error.sqlstate[:2] in ("08", "25", "40", "53", "55", "57", "58")):
            raise
        message = ". ".join(filter(None, (error.diag.message_primary, error.diag.message_hint)))
        if isinstance(error, psycopg.errors.UndefinedColumn | psycopg.errors.UndefinedTable):
            message = _missing_name(catalog, tokens) or message
        raise QueryError(message) from None


def _missing_name(catalog: Catalog, tokens: Sequence[Token]) -> str | None:
    """Our own message, which names the table and the likely spelling."""
    try:
        Resolver(References(catalog, frozenset()), _NOTHING).statement(tokens)
    except (Unreadable, QueryError, RecursionError) as error:
        return error.message if isinstance(error, Missing) else None
    return None
