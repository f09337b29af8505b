"""`unstale doctor`: crawls the site, and lists all that keeps pages out of the cache or on the short life.

| File | Job |
|---|---|
| `checkup` | The steps, in order |
| `crawl`, `links`, `browsers`, `pace` | Visits, which show what hits, and what is safe to visit |
| `examiner`, `findings`, `varying` | Renders on our own order, which show every obstacle and its place |
| `tables` | Tables that are written much and never read |
| `summary`, `prescription`, `show` | Obstacles with their advice, and one set of lines for the map |
"""

import sys
from urllib.parse import urljoin

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from unstale.cli.common import json_option, map_option, print_json
from unstale.cli.doctor.checkup import Options, check_up
from unstale.cli.doctor.show import show_summary
from unstale.cli.visits import via_option
from unstale.config import Map

MAX_LIMIT = 2000  # each page's render is kept until it has been compared


@click.command(short_help="Crawl the site, and list all that keeps its pages from hitting.")
@map_option
@click.argument("url", default="/")
@click.option("--sitemap", metavar="URL", help="Also visit the pages of this sitemap, or sitemap index.")
@via_option
@click.option(
    "--limit",
    type=click.IntRange(1, MAX_LIMIT),
    default=100,
    show_default=True,
    help="The most URLs to visit.",
)
@click.option(
    "--rate",
    type=click.FloatRange(0.1, 1000),
    default=10,
    show_default=True,
    help="The most requests a second. They go one at a time.",
)
@json_option
def doctor(
    config: Map, url: str, sitemap: str | None, via: str | None, limit: int, rate: float, as_json: bool
) -> None:
    """Crawl the site from URL as a browser would, and list all that keeps its pages out of the cache or on
    the short life, with the lines for the map that mend it.

    URL is that of a page or a sitemap, where visitors reach the cache. It is `origin` by default, which suits
    a site with the middleware. Only GETs are sent, and only to that host and to `origin`. Exits with 1 if it
    found an obstacle.
    """
    if url.partition("?")[0].endswith((".xml", ".xml.gz")) and not sitemap:
        url, sitemap = urljoin(url, "/"), url
    elif sitemap and url == "/":
        url = urljoin(sitemap, "/")
    errors = Console(stderr=True)  # so that the bar shows beside JSON that goes to a file
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as progress:
        bar = progress.add_task("Visiting", total=None)

        def show_progress(step: str, done: int, total: int) -> None:
            progress.update(bar, description=step, completed=done, total=total)

        found = check_up(config, Options(url, sitemap, via, limit, rate), show_progress)
    if as_json:
        print_json(found)
    else:
        show_summary(config, found)
    sys.exit(1 if found.obstacles or found.problems else 0)
