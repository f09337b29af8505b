"""What the leading worker tells `status`."""

import msgspec

from unstale.daemon.notices import Noticed


class WorkerReport(msgspec.Struct):
    # Why it polls, if it cannot wait for NOTIFY.
    polling: str | None = None
    # Seconds from the oldest write of the latest batch until its pages were gone.
    lag: float | None = None
    # Pages dropped, by table and column. An insert, a delete or a widening has the column "".
    drops: dict[str, dict[str, int]] = {}
    # How many recorded statements have a plan.
    shapes: int = 0
    # Why recorded routes, by id, are not cached. Only the worker knows which tables their pages read.
    drift: dict[str, str] = {}
    notices: list[Noticed] = []

    def count_drops(self, table: str, columns: frozenset[str], pages: int) -> None:
        counts = self.drops.setdefault(table, {})
        for column in columns or ("",):
            counts[column] = counts.get(column, 0) + pages
