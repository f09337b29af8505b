"""Waiting for a page that another reader renders, and keeping one's own lease alive."""

import threading
import time
from contextlib import suppress

from unstale.store import pages
from unstale.store.link import Link
from unstale.store.operation import Operation, Pause, Unavailable
from unstale.store.pages import LOCK_SECONDS, Denial, Lease

MAX_RENDER_SECONDS = 30.0
MAX_WAIT_SECONDS = 10.0


class Patience:
    """One request's waiting for other readers."""

    def __init__(self) -> None:
        self.asked = 0  # when it first found another at work, by Redis's clock
        self._deadline, self._pause = time.monotonic() + MAX_WAIT_SECONDS, 0.005
        self._renderers: set[str] = set()

    def left(self, *, new_url: bool = False) -> bool:
        """A URL's first check and its first render are two. A third renderer means that one has died, or that
        the page is not settling, and to wait behind a fourth would be to queue. If a URL is still new after
        one check, there is nothing to hope from the next."""
        return len(self._renderers) <= (1 if new_url else 3) and time.monotonic() < self._deadline

    def wait(self, denial: Denial) -> Operation[None]:
        if denial.reason == "busy":
            self._renderers.add(denial.detail)
            self.asked = self.asked or denial.time
        yield Pause(self._pause)
        self._pause = min(self._pause * 1.5, 0.05)


class Keeper:
    """Renews leases from a thread, since a render may block its own thread or event loop."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._held: dict[str, tuple[Lease, float]] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def keep(self, lease: Lease, seconds: float) -> None:
        """For that long. Then the lock is given up, and those who wait go on."""
        if not lease.holder:
            return
        with self._lock:
            self._held[lease.holder] = lease, time.monotonic() + seconds
            if not (self._thread and self._thread.is_alive()):  # a fork leaves it behind
                self._thread = threading.Thread(target=self._renew, name="unstale-leases", daemon=True)
                self._thread.start()

    def drop(self, lease: Lease) -> None:
        with self._lock:
            self._held.pop(lease.holder, None)

    def _renew(self) -> None:
        while True:
            time.sleep(LOCK_SECONDS / 4)
            with self._lock:
                if not self._held:
                    self._thread = None
                    return
                leases = [lease for lease, _ in self._held.values()]
                self._held = {id: held for id, held in self._held.items() if held[1] > time.monotonic()}
                steps = [
                    (pages.renew if lease.holder in self._held else pages.release)(lease) for lease in leases
                ]
            with suppress(Unavailable):
                for step in steps:
                    self._link.run(step)
