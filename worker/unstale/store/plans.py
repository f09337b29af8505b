"""A plan is what the worker publishes about a route, or about a recorded statement."""

from collections.abc import Sequence
from functools import lru_cache

import msgspec

from unstale.store.keys import Shard
from unstale.store.operation import Call, Operation
from unstale.tags import Recipe, Tag


class Plan(msgspec.Struct, frozen=True, omit_defaults=True):
    recipes: tuple[Recipe, ...] = ()
    # The columns that the rules cover, by table. None is all of them.
    reads: dict[str, tuple[str, ...] | None] = {}
    # The wide tags that find its pages, which go when the plan does.
    wide: tuple[Tag, ...] = ()
    # A digest of the catalog that it was compiled from, so that a migration makes it another plan.
    basis: str = ""
    # Why its pages cannot be stored, if they cannot.
    refusal: str = ""
    # The statement, if it was recorded.
    sql: str = ""


@lru_cache(maxsize=4096)
def decode_plan(encoded: bytes) -> Plan:
    return msgspec.json.decode(encoded, type=Plan)


def fetch_plans(shard: Shard, ids: Sequence[str]) -> Operation[list[Plan | None]]:
    found = yield Call(("HMGET", shard.state, *(f"plan:{id}" for id in ids)))
    return [decode_plan(encoded) if encoded else None for encoded in found]
