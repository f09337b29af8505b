"""An edge's rate limit on purges, as a token bucket."""

import math

from unstale.daemon.edge.service import Service


class Allowance:
    def __init__(self, service: Service, purges_per_minute: int | None, now: float) -> None:
        self._service, self._per_second = service, (purges_per_minute or service.purges_per_minute) / 60
        self._left, self._counted_at = float(service.burst), now

    def covers(self, keys: int, now: float) -> bool:
        """Whether that many keys may be purged now."""
        self._left = min(self._left + (now - self._counted_at) * self._per_second, self._service.burst)
        self._counted_at = now
        return self._left >= self._cost(keys)

    def spend(self, keys: int) -> None:
        self._left -= self._cost(keys)

    def _cost(self, keys: int) -> int:
        return keys if self._service.counts_keys else math.ceil(keys / self._service.most_keys)
