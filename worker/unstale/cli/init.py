"""`unstale init`."""

import os
import re
from pathlib import Path

import click

from unstale import capture
from unstale.cli.common import console, say
from unstale.cli.first_map import first_map
from unstale.cli.next_steps import BEHIND_PROXY, PUBLIC_ADDRESS, SITE_PORT, find_clone, next_steps
from unstale.cli.site_finder import NodeSite, PythonSite, RailsSite, Site, find_site, node_dependencies
from unstale.config import database_url
from unstale.errors import MapError

_ORIGIN = """\
# The site itself, as the worker and the proxy reach it. Pages are refreshed there.
origin = "http://{address}"

"""
_NOT_FOUND = (
    "Wrote {path}, but found no Django, FastAPI, Starlette, Flask, Rails or Node site in this folder."
    " If yours is one, delete the map and run this in the site's own folder. For any other:"
)
_DRIVERS = re.compile("pg|postgres|prisma|knex|drizzle|kysely|sequelize|typeorm|mikro-orm|slonik")
_HEADLESS = (
    "This site has no Postgres driver. If it fetches its content from an API of yours, run an agent there"
    " too, and name its origin in UNSTALE_FOLLOW before you start the site: see {clone}/docs/apis.md"
)
_TRY_IT = (
    f"Then ask `unstale doctor http://{PUBLIC_ADDRESS}/` which pages hit,"
    " and what to write in the map for the rest."
)


@click.command(short_help="Write a first map, and print the next steps.")
@click.option("--config", metavar="FILE", help="Where to write. Default: $UNSTALE_CONFIG, or ./unstale.toml.")
def init(config: str | None) -> None:
    """Write a first map, and print the next steps for the site in this folder."""
    path = Path(config or os.environ.get("UNSTALE_CONFIG") or "unstale.toml")
    if path.exists():
        raise MapError(f"{path} exists already. Edit it, or name another file with --config")
    site = find_site(Path())
    origin = _ORIGIN.format(address=_address(site))
    dependencies = _dependencies(site)
    with capture.connect(database_url()) as conn:
        text = origin + first_map(conn, dependencies)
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
    if isinstance(site, NodeSite) and not any(map(_DRIVERS.search, dependencies)):
        say(_HEADLESS.format(clone=clone))
    say(f"Before visitors come, read {clone}/docs/getting-started.md#in-production")


def _dependencies(site: Site | None) -> set[str]:
    if isinstance(site, RailsSite):
        return set(site.gems)
    return node_dependencies(Path()) if isinstance(site, NodeSite) else set()


def _address(site: Site | None) -> str:
    if isinstance(site, NodeSite):
        return f"{site.host}:{SITE_PORT}"
    return PUBLIC_ADDRESS if isinstance(site, PythonSite) else BEHIND_PROXY
