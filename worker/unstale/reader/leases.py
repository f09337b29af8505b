"""Waiting for a page that another reader renders, and keeping one's own lease alive."""

import threading
import time
from contextlib import suppress

from unstale.store import pages
from unstale.store.keys import Address
from unstale.store.link import Link
from unstale.store.operation import Operation, Pause, Unavailable
from unstale.store.pages import LOCK_SECONDS, Denial, Lease, Page

MAX_RENDER_SECONDS = 30.0
MAX_WAIT_SECONDS = 10.0


def get_or_lease(address: Address) -> Operation[Page | Lease | Denial]:
    page = yield from pages.get(address)
    if page is None:
        return (yield from _wait(address))
    if page.unread:
        yield from pages.mark_read(address)
    return page


def _wait(address: Address) -> Operation[Page | Lease | Denial]:
    deadline, pause, renderers = time.monotonic() + MAX_WAIT_SECONDS, 0.005, set[str]()
    while True:
        # One renderer may die or be overtaken. After two, the page is not settling, and to wait on
        # would be to queue.
        patient = len(renderers) <= 2 and time.monotonic() < deadline
        found = yield from pages.lease(address, exclusive=patient)
        if isinstance(found, Lease) or found.reason not in ("busy", "stored"):
            return found
        if found.reason == "busy":
            renderers.add(found.detail)
        elif page := (yield from pages.get(address)):
            return page
        elif not patient:
            return found
        yield Pause(pause)
        pause = min(pause * 1.5, 0.05)


class Keeper:
    """Renews leases from a thread, since a render may block its own thread or event loop."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._held: dict[str, tuple[Lease, float]] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def keep(self, lease: Lease, seconds: float = MAX_RENDER_SECONDS) -> None:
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
                self._held = {id: held for id, held in self._held.items() if held[1] > time.monotonic()}
                leases = [lease for lease, _ in self._held.values()]
                if not leases:
                    self._thread = None
                    return
            with suppress(Unavailable):
                for lease in leases:
                    self._link.run(pages.renew(lease))
