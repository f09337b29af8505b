"""What a stored page depends on, read back from the cache's index. A site of yours needs none of this."""

from contextlib import closing
from html import escape

import psycopg

from unstale import capture
from unstale.compiler import Rule
from unstale.config import Map
from unstale.daemon.planner import Planner
from unstale.errors import Problem
from unstale.reader.target import Target, parse_target
from unstale.store import survey
from unstale.store.keys import Address
from unstale.store.link import Link
from unstale.store.plans import ShapePlan
from unstale.tags import Tag, tag


class Panel:
    def __init__(self, config: Map, database_url: str, redis_url: str) -> None:
        self._config, self._database_url = config, database_url
        self._run = Link(redis_url, config.name).run
        self._compiled: dict[ShapePlan, list[Rule]] = {}

    def html(self, path: str) -> str:
        target = parse_target(self._config, path)
        if not isinstance(target, Target):
            return "<p>Nothing: this page is never cached.</p>"
        try:
            return self._table(target) or '<p>It is not stored yet. <a href="">Load it again</a> to see.</p>'
        except (Problem, psycopg.Error):
            return "<p>That cannot be shown until Redis and Postgres answer.</p>"

    def _table(self, target: Target) -> str:
        address = Address(target.route, "", target.text)

        def has(tag: Tag) -> bool:
            return self._run(survey.is_tagged(address, tag))

        plans = [plan for plan in self._run(survey.shape_plans(address)) if all(map(has, plan.wide))]
        # A tag holds only a digest of its value. But the URL's values can be tried against it.
        rows = {
            _row(rule, [value for value in target.params.values() if has(tag(rule.id, [value]))])
            for plan in plans
            for rule in self._rules(plan)
        }
        if not rows:
            return ""
        sql = "".join(sorted({f"<code>{escape(plan.shape.sql)}</code>" for plan in plans}))
        return f"""
<p>unstale worked this out from the SQL that the render ran. Other writes leave the page cached.</p>
<table><tr><th>Table<th>Rows<th>Columns</tr>{"".join(sorted(rows))}</table>
<details><summary>The recorded SQL</summary>{sql}</details>"""

    def _rules(self, plan: ShapePlan) -> list[Rule]:
        """A plan holds only the ids of its rules, so the statement is compiled as the worker did it."""
        if plan not in self._compiled:
            planner = Planner(self._config)
            planner.shapes.ask([plan.shape])
            with closing(capture.connect(self._database_url)) as conn:
                planner.refresh(conn)
            if not (queries := planner.shapes.planned[plan.shape.id].queries):
                raise Problem("a table is locked")
            self._compiled[plan] = [rule for rule in queries[0].rules if rule.id in plan.wide]
        return self._compiled[plan]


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
