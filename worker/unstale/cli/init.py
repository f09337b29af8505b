"""`unstale init`."""

import json
import os
from glob import escape
from pathlib import Path

import click

from unstale import capture
from unstale.cli.common import console, say
from unstale.cli.next_steps import BEHIND_PROXY, PUBLIC_ADDRESS, find_clone, next_steps
from unstale.cli.site_finder import PythonSite, find_site
from unstale.config import database_url
from unstale.errors import MapError, Problem
from unstale.postgres.connection import read
from unstale.postgres.templates import template
from unstale.query import resolve_ignore

# Frameworks' own tables that public pages all but never read. Ignoring one spares its writers the trigger,
# and a page that does read it gets the short life. Tokens and tasks' results are not here, since pages are
# meant to read them. Nor is any column: a page can rest on one, such as a count of children or a flag for
# drafts, without showing it.
USUAL = {
    "Migrations": (
        "django_migrations alembic_version schema_migrations ar_internal_metadata"
        " _prisma_migrations __drizzle_migrations knex_migrations* kysely_migration*"
    ),
    "Sessions": "django_session",
    "Queues, and logs of the admin": (
        "django_admin_log django_celery_beat_* django_tasks_*"
        " delayed_jobs good_job* solid_queue_* solid_cable_*"
        " wagtailadmin_* wagtailcore_*logentry wagtailcore_referenceindex wagtailcore_pagesubscription"
        " wagtailcore_comment wagtailcore_commentreply wagtailcore_workflowstate wagtailcore_taskstate"
    ),
}

_ORIGIN = """\
# The site itself, as the worker and the proxy reach it. Pages are refreshed there.
origin = "http://{address}"

"""
_NEXT_FILES = """\
# Next.js's scripts and styles run no SQL. Here they are cached too, and `status` counts them apart.
[routes."/_next/static/{file:path}"]
reads = []

"""
_MAP = """\
# Every page depends on whatever SQL its render ran.
[routes."/{{rest:path}}"]
record = true

[record]
# Where `unstale install` puts triggers.
tables = [{tables}]
# These tables get no trigger. A page that reads one is kept for 30 s at most,
# and `unstale explain` says so. Remove the table from here to keep it longer.
ignore = [{ignore}]
"""
_NOT_FOUND = (
    "Wrote {path}, but found no Django, FastAPI, Starlette, Flask or Node site in this folder."
    " If yours is one, delete the map and run this in the site's own folder. For any other:"
)
_TRY_IT = (
    f"Then ask for http://{PUBLIC_ADDRESS}/ three times."
    " The third is a hit, or `unstale explain /` says why not."
)


@click.command(short_help="Write a first map, and print the next steps.")
@click.option("--config", metavar="FILE", help="Where to write. Default: $UNSTALE_CONFIG, or ./unstale.toml.")
def init(config: str | None) -> None:
    """Write a first map, and print the next steps for the site in this folder."""
    path = Path(config or os.environ.get("UNSTALE_CONFIG") or "unstale.toml")
    if path.exists():
        raise MapError(f"{path} exists already. Edit it, or name another file with --config")
    site = find_site(Path())
    origin = _ORIGIN.format(address=PUBLIC_ADDRESS if isinstance(site, PythonSite) else BEHIND_PROXY)
    files = _NEXT_FILES if site and site.framework == "Next.js" else ""
    with capture.connect(database_url()) as conn:
        text = origin + files + first_map(conn)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise MapError(f"{path}: {error.strerror}") from None
    say(f"Wrote {path} for this {site.framework} site. Next:" if site else _NOT_FOUND.format(path=path))
    clone = find_clone()
    for number, step in enumerate(next_steps(site, clone), 1):
        console.print()
        say(f"{step.text}:", f"{number}. ", "bold")
        console.print(f"\n{step.code}")  # with no indent, so that it can be pasted
    console.print()
    say(_TRY_IT)
    say(f"Before visitors come, read {clone}/docs/getting-started.md#in-production")


def first_map(conn: capture.Connection) -> str:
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
    return _MAP.format(tables=tables, ignore=ignore)
