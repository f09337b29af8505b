"""What a stored page depends on, read back from the cache's index. A site of yours needs none of this."""

from html import escape

import psycopg

from unstale.compiler import CompiledQuery, Rule
from unstale.config import Map
from unstale.daemon.recorded import recorded_queries
from unstale.errors import Problem
from unstale.reader.target import Target, parse_target
from unstale.store import survey
from unstale.store.keys import Address
from unstale.store.link import Link
from unstale.tags import ID_LENGTH, tag


class Panel:
    def __init__(self, config: Map, database_url: str, redis_url: str) -> None:
        self._config, self._database_url = config, database_url
        self._run = Link(redis_url, config.name).run
        self._queries: dict[frozenset[str], list[CompiledQuery]] = {}  # by the ids of a page's rules

    def html(self, path: str) -> str:
        target = parse_target(self._config, path)
        if not isinstance(target, Target):
            return "<p>Nothing: this page is never cached.</p>"
        try:
            return self._table(target) or '<p>It is not stored yet. <a href="">Load it again</a> to see.</p>'
        except (Problem, psycopg.Error):
            return "<p>That cannot be shown until Redis and Postgres answer.</p>"

    def _table(self, target: Target) -> str:
        if not (copies := self._run(survey.served_copies(Address(target.route, "", target.text)))):
            return ""
        address, page = copies[-1]
        tags = self._run(survey.tags_of(address, page))
        if (rules := frozenset(tag[:ID_LENGTH] for tag in tags)) not in self._queries:
            plans = self._run(survey.plans_beside(address))
            self._queries[rules] = recorded_queries(self._config, self._database_url, plans, tags)
        queries = self._queries[rules]
        # A tag holds only a digest of its value. But the URL's values can be tried against it.
        rows = {
            _row(rule, [value for value in target.params.values() if tag(rule.id, [value]) in tags])
            for query in queries
            for rule in query.rules
        }
        if not rows:
            return ""
        sql = "".join(sorted({f"<code>{escape(query.sql)}</code>" for query in queries}))
        return f"""
<p>unstale worked this out from the SQL that the render ran. Other writes leave the page cached.</p>
<table><tr><th>Table<th>Rows<th>Columns</tr>{"".join(sorted(rows))}</table>
<details><summary>The recorded SQL</summary>{sql}</details>"""


def _row(rule: Rule, values: list[str]) -> str:
    notes = rule.notes
    phrases = (
        notes.through and f"linked to {notes.through[-1]}",
        notes.by and f"with {' and '.join(notes.by)} {f'“{values[0]}”' if values else 'as in the SQL'}",
        notes.top and f"in the first {notes.top}",
        rule.steps and "as far down the list as this page",
    )
    rows = " ".join(phrase for phrase in phrases if isinstance(phrase, str)) or "all"
    if notes.where:
        rows += f", filtered on {' and '.join(notes.where)}"
    columns = "all" if rule.columns is None else ", ".join(sorted(rule.columns))
    return f"<tr><th>{escape(rule.table.removeprefix('public.'))}<td>{escape(rows)}<td>{escape(columns)}</tr>"
