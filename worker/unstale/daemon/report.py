"""What the leading worker tells `status`."""

import msgspec

from unstale.daemon.notices import Noticed


class WorkerReport(msgspec.Struct):
    # Why it polls, if it cannot wait for NOTIFY.
    polling: str | None = None
    # Seconds from the oldest write of the latest batch until its pages were gone.
    lag: float | None = None
    # How many recorded statements have a plan.
    shapes: int = 0
    # Why recorded routes, by id, are not cached. Only the worker knows which tables their pages read.
    drift: dict[str, str] = {}
    notices: list[Noticed] = []
