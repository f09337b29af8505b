"""Dropping pages by hand. It needs no worker."""

from unstale.config import Route
from unstale.store.drops import Cause, CauseKind
from unstale.store.keys import Address, Shard
from unstale.store.operation import SHARDS, Operation
from unstale.store.scripts import script
from unstale.tags import ID_LENGTH, Tag


def purge_address(address: Address, kind: CauseKind = "purge") -> Operation[int]:
    """Drops every variant of the address. With no host, on every host."""
    only = address.host and address.host + address.target
    return (yield from _purge(address.shard((yield SHARDS)), address.tag, kind, only))


def purge_route(route: Route | None) -> Operation[int]:
    """Drops every page of the route, or with None every page."""
    dropped = 0
    for shard in (yield SHARDS):
        dropped += yield from _purge(shard, route.tag if route else "", "purge", "")
    return dropped


def _purge(shard: Shard, tag: Tag, kind: CauseKind, only: str) -> Operation[int]:
    total, finished, cursor = 0, 0, b""
    group = Cause(kind).encode(), tag[:ID_LENGTH], tag[ID_LENGTH:], 0
    while not finished:
        _, finished, cursor, names, _ = yield script("invalidate", shard, "", 0, only, cursor, *group)
        total += len(names.split())
    return total
