"""From SQL to rules, for one query or a whole map."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

import psycopg

from unstale.compiler.builder import build_rules, columns_read
from unstale.compiler.relevance import Relevance
from unstale.compiler.rule import CompiledQuery, Notes, Rule
from unstale.config import Map, Route
from unstale.errors import MapError
from unstale.postgres import Catalog
from unstale.query.errors import QueryError, UnknownName, Unreadable, suggest
from unstale.query.ignore import Ignore
from unstale.query.pasted import Placeholders, refuse_placeholders, statement_of
from unstale.query.references import References
from unstale.query.resolver import Resolver
from unstale.query.tokens import Token, render, select_tokens
from unstale.tags import Recipe

Database = psycopg.Connection[Any] | Catalog
Logged = Mapping[str, Set[str]]

_IGNORE_NOTHING = Ignore()


def compile_query(
    conn: Database,
    sql: str,
    *,
    accept: Set[str] = frozenset(),
    captured: Logged | None = None,
    ignore: Ignore = _IGNORE_NOTHING,
    untrusted: bool = False,
    unused: Set[int] = frozenset(),
) -> CompiledQuery:
    """Raises QueryError for a fault of the query's, and psycopg's errors for one of the connection's.

    `captured` is the fields that the triggers log, by table. With None, the rules ask for whatever they need.
    `unused` is the positions in the select list, from 0, whose values the page did not use.

    An `untrusted` query is never sent to Postgres, even to be checked, so the parser must be able to read it.
    """
    catalog = conn if isinstance(conn, Catalog) else Catalog(conn)
    tokens = select_tokens(statement_of(sql))
    refuse_placeholders(tokens)
    if not untrusted:
        _validate(catalog, tokens)
    references = References(catalog, accept)
    try:
        relevance = Relevance(Resolver(references, ignore).statement(tokens), references, unused)
        sources, built = relevance.sources, list(build_rules(relevance, captured))
    except (Unreadable, RecursionError) as error:
        why = f"the query has {error if isinstance(error, Unreadable) else 'too many levels'}"
        if untrusted:
            raise QueryError(error.message if isinstance(error, UnknownName) else why) from None
        references.track_all_named(tokens, why)
        sources, built = [], []
    reads: dict[str, frozenset[str] | None] = {}
    for source in sources:
        new, known = columns_read(source), reads.get(source.relation.name, frozenset())
        reads[source.relation.name] = None if new is None or known is None else new | known
    for table, why in sorted(references.whole.items()):
        if table not in ignore.tables:
            materialized = references.relations[table].kind == "materialized view"
            notes = Notes(widened=(why,))
            rule = Rule(table, None, ignore.columns_of(table), materialized=materialized, notes=notes)
            built.append((rule, Recipe(rule.id)))
            reads[table] = None
    return CompiledQuery(
        sql=sql,
        params=tuple(dict.fromkeys(token.text[1:] for token in tokens if token.kind == "param")),
        rules=tuple(dict.fromkeys(rule for rule, _ in built)),
        recipes=tuple(dict.fromkeys(recipe for _, recipe in built)),
        relations=frozenset(references.relations) - ignore.tables,
        definitions="\n".join(sorted(references.definitions)),
        reads=reads,
        ignored_tables=frozenset(references.ignored | (references.whole.keys() & ignore.tables))
        - ignore.unshown,
        is_shuffled=references.is_shuffled,
    )


def compile_map(
    conn: Database, config: Map, captured: Logged | None = None
) -> dict[Route, tuple[CompiledQuery, ...] | MapError]:
    """For each route, the map's shared queries and then its own, or what is wrong with them."""
    catalog = conn if isinstance(conn, Catalog) else Catalog(conn)
    known: dict[tuple[str, frozenset[str]], CompiledQuery | QueryError] = {}

    def compiled(sql: str, route: Route) -> CompiledQuery | QueryError:
        if (sql, route.accept) not in known:
            try:
                known[sql, route.accept] = compile_query(catalog, sql, accept=route.accept, captured=captured)
            except QueryError as error:
                known[sql, route.accept] = error
        query = known[sql, route.accept]
        if isinstance(query, Placeholders):
            return QueryError(query.advice(route.params))
        for name in query.params if isinstance(query, CompiledQuery) else ():
            if name not in route.params:
                hint = f". Put {{{name}}} in its path, or give it query = {{ {name} = … }}"
                return QueryError(f"the route has no parameter :{name}{suggest(name, route.params) or hint}")
        return query

    routes: dict[Route, tuple[CompiledQuery, ...] | MapError] = {}
    for route in config.routes:
        results = {place: compiled(sql, route) for place, sql in placed_queries(config, route).items()}
        errors = [f"{place}: {result}" for place, result in results.items() if isinstance(result, QueryError)]
        queries = tuple(result for result in results.values() if isinstance(result, CompiledQuery))
        routes[route] = MapError("\n".join(errors)) if errors else queries
    return routes


def placed_queries(config: Map, route: Route) -> dict[str, str]:
    """A route's queries, each under the words that name its place in the map in an error message."""
    return {
        f'{config.source}: route "{route.pattern}", {kind} {number}': sql
        for kind, reads in (("shared query", config.reads), ("query", route.reads))
        for number, sql in enumerate(reads, 1)
    }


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
        Resolver(References(catalog, frozenset()), _IGNORE_NOTHING).statement(tokens)
    except (Unreadable, QueryError, RecursionError) as error:
        return error.message if isinstance(error, UnknownName) else None
    return None
