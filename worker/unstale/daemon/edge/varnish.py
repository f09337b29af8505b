"""Varnish 7, with the `header` and `xkey` modules of varnish-modules."""

from collections.abc import Sequence

from unstale.config import Map
from unstale.daemon.edge.service import PurgeFailed, Service, any_of, fill_in, passed_cookie_regex, send
from unstale.reader.edge_rules import SITE_HEADERS, EdgeRules, edge_rules, site_key
from unstale.reader.headers import BYPASSING, CREDENTIAL

SLOWEST_FILL_SECONDS = 0.5  # the VCL keeps nothing that took longer to fetch


def purge(url: str, token: str, keys: Sequence[str]) -> None:
    answer = send("PURGE", url, {"authorization": f"Bearer {token}", "surrogate-key": " ".join(keys)})
    if "unstale-purged" not in answer.headers:
        raise PurgeFailed("it purged nothing. Load the VCL that `unstale edge` prints")


def configuration(config: Map, reader: tuple[str, int]) -> str:
    rules = edge_rules(config)
    varied = (*SITE_HEADERS, *rules.keyed_headers)
    return fill_in(
        "varnish.vcl",
        host=reader[0],
        port=reader[1],
        rules_id=rules.id,
        site_key=site_key(config),
        known_header=_known_header_regex(rules),
        passed_cookie=passed_cookie_regex(rules),
        collect="\n".join(f"  std.collect(bereq.http.{name});" for name in varied),
        slowest_fill=SLOWEST_FILL_SECONDS,
    )


def _known_header_regex(rules: EdgeRules) -> str:
    """Matches a known header's name and colon. A wildcard never matches a name that may be a credential."""
    wild = any_of((name for name in rules.harmless_headers if "*" in name), "[^:]*")
    credential = f"[^:]*?(?:{CREDENTIAL.pattern.replace('$', ':')})|{any_of(BYPASSING, '')}:"
    return f"{any_of(rules.plain_headers, '')}:|(?!{credential}){wild}:"


VARNISH = Service(
    purge=purge,
    configuration=configuration,
    most_keys=256,  # a header may have 8 kB
    purges_per_minute=30_000,  # it has no limit, but each purge takes a connection
    burst=500,
    counts_keys=False,
    fill_seconds=SLOWEST_FILL_SECONDS + 0.25,
)
