"""`unstale init`."""

import json
import os
from glob import escape
from pathlib import Path

import click

from unstale import capture
from unstale.cli.common import console
from unstale.config import database_url
from unstale.errors import MapError, Problem
from unstale.postgres.connection import read
from unstale.postgres.templates import template
from unstale.query import resolve_ignore

# Only frameworks' own tables, which public pages all but never show. One that no page reads drops nothing,
# ignored or not. No column of any other is here: a page can rest on one, such as a count of children or a
# flag for drafts, without showing it.
USUAL = {
    "Migrations": (
        "django_migrations alembic_version schema_migrations ar_internal_metadata"
        " _prisma_migrations __drizzle_migrations knex_migrations* kysely_migration*"
    ),
    "Sessions and sign-ins": "django_session authtoken_token",
    "Queues, and logs of the admin": (
        "django_admin_log django_celery_* django_tasks_* delayed_jobs good_job* solid_queue_* solid_cable_*"
        " wagtailadmin_* wagtailcore_*logentry wagtailcore_referenceindex wagtailcore_pagesubscription"
        " wagtailcore_comment wagtailcore_commentreply wagtailcore_workflowstate wagtailcore_taskstate"
    ),
}

_MAP = """\
# Every page depends on whatever SQL its render ran. That takes the middleware in a Python site, or the
# agent in a Node one. For any other, replace `record` with each route's queries, and run `unstale proxy`.

# The site itself, for the proxy, `explain`, `audit` and on_change = "render".
{origin}

[routes."/{{rest:path}}"]
record = true

[record]
# Where `unstale install` puts triggers.
tables = [{tables}]
# Changes to these drop no page, so remove any that a page shows.
# `unstale status` ranks what drops the most pages.
ignore = [{ignore}]
"""
_PYTHON_STEPS = (
    "Wrap the site in CacheMiddleware, from unstale.wsgi or unstale.asgi",
    "unstale install",
    "unstale run",
)
_NODE_STEPS = (
    "Add the agent to the site: the npm package in unstale's sdk/node",
    "Give all that follows one UNSTALE_AGENT_SECRET, such as from: openssl rand -hex 16",
    'Start the site with NODE_OPTIONS="--require unstale/register"',
    "unstale install",
    "unstale run",
    "unstale proxy",
)


@click.command()
@click.option("--config", metavar="FILE", help="Where to write. Default: $UNSTALE_CONFIG, or ./unstale.toml.")
def init(config: str | None) -> None:
    """Write a first map, from the tables in the database."""
    path = Path(config or os.environ.get("UNSTALE_CONFIG") or "unstale.toml")
    if path.exists():
        raise MapError(f"{path} exists already. Edit it, or name another file with --config")
    node = _is_node_site(Path())
    with capture.connect(database_url()) as conn:
        text = first_map(conn, node=node)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise MapError(f"{path}: {error.strerror}") from None
    console.print(f"Wrote {path}. Read it through, and then:\n")
    for number, step in enumerate(_NODE_STEPS if node else _PYTHON_STEPS, 1):
        console.print(f"  {number}. {step}", soft_wrap=True)


def _is_node_site(folder: Path) -> bool:
    """A Python site may have a package.json too, for its scripts and styles."""
    python = ("*.py", "pyproject.toml", "requirements*", "Pipfile")
    return (folder / "package.json").exists() and not any(any(folder.glob(name)) for name in python)


def first_map(conn: capture.Connection, *, node: bool = False) -> str:
    schemas = sorted({row[1] for row in read(conn, template("install/recordable.sql")) if not row[4]})
    if not schemas:
        raise Problem(f'the database "{conn.info.dbname}" has no tables. Run the site\'s migrations first')
    lines = []
    for title, entries in USUAL.items():
        absent = resolve_ignore(conn, entries.split()).unmatched
        if present := [entry for entry in entries.split() if entry not in absent]:
            lines += [f"# {title}", *(f'"{entry}",' for entry in present)]
    tables = ", ".join(json.dumps(f"{escape(schema)}.*", ensure_ascii=False) for schema in schemas)
    ignore = "".join(f"\n  {line}" for line in lines) + "\n" * bool(lines)
    origin = 'origin = "http://127.0.0.1:3000"' if node else '# origin = "http://127.0.0.1:8000"'
    return _MAP.format(tables=tables, ignore=ignore, origin=origin)
