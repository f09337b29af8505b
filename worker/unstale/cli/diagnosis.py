"""What `status` finds out from Postgres and Redis.

It says "healthy" only with evidence that each step works, from a write to the drop of its pages.
"""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace

import psycopg

from unstale import capture
from unstale.cli.advice import Advice, advise
from unstale.cli.drops import DropReport, drop_report
from unstale.cli.hit_rates import HitRate, hit_rate
from unstale.cli.site_facts import SiteFacts, read_site_facts
from unstale.cli.splits import Splits, find_splits
from unstale.config import Map
from unstale.daemon.checkpoint import Checkpoint, read_checkpoint
from unstale.daemon.chores import ANSWER_SECONDS, REDIS_FULL
from unstale.daemon.notices import recent
from unstale.daemon.planner import Planner
from unstale.daemon.replicas import require_wal_positions
from unstale.daemon.report import WorkerReport
from unstale.daemon.shapes import MAX_SHAPES
from unstale.daemon.tasks import describe
from unstale.errors import MapError, Problem
from unstale.reasons import Bypass, Reason
from unstale.store import edge, inbox, queue, survey, traffic
from unstale.store.drops import most_dropping
from unstale.store.keys import FORMAT, plan_id
from unstale.store.link import Link
from unstale.store.operation import SHARDS
from unstale.store.plans import fetch_plans
from unstale.store.probe import probe

BEHIND_SECONDS = 5
READER_SECONDS = 60  # for which `status` reports a reader of another format, after its last request


@dataclass(kw_only=True)
class NoticeStatus(Advice):
    reason: Reason
    count: int
    seconds_ago: float
    details: list[str]


@dataclass
class RouteStatus:
    pages: int | None = None
    problem: str | None = None
    forgotten: list[str] = field(default_factory=list)  # what its renders read, and its map does not
    notices: list[NoticeStatus] = field(default_factory=list)
    last_hour: HitRate = field(default_factory=HitRate)


@dataclass
class Status:
    healthy: bool = False
    problems: list[str] = field(default_factory=list)
    worker: str | None = None
    polling: str | None = None
    serving: bool | None = None
    confirmed_seconds_ago: float | None = None
    lag_seconds: float | None = None
    backlog_rows: int | None = None
    backlog_age_seconds: float | None = None
    memory_used_bytes: int | None = None
    memory_limit_bytes: int | None = None
    memory_limit_guessed: bool = False  # Redis does not tell us its maxmemory
    refresh_queue: int | None = None  # pages
    refresh_queue_age_seconds: float | None = None
    edge: str | None = None  # its kind
    edge_failure: str | None = None  # why its last purge failed
    shapes: int = 0
    other_reader_formats: list[int] = field(default_factory=list)
    routes: dict[str, RouteStatus] = field(default_factory=dict)
    notices: list[NoticeStatus] = field(default_factory=list)  # those about no one route
    unrouted: HitRate = field(default_factory=HitRate)  # the last hour's requests that had no route
    splits: Splits = field(default_factory=Splits)
    drops: list[DropReport] = field(default_factory=list)  # in the last hour, the most pages first


def diagnose(config: Map, database_url: str, redis_url: str) -> Status:
    found = Status(routes={route.pattern.text: RouteStatus() for route in config.routes})
    checkpoint = Checkpoint()
    with _noting_problems(found):
        checkpoint = _ask_postgres(found, config, database_url)
    with _noting_problems(found), closing(Link(redis_url, config.name, timeout=5)) as link:
        _ask_redis(found, config, link, checkpoint)
    by_reason: dict[str, list[str]] = {}
    for pattern, route in found.routes.items():
        if route.problem:
            by_reason.setdefault(route.problem, []).append(pattern)
    found.problems += (f"{_some(patterns)}: {reason}" for reason, patterns in by_reason.items())
    found.healthy = not found.problems
    return found


@contextmanager
def _noting_problems(found: Status) -> Iterator[None]:
    try:
        yield
    except MapError:
        raise
    except (Problem, psycopg.Error) as error:
        found.problems.append(describe(error))


def _ask_postgres(found: Status, config: Map, url: str) -> Checkpoint:
    with capture.connect(url) as conn, capture.deadline(conn, ANSWER_SECONDS):
        capture.require_schema(conn, config.name)
        with _noting_problems(found):
            capture.try_logging(conn, config.name)
            if config.replicas:
                require_wal_positions(conn)
        found.backlog_rows, found.backlog_age_seconds = capture.backlog(conn, config.name)
        # Drift comes from the catalog, since the worker may be down or have another map.
        planner = Planner(config)
        planner.refresh(conn)
        checkpoint = read_checkpoint(conn, config.name)
    drift, reported = planner.drift, checkpoint.report.drift if checkpoint.leader else {}
    for route in config.routes:
        if reason := drift.get(route) or reported.get(route.id):
            found.routes[route.pattern.text].problem = f"not cached: {reason}"
    found.worker = checkpoint.leader
    if not found.worker:
        found.problems.append("No worker is leading. Start one with `unstale run`, or read its log")
    _read_report(found, config, checkpoint.report)
    return checkpoint


def _read_report(found: Status, config: Map, report: WorkerReport) -> None:
    found.shapes, found.polling, found.lag_seconds = report.shapes, report.polling, report.lag
    if found.shapes >= MAX_SHAPES:
        found.problems.append(
            f"The site has run {MAX_SHAPES:,} different statements. Pages that run others are not cached"
        )
    by_id = {route.id: route for route in config.routes}
    for noticed in recent(report.notices):
        reason, details, ago = noticed.reason, noticed.texts, max(0, time.time() - noticed.seen)
        route = by_id.get(noticed.route)
        advice = vars(advise(config, route, Bypass(reason), SiteFacts()))
        notice = NoticeStatus(**advice, reason=reason, count=noticed.count, seconds_ago=ago, details=details)
        if noticed.route == inbox.WHOLE_SITE:
            found.notices.append(notice)
        if not route:
            continue
        entry = found.routes[route.pattern.text]
        entry.notices.append(notice)
        if reason is Reason.FORGOTTEN:
            entry.forgotten = sorted(details)
            entry.problem = (
                entry.problem or f"not cached: it reads {_some(entry.forgotten)}, which `reads` leaves out"
            )


def _ask_redis(found: Status, config: Map, link: Link, checkpoint: Checkpoint) -> None:
    probe(link)
    joined = bool(found.worker) and _worker_joins(checkpoint, link)
    found.serving, found.confirmed_seconds_ago = link.run(survey.freshness())
    if found.worker and not (joined and found.serving):
        found.problems.append(
            "The worker is not confirming this cache. Read its log, and compare its REDIS_URL"
        )
    _read_refreshes(found, config, link)
    _read_edge(found, config, link, joined)

    memory = link.run(survey.memory())
    found.memory_used_bytes, found.memory_limit_bytes = memory.used, memory.limit
    found.memory_limit_guessed = memory.guessed
    if memory.full:
        found.problems.append(REDIS_FULL)

    found.other_reader_formats = link.run(survey.other_formats(READER_SECONDS))
    for number in found.other_reader_formats:
        found.problems.append(
            f"A reader of format {number}{' (0.1.0)' * (number == 1)} caches nothing, since the worker's is"
            f" {FORMAT}. Install the same release of unstale-reader in the site"
        )

    found.drops = [drop_report(drop) for drop in link.run(most_dropping(config.routes))]
    counts = link.run(survey.count_pages(config.routes))
    found.splits = link.run(find_splits(config, [route for route in config.routes if counts[route]]))
    _read_traffic(found, config, link)
    plans = link.run(fetch_plans(link.perform(SHARDS)[0], [plan_id(route.id) for route in config.routes]))
    for route, plan in zip(config.routes, plans, strict=True):
        entry = found.routes[route.pattern.text]
        entry.pages = counts[route]
        if joined and not plan and not entry.problem:
            entry.problem = "not cached: the worker has another map. Restart `unstale run` with this one"


def _read_refreshes(found: Status, config: Map, link: Link) -> None:
    backlog = link.run(queue.backlog())
    found.refresh_queue, found.refresh_queue_age_seconds = backlog.length, backlog.age
    trouble = link.run(queue.trouble())
    if trouble and config.background_renders:
        found.problems.append(
            f"The worker cannot refresh pages at {config.origin}, so visitors wait for their renders."
            f" {inbox.printable(str(Bypass.decode(trouble)))}. If the site is up, write its address as the"
            ' worker reaches it, such as origin = "http://web:8000".'
            " To do without refreshes, write background_renders = 0"
        )


def _read_edge(found: Status, config: Map, link: Link, joined: bool) -> None:
    if not config.edge:
        return
    found.edge = config.edge.kind
    # A worker that has just started needs a moment for its first purges.
    if joined and not link.run(edge.is_followed()) and not link.run(edge.failure()):
        link.run(edge.wait_until_purged(BEHIND_SECONDS))
    found.edge_failure = link.run(edge.failure()) or None
    if found.edge_failure:
        found.problems.append(
            "The edge is not purged, so an edit takes up to max_staleness to show there."
            f" At {config.edge.url}, {inbox.printable(found.edge_failure)}"
        )
    elif joined and not link.run(edge.is_followed()):
        found.problems.append("The worker has not purged the edge. Restart `unstale run` with this map")


def _read_traffic(found: Status, config: Map, link: Link) -> None:
    site = link.run(read_site_facts())
    site = replace(site, used_names=site.used_names.union(found.splits.matter))
    by_route: dict[str, dict[traffic.Series, int]] = {}
    for series, count in link.run(traffic.recent_counts()).items():
        by_route.setdefault(series.route, {})[series] = count
    for route in config.routes:
        counts = by_route.get(route.tag, {})
        found.routes[route.pattern.text].last_hour = hit_rate(config, route, counts, site)
    found.unrouted = hit_rate(config, None, by_route.get("", {}), site)


def _worker_joins(checkpoint: Checkpoint, link: Link) -> bool:
    """Whether this database's worker also holds this Redis, and catches up with the log when asked."""
    sessions = {shard: session for shard, (session, _) in checkpoint.positions.items()}
    return sessions == link.run(survey.sessions()) and link.run(inbox.wait_until_fresh(BEHIND_SECONDS))


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
