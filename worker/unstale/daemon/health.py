"""What /readyz answers. A worker is ready only while each of its checks has passed lately."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from unstale.daemon.tasks import describe


class Health:
    def __init__(self, *checks: str) -> None:
        """Takes the checks' names. While all pass, /readyz shows the state of the first."""
        self._checks = dict.fromkeys(checks, ("starting", 0.0))  # what it found, and until when that holds

    def passed(self, check: str, until: float, state: str = "") -> None:
        self._checks[check] = state, until

    @contextmanager
    def checking(self, check: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._checks[check] = describe(error), 0.0
            raise

    def readiness(self) -> tuple[bool, str]:
        checks = list(self._checks.values())
        for state, until in checks:
            if time.monotonic() > until:
                return False, "behind" if until else state
        return True, checks[0][0]
