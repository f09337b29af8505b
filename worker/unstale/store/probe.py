"""Finds out whether a Redis allows what we need. Some hosted ones do not."""

from unstale.errors import Problem
from unstale.store.link import Link
from unstale.store.operation import SHARDS, Call, Unavailable
from unstale.store.scripts import script


class Forbidden(Problem):
    """Redis does not allow something that we need. Unlike an outage, this does not end by itself."""


def probe(link: Link) -> None:
    """Raises `Forbidden`, or `Unavailable` if Redis is merely down."""
    for shard in link.perform(SHARDS):
        prefix = shard.name.partition(":")[0]
        call = script("probe", shard)
        # Links use both EVAL and EVALSHA, and a host may forbid either.
        for command in ("EVAL", call.source or "", *call.command[2:]), call.command:
            try:
                refusal = link.perform(Call(command, call.source))
            except Unavailable as error:
                _explain(str(error), prefix)
            else:
                if refusal:
                    raise Forbidden(_describe_refusal(*refusal, prefix=prefix))


def _describe_refusal(what: bytes, error: bytes, *, prefix: str) -> str:
    """The message for a step that failed inside probe.lua."""
    said = error.decode(errors="replace")
    if what == b"time":
        return (
            "Redis forbids TIME in scripts, and unstale needs it to tell how old the cache is. "
            f"Allow it (+time), or use another Redis. It said: {said}"
        )
    return (
        "Redis forbids scripts to use keys that they did not declare, and unstale needs that to drop pages. "
        f"Use Redis or Valkey, with a user who may run EXISTS and use all of unstale's keys (~{prefix}*). "
        f"It said: {said}"
    )


def _explain(error: str, prefix: str) -> None:
    text = error.lower()
    if "permissions to access" in text:
        raise Forbidden(f"Redis forbids this user the keys of unstale. Allow them (~{prefix}*). {error}")
    if "permissions to run" in text or "unknown command" in text:
        raise Forbidden(
            "Redis forbids scripts, and unstale needs EVAL and EVALSHA. Allow them (+@scripting), "
            f"or use another Redis. {error.partition(', with args')[0]}"
        )
    if "maxmemory" not in text:  # the worker has work to do in a full Redis too
        raise Unavailable(error)
