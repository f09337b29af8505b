"""One chaos run: traffic all the time, and rounds of faults. After each round the cache must recover."""

import multiprocessing
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from queue import Empty
from threading import Event, Thread
from time import monotonic, sleep, strftime
from types import SimpleNamespace

from tests.chaos import blog
from tests.chaos.caches import Clustered, Sentinelled
from tests.chaos.checker import Checker, Refresh
from tests.chaos.databases import Databases
from tests.chaos.edges import Edges
from tests.chaos.hosting import Hosting, SiteState
from tests.chaos.patience import PATIENCE
from tests.chaos.people import true_greeting
from tests.chaos.proxies import Proxies
from tests.chaos.readers import PROXIED, READERS, READERS_WITH_EDGE, visit
from tests.chaos.workers import Workers
from tests.chaos.writers import WRITERS, write
from unstale.demo.servers import free_port
from unstale.store.inbox import wait_until_fresh
from unstale.store.link import Link
from unstale.store.operation import Unavailable

MAX_STALENESS = 2
CALM_SECONDS = 0.5  # lets the cache fill, and a page that a fault left stale be read


class Run(ExitStack):
    """The seed fixes the faults and their order. The machine decides how they meet the traffic."""

    def __init__(self, folder, seed, cluster=False, lives=False, tell=print, edge=False):
        super().__init__()
        self._folder, self._seed, self._lives, self._tell = folder, seed, lives, tell
        self._caches = Clustered() if cluster else Sentinelled()
        self._edges = Edges() if edge else None
        self._lull, self._stop = Event(), Event()
        self.injected = Counter()
        self.slowest_recovery = 0.0

    def go(self, reads, faults, only=""):
        """Goes on until it has had that many of both, or until the first failure. Returns the checker."""
        with self:
            self._start()
            checker, rounds = self._checker, self._rounds(only)
            self._recover()
            while not checker.failures and (
                self.injected.total() < faults or checker.counts["reads"] < reads
            ):
                chosen = next(rounds)
                names = [fault.__name__ for fault, _ in chosen]
                progress = f"{self.injected.total():4} faults {checker.counts['reads']:9,} reads"
                self._tell(f"{strftime('%X')} {progress}  {', '.join(names)}")
                with ThreadPoolExecutor() as pool:
                    for running in [pool.submit(_inject, *pair) for pair in chosen]:
                        running.result()
                self.injected.update(names)
                self._workers.install()
                self._recover()
                sleep(CALM_SECONDS)
            self._await_refresh()
        self._check_coverage()
        return checker

    def _await_refresh(self):
        """A short run on a starved machine may end before the first."""
        checker, deadline = self._checker, monotonic() + PATIENCE
        while not (checker.failures or any(checker.stored_refreshes.copy().values())):
            if monotonic() > deadline:
                checker.fail("no page stored by a refresh", f"the site was asked for {checker.refreshes}")
            sleep(0.05)

    def _check_coverage(self):
        checker = self._checker
        if self._edges and not checker.counts["from the edge"]:
            checker.fail("a fault in the run itself", "Varnish kept nothing")
        if self._lives:
            if self.injected["fail_site"] and not checker.counts["through an outage"]:
                checker.fail("no page served through an outage", f"of {self.injected['fail_site']}")
            return
        if checker.counts["revalidations"]:
            checker.fail("a fault in the run itself", "pages' lives ended, which could hide a missed drop")
        if causes := checker.refreshes.keys() - {"drop", "release"}:
            checker.fail("a fault in the run itself", f"refreshes for {causes} could hide a missed drop")

    def hits(self):
        by_route = Counter()
        for target, hits in self._checker.hits.items():
            by_route[blog.route_of(target)] += hits
        return by_route

    def _start(self):
        databases, caches = self.enter_context(Databases()), self.enter_context(self._caches)
        databases.start()
        caches.start()
        self._checker = Checker(MAX_STALENESS, databases.truth, true_greeting)
        databases.checker = caches.checker = self._checker
        processes = multiprocessing.get_context("spawn")
        self._settings = settings = SimpleNamespace(
            maps=[self._folder / f"unstale-{edition}.toml" for edition in range(2)],
            edition=processes.RawValue("i"),
            site=SiteState(processes),
            database_urls={"primary": databases.url, "replica": databases.replica_url},
            redis_url=caches.url,
            origin_port=free_port(),
            proxy_ports=[free_port() for _ in range(2)],
            varnish_ports=[],
            readers=READERS_WITH_EDGE if self._edges else READERS,
            reads=processes.Queue(),
        )
        edge_line = self.enter_context(self._edges).map_line if self._edges else ""
        for edition, path in enumerate(settings.maps):
            path.write_text(
                blog.map_text(edition, settings.origin_port, MAX_STALENESS, self._lives, edge_line)
            )
        if self._edges:
            self._edges.start(settings, self._checker)
        self._workers = self.enter_context(Workers(self._folder, databases, settings, self._checker))
        self._workers.start()
        self._groups = [self._workers, databases, caches, Hosting(settings, self._checker, self._lives)]

        self._proxies = self.enter_context(Proxies(self._folder, settings, self._checker))
        self._proxies.start()
        for interface in settings.readers:
            reader = processes.Process(target=visit, args=(settings, interface, f"{self._seed} {interface}"))
            reader.start()
            self.callback(reader.join)
            self.callback(reader.kill)
        self._beside(self._collect)
        self._beside(self._sync)
        if self._edges:
            self._groups.append(self._edges)
            self._beside(self._edges.sync, self._stop)
        for number in range(WRITERS):
            self._beside(write, number, self._seed, databases, self._checker, self._lull, self._stop)
        self.callback(self._stop.set)

    def _rounds(self, only):
        """Up to three faults at once, of the workers, Postgres, Redis, the site or the edge, in turn."""
        rng, decks = random.Random(self._seed), {}
        faults = {
            group: [fault for fault in group.faults if only in fault.__name__] for group in self._groups
        }
        if not (groups := [group for group in self._groups if faults[group]]):
            raise ValueError(f"no fault has {only!r} in its name")
        while True:
            chosen = []
            for group in rng.sample(groups, min(len(groups), rng.choice([1, 2, 2, 3]))):
                decks[group] = decks.get(group) or rng.sample(faults[group], len(faults[group]))
                chosen.append((decks[group].pop(), random.Random(rng.random())))
            yield chosen

    def _recover(self):
        """Waits for a sync, and for a hit on something newly written, on every route and by every reader."""
        checker, began = self._checker, monotonic()
        syncs = checker.counts["syncs"]
        routes = set(map(blog.route_of, PROXIED)) if self._edges else blog.ROUTES
        while not checker.failures:
            self._workers.revive()
            self._proxies.check()
            hit = set()
            for (reader, target), since in checker.newest_hit.copy().items():
                if since > began:
                    hit |= {reader, blog.route_of(target)}
            if hit >= {*routes, *self._settings.readers} and checker.counts["syncs"] > syncs:
                break
            if monotonic() > began + PATIENCE:
                syncs = checker.counts["syncs"] - syncs
                checker.fail("a cache that did not recover", f"{syncs} syncs, and hits on {sorted(hit)}")
            # On a starved machine a list can change faster than it can be stored, so the writers take breaks.
            # If short ones do not help, they take long ones.
            waited = monotonic() - began
            self._lull.set() if waited // (4 if waited < 24 else 24) % 2 else self._lull.clear()
            sleep(0.05)
        self._lull.clear()
        if self.injected:
            self.slowest_recovery = max(self.slowest_recovery, monotonic() - began)

    def _collect(self):
        while not self._stop.is_set():
            with suppress(Empty):
                reads = self._settings.reads.get(timeout=0.1)
                if isinstance(reads, str):
                    self._checker.fail("a failed request", reads)
                elif isinstance(reads, Refresh):
                    self._checker.refreshed(reads)
                else:
                    self._checker.judge(reads)

    def _sync(self):
        """What `unstale sync` does, without the cost of a process each time."""
        rng = random.Random(f"{self._seed} sync")
        with closing(Link(self._settings.redis_url, "unstale", timeout=1, cooldown=0)) as link:
            while not self._stop.wait(rng.expovariate(4)):
                began = monotonic()
                with suppress(Unavailable):
                    if link.run(wait_until_fresh(10)):
                        self._checker.synced(began)

    def _beside(self, task, *arguments):
        def guarded():
            try:
                task(*arguments)
            except Exception as error:
                self._checker.fail("a fault in the run itself", repr(error))
                raise

        thread = Thread(target=guarded, daemon=True)
        thread.start()
        self.callback(thread.join, PATIENCE)


def _inject(fault, rng):
    sleep(rng.uniform(0, 0.7))
    fault(rng)
