"""The panel beside each page of the demo: edits to try, and what the last one renewed."""

import time
from html import escape
from pathlib import Path

from unstale.demo.blog import SLOW_SECONDS
from unstale.demo.visits import Response
from unstale.demo.watcher import Report

# By the words on their buttons. Each only adds to what is there, so none can undo a change made in psql.
EDITS = {
    "Edit a title": "update posts set title = title || ' (edited)' where id = 1",
    "Edit a body": "update posts set body = body || ' Really.' where id = 1",
    "Rename an author": "update authors set name = name || ' Jr' where id = 2",
    "Add a comment": "insert into comments (post_id, name, body) values (1, 'Me', 'Yum')",
    "Count a view": "update posts set views = views + 1 where id = 1",
}
SCRIPT, _STYLE = (Path(__file__).with_name(name).read_text("utf-8") for name in ("panel.js", "panel.css"))


def panel(report: Report, page: Response) -> str:
    edits = "".join(
        f'<div class="edit"><button value="{label}">{label}</button><code>{escape(sql)}</code></div>'
        for label, sql in EDITS.items()
    )
    renewed_first = sorted(report.pages, key=lambda path: path not in report.renewed)
    return f"""
<style>{_STYLE}</style>
<aside id="panel" data-report="{report.time}">
  <h2>unstale: an edit renews exactly the pages that show it</h2>
  <p id="served">Each page of this blog takes {SLOW_SECONDS * 1000:.0f} ms to render. {_served(page)}</p>
  <h3>Make an edit</h3>
  <p>A button runs its SQL and tells the cache nothing. Your own SQL in psql works too.</p>
  {edits}
  <h3 id="outcome" role="status">{_outcome(report)}</h3>
  <p id="writes">{escape(_writes(report))}</p>
  <table>{"".join(_row(report, path) for path in renewed_first)}</table>
</aside>
<script type="module">{SCRIPT}</script>
"""


def _served(page: Response) -> str:
    if page.is_hit:
        return f"This one came from the cache in {page.seconds * 1000:.1f} ms."
    return "This one was not in the cache."


def _outcome(report: Report) -> str:
    if not report.writes:
        return f"All {len(report.pages)} pages are in the cache"
    return f"The last edit renewed {len(report.renewed) or 'none'} of the {len(report.pages)} pages"


def _writes(report: Report) -> str:
    if not report.writes:
        return "After each edit the demo visits them all, and marks those that had to be rendered again."
    when = time.strftime("%H:%M:%S", time.localtime(report.time))
    ending = "" if report.renewed else " None of these pages shows that."
    return f"At {when}, {', and '.join(report.writes)}.{ending}"


def _row(report: Report, path: str) -> str:
    link = f'<th scope="row"><a href="{path}"><bdi>{escape(report.pages[path])}</bdi></a>'
    if path in report.renewed:
        return f'<tr class="renewed">{link}<td><b>Renewed:</b> {escape(report.renewed[path])}</tr>'
    return f'<tr class="kept">{link}<td>{"Stayed in the cache" if report.writes else "In the cache"}</tr>'
