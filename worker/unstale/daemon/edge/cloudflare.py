"""Cloudflare, on any plan. Its rules use no regular expression, which the cheaper plans lack."""

from collections.abc import Sequence

from unstale.config import Map
from unstale.daemon.edge.service import PurgeFailed, Service, fill_in, send
from unstale.reader.edge_rules import EdgeRules, edge_rules

# Cloudflare adds these. Its rules may see them.
OWN_HEADERS = ("cf-connecting-ip", "cf-connecting-ipv6", "cf-ipcountry")


def purge(url: str, token: str, keys: Sequence[str]) -> None:
    answer = send("POST", url, {"authorization": f"Bearer {token}"}, {"tags": keys})
    if answer.json_object().get("success") is not True:
        raise PurgeFailed("its answer does not say that it succeeded. Check `url` in [edge]")


def configuration(config: Map, reader: tuple[str, int]) -> str:
    rules = edge_rules(config)
    known = " ".join(f'"{name}"' for name in dict.fromkeys([*rules.plain_headers, *OWN_HEADERS]))
    passed = [
        *_passed_cookies(rules),
        "http.request.headers.truncated",
        'any(http.request.headers["accept"][*] contains "text/event-stream")',
        f"not all(lower(http.request.headers.names[*])[*] in {{{known}}})",
    ]
    return fill_in(
        "cloudflare.txt", host=reader[0], port=reader[1], rules_id=rules.id, passed="\n   or ".join(passed)
    )


def _passed_cookies(rules: EdgeRules) -> list[str]:
    if rules.harmless_cookies is not None:  # pass on all cookies: telling them apart takes a regex
        return ['http.cookie ne ""']
    patterns = (f"*{name.strip('*')}*".replace("**", "*") for name in rules.passed_cookies)
    return [f'http.cookie wildcard "{pattern}"' for pattern in patterns]


CLOUDFLARE = Service(
    purge=purge,
    configuration=configuration,
    most_keys=100,
    purges_per_minute=5,  # the Free plan's
    burst=25,
    counts_keys=False,
    fill_seconds=2,
)
