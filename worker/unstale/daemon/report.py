"""What the leading worker tells `status`."""

import time

import msgspec

FORGET_SECONDS = 600
MAX_LISTED = 50  # forgotten reads of one route


class WorkerReport(msgspec.Struct):
    # Why it polls, if it cannot wait for NOTIFY.
    polling: str | None = None
    # Seconds from the oldest write of the latest batch until its pages were gone.
    lag: float | None = None
    # Pages dropped, by table and column. An insert, a delete or a widening has the column "".
    drops: dict[str, dict[str, int]] = {}
    # How many recorded statements have a plan.
    shapes: int = 0
    # By route: the tables and columns that its renders read and its map does not, and when they last did.
    forgotten: dict[str, dict[str, float]] = {}

    def note_forgotten(self, route: str, reads: list[str]) -> list[str]:
        """Returns those that are news."""
        known = self.forgotten[route] = self.lately_forgotten().get(route, {})
        news = [name for name in reads if name not in known][: MAX_LISTED - len(known)]
        known |= {name: time.time() for name in reads if name in known or name in news}
        return news

    def lately_forgotten(self) -> dict[str, dict[str, float]]:
        since = time.time() - FORGET_SECONDS
        return {
            route: recent
            for route, reads in self.forgotten.items()
            if (recent := {name: seen for name, seen in reads.items() if seen > since})
        }

    def count_drops(self, table: str, columns: frozenset[str], pages: int) -> None:
        counts = self.drops.setdefault(table, {})
        for column in columns or ("",):
            counts[column] = counts.get(column, 0) + pages
