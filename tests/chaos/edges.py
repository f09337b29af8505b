"""A Varnish before each proxy, and what befalls the purges on their way there."""

from contextlib import ExitStack, closing, suppress
from math import inf
from time import monotonic, sleep

from tests.edge.maps import edge_line
from tests.edge.servers import Relay, Varnish
from unstale.config import load_map
from unstale.daemon.edge import varnish
from unstale.store.edge import wait_until_purged
from unstale.store.inbox import wait_until_fresh
from unstale.store.link import Link
from unstale.store.operation import Unavailable


class Edges(ExitStack):
    def __enter__(self):
        self._relay = self.enter_context(Relay())
        self.map_line = edge_line(url=self._relay.url)
        self._deceived_until = 0  # a page whose purge was lost may be at the edge until then
        return self

    def start(self, settings, checker):
        self._redis_url, self._checker = settings.redis_url, checker
        for path, port in zip(settings.maps, settings.proxy_ports, strict=True):
            server = self.enter_context(Varnish(varnish.configuration(load_map(path), ("127.0.0.1", port))))
            settings.varnish_ports.append(server.port)
        self._relay.ports = settings.varnish_ports

    @property
    def faults(self):
        return [self.lose_purges, self.delay_purges, self.refuse_purges]

    def lose_purges(self, rng):
        """The worker is told that they worked. Each fault outlasts the bound, which alone must then hold."""
        self._deceived_until, self._relay.loses = inf, True
        sleep(self._checker.bound + rng.uniform(0.5, 1.5))
        self._relay.loses = False
        self._deceived_until = monotonic() + self._checker.bound

    def delay_purges(self, rng):
        self._relay.delay = rng.uniform(0.5, 1.5) * self._checker.bound
        sleep(self._checker.bound + rng.uniform(0.5, 1.5))
        self._relay.delay = 0

    def refuse_purges(self, rng):
        self._relay.refuses = True
        sleep(self._checker.bound + rng.uniform(0.5, 1.5))
        self._relay.refuses = False

    def sync(self, stop):
        """What `unstale sync` does with an edge. It can promise nothing of one that lies."""
        with closing(Link(self._redis_url, "unstale", timeout=1, cooldown=0)) as link:
            while not stop.wait(0.1):
                began = monotonic()
                with suppress(Unavailable):
                    is_done = link.run(wait_until_fresh(5)) and link.run(wait_until_purged(5))
                    if is_done and began > self._deceived_until:
                        self._checker.synced_with_edge(began)
