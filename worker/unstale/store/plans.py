"""A plan is what the worker publishes about a route, or about a recorded statement."""

from collections.abc import Sequence
from functools import lru_cache

import msgspec

from unstale.store.inbox import Shape
from unstale.store.keys import Address, Shard
from unstale.store.operation import SHARDS, Call, Operation
from unstale.tags import Recipe, Tag


class Source(msgspec.Struct, frozen=True):
    database: str
    search_path: str
    started: str  # when the server did, which tells it from a copy


class Plan(msgspec.Struct, frozen=True, omit_defaults=True):
    recipes: tuple[Recipe, ...] = ()
    # The columns that the rules cover, by table. In a route's plan, None is all of them.
    reads: dict[str, tuple[str, ...] | None] = {}
    # The wide tags that find its pages, which go when the plan does.
    wide: tuple[Tag, ...] = ()
    # A digest of the catalog that it was compiled from, so that a migration makes it another plan.
    basis: str = ""
    # Why its pages cannot be stored, if they cannot.
    refusal: str = ""
    # The statement, if it was recorded.
    shape: Shape | None = None
    # Whether the refusal is likely to end by itself in a moment.
    passing: bool = False
    # For a route that records: where the worker looks, and so where the site must.
    source: Source | None = None


@lru_cache(maxsize=4096)
def decode_plan(encoded: bytes) -> Plan:
    return msgspec.json.decode(encoded, type=Plan)


def fetch_plans(shard: Shard, ids: Sequence[str]) -> Operation[list[Plan | None]]:
    found = yield Call(("HMGET", shard.state, *(f"plan:{id}" for id in ids)))
    return [decode_plan(encoded) if encoded else None for encoded in found]


def leave_doubt(address: Address, reason: str, detail: str, seconds: float) -> Operation[None]:
    """Notes, for `explain`, why a page is stored only briefly."""
    yield Call(("SET", (yield from _doubt_key(address)), f"{reason} {detail}", "PX", int(seconds * 1000)))


def read_doubt(address: Address) -> Operation[tuple[str, str] | None]:
    found = yield Call(("GET", (yield from _doubt_key(address))))
    reason, _, detail = (found or b"").decode(errors="replace").partition(" ")
    return (reason, detail) if reason else None


def _doubt_key(address: Address) -> Operation[str]:
    return address.shard((yield SHARDS)).key(f"doubt:{address.target}")
