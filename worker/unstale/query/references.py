"""The tables and functions that some SQL names, found from its tokens and not from a parse.

A function whose result can change unseen, such as random(), is refused here. Where the SQL's structure is
unknown, as in a function's body, every table that it names is tracked whole.
"""

import re
from collections.abc import Sequence, Set

from unstale.postgres import Catalog, Function, Relation
from unstale.query.errors import QueryError
from unstale.query.tokens import Token, neighbours, tokenize

CLOCK_CALLS = frozenset({"now", "transaction_timestamp", "statement_timestamp", "clock_timestamp"})
CLOCK_WORDS = frozenset({"current_timestamp", "current_date", "localtimestamp"})
# Postgres reads these strings as the present when it wants a date or a time.
NOW_WORD = re.compile(r"[\s\d:.,{\[(+-]*\b(now|today|tomorrow|yesterday)\b[\s\d:.,}\])+-]*", re.IGNORECASE)
USES_TIME = "depends on the time, and only a comparison of a column with now() or current_date can be tracked"
# In `accept`, it allows every function. It is for callers that only want to know what a query reads.
ANYTHING = "\0"
SHUFFLING = "\0random"  # in `accept`, it allows random() in ORDER BY only, which then sets `is_shuffled`

_USES_SESSION = "depends on the session or on the server's state, which no trigger sees"
_KEYWORDS = {
    **dict.fromkeys(("current_time", "localtime"), USES_TIME),
    **dict.fromkeys(("current_user", "current_role", "session_user", "system_user", "user"), _USES_SESSION),
    **dict.fromkeys(("current_schema", "current_catalog"), _USES_SESSION),
    "tablesample": "picks rows by chance",
}
# Not IMMUTABLE only because settings such as the time zone or the locale shape their results.
_SAFE_CALLS = re.compile(
    r"to_(char|date|number|timestamp|jsonb?|tsvector)|\w*to_tsquery|ts_headline|jsonb?_\w+|(array|row)_to_\w+"
    r"|date(_trunc|_part|_add|_subtract)?|extract|time(tz|stamp|stamptz|zone)?|make_timestamptz|overlaps"
    r"|generate_series|concat(_ws)?|format|quote_(literal|nullable)|length|convert(_from|_to)?|numeric|money"
    r"|text|xml|xml_is_well_formed|pg_typeof|unaccent"
    r"|age|system|bernoulli"  # these three are judged by how they are used
)
# The operators that a keyword applies.
_IMPLIED = {
    **dict.fromkeys(("in", "using", "natural", "case", "nullif", "distinct"), "= <>"),
    **dict.fromkeys(("like", "ilike", "similar"), "!~~* !~"),
    **{"between": "<= >=", "cast": "::", "!=": "<>"},
}
_CLAUSES = frozenset(
    {"select", "from", "where", "group", "having", "window", "order", "limit", "offset", "fetch", "values"}
)


class References:
    def __init__(self, catalog: Catalog, accept: Set[str]) -> None:
        self.catalog = catalog
        self.accept = {name.lower().removesuffix("()") for name in accept}
        self.relations: dict[str, Relation] = {}
        self.whole: dict[str, str] = {}  # the tables to track whole, and why
        self.ignored: set[str] = set()  # those that were passed over, since `[record]` leaves them out
        self.definitions: set[str] = set()
        self.is_shuffled = False
        self._followed: set[tuple[Function | Relation, bool, bool]] = set()

    def refuse(self, name: str, why: str, inside: Sequence[str] = ()) -> None:
        """Raise, unless the route accepts this name or a function that it was reached through."""
        if self.accept.isdisjoint(found.lower() for found in (name, *inside, ANYTHING)):
            place = f", inside {inside[0]}," if inside else ""
            remedy = f'To cache the page anyway, until its ttl, give the route accept = ["{name}"]'
            raise QueryError(f"{name}{place} {why}. {remedy}")

    def add(self, relation: Relation, inside: Sequence[str] = ()) -> bool:
        """Note a relation that is read. False if it cannot be tracked, and the route accepts that."""
        if relation.kind in ("foreign table", "sequence", "system catalog"):
            verb = "is or holds" if relation.kind == "foreign table" else "is"
            self.refuse(relation.short, f"{verb} a {relation.kind}, whose changes no trigger sees", inside)
            return False
        self.relations[relation.name] = relation
        self.definitions.update(f"{relation.name}: {text}" for text in _texts(relation))
        return True

    def check_calls(
        self, tokens: Sequence[Token], inside: Sequence[str] = (), anywhere: bool = False
    ) -> None:
        """Refuse or follow each function that the tokens may call. The caller deals with now()."""
        called: set[tuple[str | None, str]] = set()
        fields: set[str] = set()
        for at, (before, token, after) in enumerate(neighbours(tokens)):
            if token.word in _KEYWORDS and before.word not in (".", "as"):
                self.refuse(token.word, _KEYWORDS[token.word], inside)
            if (token.word, after.word) == ("skip", "locked"):
                self.refuse("skip locked", _USES_SESSION, inside)
            if token.name and after.text == "(":
                called.add((tokens[at - 2].name if before.text == "." else None, token.name))
                if token.name == "age" and _one_argument(tokens[at + 1 :]):
                    self.refuse("age", USES_TIME, inside)
            elif token.name and before.text == ".":
                fields.add(token.name)
        symbols = " ".join(_IMPLIED.get(t.word, t.text * (t.kind == "symbol")) for t in tokens)
        # A text search configuration or a collation can be altered with no change to the SQL that uses it.
        words = {token.name for token in tokens} | {word for word in ("@@", "@@@") if word in symbols}
        self.definitions.update(" ".join(pair) for pair in self.catalog.word_versions if pair[0] in words)
        called.update((hook.schema, hook.function) for hook in self.catalog.hooks if hook.symbol in symbols)
        for function in self.catalog.functions(fields | {name for _, name in called}):
            reachable = function.visible or anywhere
            if (function.schema, function.name) == ("pg_catalog", "random") and self._only_shuffles(tokens):
                self.is_shuffled = True
            elif (
                (function.schema, function.name) in called
                or (reachable and (None, function.name) in called)
                or (reachable and function.name in fields and function.takes_row and function.body)
            ):
                self._function(function, inside, anywhere)

    def track_all_named(
        self, tokens: Sequence[Token], why: str, inside: Sequence[str] = (), anywhere: bool = False
    ) -> None:
        """Tracks whole every table that the tokens name. It is for SQL whose structure is unknown.

        With `anywhere`, its search path is unknown too, so tables of that name in every schema count.
        """
        self.check_calls(tokens, inside, anywhere)
        for at, (before, token, after) in enumerate(neighbours(tokens)):
            if token.word in CLOCK_WORDS or (token.name in CLOCK_CALLS and after.text == "("):
                self.refuse(token.name, f"depends on the time, in SQL that is not followed ({why})", inside)
            if token.kind == "string" and (moment := NOW_WORD.fullmatch(token.text.lstrip("eE").strip("'$"))):
                self.refuse(moment[1].lower(), USES_TIME, inside)
            schema = tokens[at - 2].name if before.text == "." else None
            for relation in self.catalog.relations(token.name, schema):
                if schema or relation.visible or (anywhere and relation.schema != "information_schema"):
                    self.track_whole(relation, why, inside)

    def track_whole(self, relation: Relation, why: str, inside: Sequence[str] = ()) -> None:
        if self._first_visit(relation, inside) and self.add(relation, inside):
            if relation.kind != "view":
                self.whole.setdefault(relation.name, why)
            for text in _texts(relation):
                self.track_all_named(tokenize(text), why, inside)

    def _only_shuffles(self, tokens: Sequence[Token]) -> bool:
        """Whether random() is allowed in ORDER BY, and is called only there.

        Any order of the rows suits any visitor, but a random value in the result may be meant for one alone.
        """
        is_allowed = SHUFFLING in self.accept and "random" not in self.accept
        return is_allowed and _clauses_that_call("random", tokens) == {"order"}

    def _function(self, function: Function, inside: Sequence[str], anywhere: bool) -> None:
        name = function.name
        if function.schema == "pg_catalog" and not function.body:
            if function.volatility != "i" and name not in CLOCK_CALLS and not _SAFE_CALLS.fullmatch(name):
                chance = "may give another result at each call"
                self.refuse(name, chance if function.volatility == "v" else _USES_SESSION, inside)
            return
        if not self._first_visit(function, inside, anywhere):
            return
        self.definitions.add(f"{function.schema}.{name} {function.version}: {function.body}")
        compiled = function.language in ("c", "internal")
        # Trust IMMUTABLE only in compiled code and extensions. Users often add it just to allow an index.
        if (compiled or function.extension) and (function.volatility == "i" or _SAFE_CALLS.fullmatch(name)):
            return
        if function.language not in ("sql", "plpgsql"):
            self.refuse(name, f"is written in {function.language}, and may read tables unseen", inside)
            return
        tokens = tokenize(function.body)
        words = {token.word for token in tokens}
        if words & {"insert", "update", "delete", "merge", "truncate"}:
            self.refuse(name, "writes to the database, which a cached page would not do", inside)
        if words & {"execute", "call"} and function.language == "plpgsql":
            self.refuse(name, "runs SQL that it builds, and may read tables unseen", inside)
        self.track_all_named(tokens, f"read inside {name}()", (*inside, name), anywhere or function.own_path)

    def _first_visit(self, thing: Function | Relation, inside: Sequence[str], anywhere: bool = False) -> bool:
        # What was excused inside an accepted function is judged again when it is met outside.
        visit = (thing, not self.accept.isdisjoint(name.lower() for name in inside), anywhere)
        first = visit not in self._followed
        self._followed.add(visit)
        return first


def _texts(relation: Relation) -> list[str]:
    return [relation.definition] if relation.definition else list(relation.policies)


def _clauses_that_call(function: str, tokens: Sequence[Token]) -> set[str]:
    """The clauses in which the function is called, each named by its first word, such as "order"."""
    found, clauses = set(), [""]  # the present clause, for each bracket that is open
    for before, token, after in neighbours(tokens):
        if token.text == "(":
            clauses.append(clauses[-1])
        elif token.text == ")" and len(clauses) > 1:
            clauses.pop()
        elif token.word in _CLAUSES and before.word not in (".", "as"):
            clauses[-1] = token.word
        elif token.name == function and after.text == "(":
            found.add(clauses[-1])
    return found


def _one_argument(tokens: Sequence[Token]) -> bool:
    depth = 0
    for token in tokens:
        depth += (token.text in ("(", "[")) - (token.text in (")", "]"))
        if depth == 0 or (depth == 1 and token.text == ","):
            break
    return depth == 0
