"""Fastly's VCL services."""

from collections.abc import Sequence

from unstale.config import Map
from unstale.daemon.edge.service import PurgeFailed, Service, fill_in, passed_cookie_regex, send
from unstale.reader.edge_rules import edge_rules, site_key

# Fastly adds these before its VCL sees a request.
OWN_HEADERS = ("fastly-client-ip", "fastly-temp-xff")


def purge(url: str, token: str, keys: Sequence[str]) -> None:
    answer = send("POST", url, {"fastly-key": token, "accept": "application/json"}, {"surrogate_keys": keys})
    # It answers with the id of a purge for each key.
    if not answer.json_object().keys() >= set(keys):
        raise PurgeFailed("its answer does not list the keys. Check `url` in [edge]")


def configuration(config: Map, reader: tuple[str, int]) -> str:
    rules = edge_rules(config)
    known = dict.fromkeys([*rules.plain_headers, *OWN_HEADERS])
    return fill_in(
        "fastly.vcl",
        host=reader[0],
        port=reader[1],
        rules_id=rules.id,
        site_key=site_key(config),
        count_known="\n".join(f"if (req.http.{name}) {{ set var.known += 1; }}" for name in known),
        passed_cookie=passed_cookie_regex(rules),
    )


FASTLY = Service(
    purge=purge,
    configuration=configuration,
    most_keys=256,
    purges_per_minute=1600,  # with the burst, that stays under its 100,000 an hour
    burst=4000,
    counts_keys=True,
    fill_seconds=2,
)
