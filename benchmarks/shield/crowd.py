"""A site that is near its limit with no cache. It starts cold, is deployed, and then has its menu edited."""

import math
from collections import Counter
from random import Random
from statistics import mean, median

from benchmarks.figures import Table, counts_table, p99
from benchmarks.shield import load
from benchmarks.shield.news import RATE, News, create_articles, is_page_of
from benchmarks.shield.nginx import NGINX, empty_nginx, nginx_hit, start_nginx
from benchmarks.sites.contender import NO_CACHE, OURS, our_hit
from benchmarks.sites.oracle import BOUND
from benchmarks.sites.traffic import schedule

ARTICLES = 2000
PHASE_SECONDS = 130
NEW_RELEASE, NEW_LABEL = "second-release", "Elections"
BEFORE_SECONDS = 30  # over which the hit rate before an event is taken
# Hits are back once a stretch this long is within so many points. A shorter one would get there by chance.
BACK_SECONDS, BACK_POINTS = 20, 5


def compare(lab):
    urls = create_articles(lab, ARTICLES)
    plain, nginx, ours = (
        News(lab, NO_CACHE),
        News(lab, NGINX, nginx_hit),
        News(lab, OURS, our_hit, "with_unstale()"),
    )
    ours.set_up_unstale()
    sites = [plain, nginx, ours]
    for site in sites:
        site.deploy()
    start_nginx(nginx, seconds=86400)  # it is emptied at each change, so its pages need not expire

    length = 5 if lab.smoke else PHASE_SECONDS
    reads = [(second, read) for second, _, read in schedule(Random(0), 3 * length, RATE, urls, [])]
    outcome = load.run(sites, reads, {length: deploy, 2 * length: edit_menu})

    yield from _renders(sites, outcome, "from a cold start", 0, length)
    for event, start in ("the deploy", length), ("the edit", 2 * length):
        yield from _renders(sites, outcome, f"after {event}", start, start + length)
        yield from _hits(outcome, event, start, start + length)
    yield from _responses(outcome, {length: NEW_RELEASE, 2 * length: NEW_LABEL})
    statuses = Counter(v.response.headers["cache-status"] for v in outcome.visits[OURS] if not v.failed)
    yield counts_table("Our reads, by Cache-Status", statuses)
    yield counts_table("Our refreshes, by cause and outcome", ours.refreshes())


def deploy(site):
    site.deploy(UNSTALE_RELEASE=NEW_RELEASE)
    if site.name == NGINX:
        empty_nginx(site)


def edit_menu(site):
    site.psql(f"update menu set label = '{NEW_LABEL}' where id = 1")
    if site.name == NGINX:
        empty_nginx(site)


def _renders(sites, outcome, phase, start, end):
    """Background renders count. The first site has no cache."""

    def renders(site, second, seconds):
        return site.renders(outcome.began + second, outcome.began + second + seconds)

    def worst(site, seconds):
        windows = range(start, end - seconds + 1)
        return max(renders(site, at, seconds) / renders(sites[0], at, seconds) for at in windows)

    average = {site.name: [renders(site, start, end - start) / (end - start)] for site in sites}
    yield Table(f"Renders a second, {phase}", average)
    for seconds in 10, 5:
        if seconds <= end - start:
            samples = {site.name: [worst(site, seconds)] for site in sites[1:]}
            title = f"Renders against no cache's in the worst {seconds} s, {phase}"
            yield Table(title, samples).limit(OURS, most=1)


def _hits(outcome, event, start, end):
    def rate(name, first, last):
        visits = outcome.between(name, first, last)
        return 100 * mean(visit.hit for visit in visits) if visits else math.nan

    def took(name):
        return outcome.done[name, start] - outcome.began - start

    def before(name):
        return rate(name, start - BEFORE_SECONDS, start)

    def after(name, seconds=0):
        """It counts from the event's end, since the old release gives hits while the new one starts."""
        first = start + took(name) + seconds
        return rate(name, first, first + BACK_SECONDS)

    def seconds_until_back(name):
        for seconds in range(end - start - math.ceil(took(name)) - BACK_SECONDS + 1):
            if after(name, seconds) >= before(name) - BACK_POINTS:
                return took(name) + seconds
        return math.inf

    def table(title, figure):
        return Table(title, {name: [figure(name)] for name in (NGINX, OURS)})

    yield table(f"Seconds that {event} took", took)
    yield table(f"Hits in 100, in the {BEFORE_SECONDS} s before {event}", before)
    yield table(f"Hits in 100, in the {BACK_SECONDS} s after {event}", after)
    yield table(
        f"Seconds from the start of {event} to the first {BACK_SECONDS} s with hits"
        f" within {BACK_POINTS} points of that before (inf: not in {end - start} s)",
        seconds_until_back,
    )


def _responses(outcome, changes):
    """`changes` gives, for each event's second, the text that every page has from then on."""

    def ages(name):
        """How long after a change each stale page was asked for. Another URL's page is infinitely old."""
        for visit in outcome.visits[name]:
            if visit.failed:
                continue
            missed = [second for second, text in changes.items() if text not in visit.response.text]
            if not is_page_of(visit.url, visit.response.text):
                yield math.inf
            elif missed and visit.sent > outcome.done[name, missed[0]]:
                yield visit.sent - outcome.done[name, missed[0]]

    def milliseconds(name):
        return [1000 * visit.seconds for visit in outcome.visits[name]]

    def table(title, figure):
        return Table(title, {name: [figure(name)] for name in outcome.visits})

    yield table("Median latency, in ms", lambda name: median(milliseconds(name)))
    yield table("p99 latency, in ms", lambda name: p99(milliseconds(name)))
    failed = table("Requests that failed", lambda name: sum(visit.failed for visit in outcome.visits[name]))
    yield failed.limit(OURS, most=0)
    yield table("All stale responses", lambda name: len(list(ages(name))))
    late = table(f"Responses stale for over {BOUND} s", lambda name: sum(age > BOUND for age in ages(name)))
    yield late.limit(OURS, most=0)
