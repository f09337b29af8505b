"""What befalls the site itself: outages and deploys. The readers' processes follow its shared values."""

import random
from math import inf
from time import monotonic, sleep

from tests.chaos.patience import PATIENCE, insist, is_listening

UP, ERRORS, REFUSING = range(3)


class SiteState:
    def __init__(self, processes):
        self.health = processes.RawValue("i", UP)
        self.failed_until = processes.RawValue("d")
        self.newest_release = processes.RawValue("i", 1)
        self.old_share = processes.RawValue("d")  # of requests, which go to the release before it

    def pick_release(self):
        return str(self.newest_release.value - (random.random() < self.old_share.value))


class Hosting:
    def __init__(self, settings, checker, lives):
        self._site, self._port = settings.site, settings.origin_port
        self._checker, self._lives = checker, lives

    @property
    def faults(self):
        return [self.fail_site, self.deploy]

    def fail_site(self, rng):
        """It outlasts a first life. Another fault may leave no page to serve, so the first is repeated."""
        health, seconds = rng.choice([ERRORS, REFUSING]), self._checker.bound + rng.uniform(0.5, 2)
        deadline = monotonic() + PATIENCE
        self._outage(health, seconds)
        while self._lives and not self._checker.counts["through an outage"] and monotonic() < deadline:
            sleep(seconds)
            self._outage(health, seconds)

    def deploy(self, rng):
        """The new release takes the traffic by steps, beside the old."""
        self._site.old_share.value = 0.7
        self._site.newest_release.value += 1
        for share in (0.3, 0):
            sleep(rng.uniform(0.5, 1.5))
            self._site.old_share.value = share

    def _outage(self, health, seconds):
        self._site.failed_until.value = inf
        self._site.health.value = health
        sleep(seconds)
        self._site.health.value = UP
        insist(lambda: is_listening(self._port))
        self._site.failed_until.value = monotonic()
