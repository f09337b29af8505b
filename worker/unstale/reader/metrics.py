"""Readers count in prometheus-client's default registry, which the site exposes as it likes."""

from functools import cache

from prometheus_client import Counter

from unstale.config import Route

_REQUESTS = Counter(
    "unstale_reader_requests",
    "Requests by route pattern, result (hit, miss or bypass) and the reason for not storing.",
    ("route", "result", "reason"),
)


@cache
def requests(route: Route | None, result: str, reason: str = "") -> Counter:
    return _REQUESTS.labels(route.pattern.text if route else "", result, reason)
