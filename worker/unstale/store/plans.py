"""A plan is what the worker publishes about a route, or about a recorded statement."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import msgspec

from unstale.reasons import Bypass
from unstale.store.inbox import Shape
from unstale.store.keys import Address, Shard
from unstale.store.operation import SHARDS, Call, Operation
from unstale.store.scripts import script
from unstale.tags import Recipe, Tag


class Database(msgspec.Struct, frozen=True):
    database: str
    search_path: str
    started: str  # when the server started, which tells it from a copy of itself


class _Tagged(msgspec.Struct, frozen=True, omit_defaults=True, tag=True):
    """What all plans have in common.

    `wide` holds the wide tags that find the plan's pages, which are dropped when the plan changes or goes.
    `basis` is a digest of the catalog that it was compiled from, so that a migration changes the plan.
    """

    wide: tuple[Tag, ...] = ()
    basis: str = ""


class RoutePlan(_Tagged, frozen=True):
    """How a route's parameters make its pages' tags."""

    recipes: tuple[Recipe, ...] = ()
    # The columns that its queries cover, by table. None is all of them.
    reads: dict[str, tuple[str, ...] | None] = {}
    database: Database | None = None  # the database that the worker watches. The site must read the same
    rules: dict[str, tuple[str, ...]] = {}  # the rules' ids by query, to say which query dropped a page


class StatementPlan(_Tagged, frozen=True):
    """What the plans of recorded statements have in common."""

    ignored_tables: tuple[str, ...] = ()  # those that the statement reads, and that `[record]` leaves out


class ShapePlan(StatementPlan, frozen=True, kw_only=True):
    """How a recorded statement's values make tags."""

    shape: Shape
    recipes: tuple[Recipe, ...]
    views_use_now: bool = False  # a view or a policy that it reads through calls now()
    ages: bool = False  # it uses the current time, as sent by the site, in a way that no rule follows
    is_shuffled: bool = False  # it sorts by random()


class ReadsPlan(StatementPlan, frozen=True, kw_only=True):
    """The columns that a statement reads, by table, to check a declared route against."""

    shape: Shape
    reads: dict[str, tuple[str, ...]]
    views_use_now: bool = False


class RefusedPlan(StatementPlan, frozen=True, kw_only=True):
    """Why no page of the route, or none that ran the statement, can be stored."""

    refusal: str
    shape: Shape | None = None
    tables: tuple[str, ...] = ()  # some that the statement reads
    passing: bool = False  # the refusal is likely to end in a moment, as when a table is locked


Plan = RoutePlan | ShapePlan | ReadsPlan | RefusedPlan
decode_plan: Callable[[bytes], Plan] = lru_cache(maxsize=4096)(msgspec.json.Decoder(Plan).decode)


def fetch_plans(shard: Shard, ids: Sequence[str]) -> Operation[list[Plan | None]]:
    found = yield Call(("HMGET", shard.state, *(f"plan:{id}" for id in ids)))
    return [decode_plan(encoded) if encoded else None for encoded in found]


def all_plans(shard: Shard) -> Operation[dict[str, Plan]]:
    return {id: _read_plan(encoded) for id, encoded in (yield from state_fields(shard, "plan:")).items()}


def state_fields(shard: Shard, prefix: str) -> Operation[dict[str, bytes]]:
    """The fields of the shard's state whose names start with `prefix`, keyed by the rest of the name."""
    fields, cursor = dict[str, bytes](), None
    while cursor != 0:
        cursor, found = yield Call(("HSCAN", shard.state, cursor or 0, "MATCH", f"{prefix}*", "COUNT", 200))
        fields |= {name.decode().removeprefix(prefix): value for name, value in found.items()}
    return fields


def followed_replicas(shard: Shard) -> Operation[list[str]]:
    """The start time of each replica in the map. A reader tells them from other replicas by that."""
    runs = yield Call(("HGET", shard.state, "runs"))
    return [run.partition("/")[0] for run in (runs or b"").decode().split()]


def leave_doubt(address: Address, doubt: Bypass, seconds: float) -> Operation[None]:
    """Notes for `explain` why a page has the short life: its render read something that we cannot track."""
    shard = address.shard((yield SHARDS))
    yield script("note", shard, doubt.encode(), int(seconds * 1000), keys=(_doubt_key(shard, address),))


def read_doubt(address: Address) -> Operation[Bypass | None]:
    found = yield Call(("GET", _doubt_key(address.shard((yield SHARDS)), address)))
    return Bypass.decode(found.decode(errors="replace")) if found else None


def _read_plan(encoded: bytes) -> Plan:
    try:
        return decode_plan(encoded)
    except msgspec.DecodeError:
        # The plan is of another format, so the flush has taken its pages. An empty plan stands in for it, so
        # that the worker removes it.
        return RoutePlan()


def _doubt_key(shard: Shard, address: Address) -> str:
    return shard.key(f"doubt:{address.target}")
