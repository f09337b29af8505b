"""Pages are stored. Then the site answers 503 for a minute, is stopped for another, and comes back."""

import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from random import Random

from benchmarks.figures import Table, counts_table, p99
from benchmarks.lab import wait_for
from benchmarks.ours import BARE_PROXY
from benchmarks.shield import load
from benchmarks.shield.news import RATE, News, create_articles, is_page_of
from benchmarks.shield.nginx import NGINX, nginx_hit, start_nginx
from benchmarks.sites.contender import NO_CACHE, OURS, our_hit
from benchmarks.sites.oracle import BOUND
from benchmarks.sites.traffic import Read, schedule

ARTICLES = 100
# The site is well for less than a page's first life, so most lives end while it is down.
WELL_SECONDS, FAILING_SECONDS, STOPPED_SECONDS, BACK_SECONDS = 5, 60, 60, 50
NEW_TEXT = "Corrected"
# The proxy sends whoever has a cookie that it does not know to the site, even in an outage. Some of these
# visitors have one. nginx ignores every cookie, so the map names it.
MAP = f"""{BARE_PROXY}
ignore_cookies = ["...", "newsletter_closed"]
[routes."/articles/{{id:int}}"]
reads = ["select label from menu order by id", "select title, body from articles where id = :id"]
"""


def compare(lab):
    # One more article is edited as the site stops. From then on it is asked for once a second.
    *urls, edited = create_articles(lab, lab.size(ARTICLES) + 1)
    sites = plain, nginx, ours = News(lab, NO_CACHE), News(lab, NGINX, nginx_hit), News(lab, OURS, our_hit)
    ours.set_up_unstale(MAP)
    for site in sites:
        site.deploy()
    start_nginx(nginx, seconds=BOUND)  # the same promise of freshness as ours
    ours.start_our_proxy()
    with ThreadPoolExecutor(6) as pool:
        stores = [pool.submit(_store, site, url) for url in (*urls, edited) for site in (nginx, ours)]
    for store in stores:
        store.result()

    phases = WELL_SECONDS, FAILING_SECONDS, STOPPED_SECONDS, BACK_SECONDS
    lengths = (1, 5, 5, 5) if lab.smoke else phases
    fails, stops, returns, end = (sum(lengths[:count]) for count in (1, 2, 3, 4))
    reads = [(second, read) for second, _, read in schedule(Random(0), end, RATE, urls, [])]
    reads += [(second + 0.5, Read(edited, {})) for second in range(stops, end)]
    events = {
        fails: partial(News.deploy, FAILING="1"),
        stops: partial(_stop_and_edit, edited),
        returns: News.deploy,
    }
    outcome = load.run(sites, reads, events)

    def table(title, figure):
        return Table(title, {site.name: [figure(site)] for site in sites})

    def while_down(site):
        return [visit for visit in outcome.between(site.name, fails, returns) if visit.url != edited]

    def failures(site):
        return sum(v.failed or not is_page_of(v.url, v.response.text) for v in while_down(site))

    def renders(start, end):
        return lambda site: site.renders(outcome.began + start, outcome.began + end)

    def failures_of_edited(site):
        return sum(v.failed for v in outcome.between(site.name, stops, returns) if v.url == edited)

    def until_edit_is_shown(site):
        shown = (v for v in outcome.visits[site.name] if not v.failed and NEW_TEXT in v.response.text)
        return min((v.sent + v.seconds for v in shown), default=math.inf) - outcome.began - returns

    def until_top_page_is_new(site):
        back = outcome.began + returns
        visits = (v for v in outcome.visits[site.name] if v.url == urls[0] and not v.failed)
        new = (v for v in visits if float(v.response.headers["x-rendered"]) > back)
        return min((v.sent + v.seconds for v in new), default=math.inf) - back

    title = f"Of {len(while_down(plain)):,} requests for stored pages while it was down, those that failed"
    yield table(title, failures).limit(OURS, most=0)
    yield table("Their p99 latency, in ms", lambda site: 1000 * p99([v.seconds for v in while_down(site)]))
    yield table(f"Requests that reached the site in its {stops - fails} s of 503", renders(fails, stops))
    yield table("Requests that reached it in its first 5 s back", renders(returns, returns + 5))
    title = f"Of {returns - stops} requests for a page edited while it was stopped, those that failed"
    yield table(f"{title} (the rest got the old page)", failures_of_edited)
    yield table("Seconds from its restart until that edit is shown", until_edit_is_shown)
    yield table("Seconds from its restart until the most read page is a new render", until_top_page_is_new)
    statuses = Counter(v.response.headers["cache-status"] for v in while_down(ours) if v.response)
    yield counts_table("Our reads while it was down, by Cache-Status", statuses)
    yield counts_table("Our refreshes, by cause and outcome", ours.refreshes())


def _store(site, url):
    wait_for(lambda: site.ask(url, {}).hit)


def _stop_and_edit(url, site):
    site.stop()
    site.psql(f"update articles set body = '{NEW_TEXT}' where id = {url.removeprefix('/articles/')}")
