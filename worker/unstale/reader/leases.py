"""A lease is the right to render a page. Its lock makes others wait, and soon ends unless it is renewed."""

import threading
import time
from contextlib import suppress

from unstale.store import pages
from unstale.store.link import Link
from unstale.store.operation import Unavailable
from unstale.store.pages import LOCK_SECONDS, Lease

MAX_RENDER_SECONDS = 30.0


class LeaseKeeper:
    """Renews leases from a thread, since a render may block its own thread or event loop."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._held: dict[str, tuple[Lease, float]] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def keep(self, lease: Lease, seconds: float) -> None:
        """Renews the lease's lock for `seconds`. Then the lock is released, and those who wait go on."""
        if not lease.holder:
            return
        with self._lock:
            self._held[lease.holder] = lease, time.monotonic() + seconds
            if not (self._thread and self._thread.is_alive()):  # a fork does not copy the thread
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
