"""`unstale audit`."""

import asyncio
import sys
from collections import Counter
from typing import get_args

import click
from rich.progress import MofNCompleteColumn, Progress
from rich.text import Text

from unstale.cli.common import console, find_route, json_option, map_option, print_json, say
from unstale.config import Map, Route, redis_url
from unstale.daemon.audit import Auditor, Finding, Outcome
from unstale.daemon.origin import Origin
from unstale.errors import MapError, Problem
from unstale.store import survey
from unstale.store.keys import Address

CONCURRENCY = 4
SHOWN = 20
MEANINGS = {
    "fresh": "fresh",
    "stale": "stale and dropped",
    "unstable": "different on every render",
    "changed": "changed meanwhile",
    "error": "not rendered",
}


@click.command()
@map_option
@click.option("--route", "patterns", multiple=True, metavar="PATTERN", help="Only this route's pages.")
@json_option
def audit(config: Map, patterns: tuple[str, ...], as_json: bool) -> None:
    """Compare cached pages with fresh renders from `origin`.

    Stale pages are named and dropped. Exits with 1 if a page was stale, or could not be rendered.
    """
    if not config.origin:
        raise MapError(f"{config.source}: `audit` needs `origin`, the address of the site itself")
    routes = [find_route(config, pattern) for pattern in patterns] or list(config.routes)
    try:
        counts, findings = asyncio.run(_audit(config, routes, quiet=as_json))
    except* Problem as failures:
        raise failures.exceptions[0] from None
    if as_json:
        print_json({"counts": {outcome: counts[outcome] for outcome in get_args(Outcome)}, "pages": findings})
    else:
        _show(counts, findings)
    sys.exit(1 if counts["stale"] or counts["error"] else 0)


async def _audit(config: Map, routes: list[Route], quiet: bool) -> tuple[Counter[str], list[Finding]]:
    counts: Counter[str] = Counter()
    findings: list[Finding] = []
    free = asyncio.Semaphore(CONCURRENCY)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    progress = Progress(*columns, console=console, transient=True, disable=quiet or not console.is_terminal)

    async def audit_one(address: Address) -> None:
        if finding := await auditor.audit(address):
            counts[finding.outcome] += 1
            if finding.outcome != "fresh":
                findings.append(finding)
        progress.advance(bar)
        free.release()

    async with Origin(config, redis_url()) as origin:
        if not (await origin.link.run(survey.freshness())).serving:
            raise Problem("no page is being served, so there is nothing to audit. `unstale status` says why")
        auditor = Auditor(config, origin)
        bar = progress.add_task(
            "Auditing", total=sum((await origin.link.run(survey.count_pages(routes))).values())
        )
        with progress:
            async with asyncio.TaskGroup() as group:
                async for address in auditor.addresses(routes):
                    await free.acquire()
                    group.create_task(audit_one(address))
    return counts, sorted(findings, key=lambda finding: (finding.outcome != "stale", finding.url))


def _show(counts: Counter[str], findings: list[Finding]) -> None:
    problems = [finding for finding in findings if finding.outcome in ("stale", "error")]
    for number, finding in enumerate(problems):
        console.print(
            Text.assemble((f"{finding.outcome}  ", "bold red"), finding.url, (f"   {finding.route}", "dim"))
        )
        for line in finding.details if number < SHOWN else ():
            console.print(Text(f"  {line}", {"-": "red", "+": "green"}.get(line[0], "")))
    summary = ", ".join(
        f"{counts[outcome]:,} {meaning}" for outcome, meaning in MEANINGS.items() if counts[outcome]
    )
    console.print("\n" * bool(problems) + (f"Pages: {summary}." if summary else "No page is cached."))
    if counts["stale"]:
        say(
            "No commit explains that. Look for a cache inside the site, for data from outside Postgres, and"
            " for a table that [record] leaves out, or that is missing from the route's `reads`."
        )
