"""Readers count in prometheus-client's default registry, which the site exposes as it likes."""

from functools import cache

from unstale.config import Route

try:
    from prometheus_client import Counter
except ImportError:  # a site that exposes metrics has it
    _REQUESTS = None
else:
    _REQUESTS = Counter(
        "unstale_reader_requests",
        "Requests by route pattern, result (hit, miss or bypass) and the reason for not storing.",
        ("route", "result", "reason"),
    )


def count(route: Route | None, result: str, reason: str = "") -> None:
    if _REQUESTS:
        _series(_REQUESTS, route, result, reason).inc()


@cache
def _series(counter: "Counter", route: Route | None, result: str, reason: str) -> "Counter":
    return counter.labels(route.pattern.text if route else "", result, reason)
