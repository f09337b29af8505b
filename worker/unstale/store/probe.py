"""Finds out whether a Redis allows what we need. Some hosted ones do not."""

from unstale.errors import Problem
from unstale.store.link import Link
from unstale.store.operation import SHARDS, Call, Unavailable
from unstale.store.scripts import script


class Forbidden(Problem):
    """Waiting will not help."""


def probe(link: Link) -> None:
    """Raises `Forbidden`, or `Unavailable` if Redis is merely down."""
    for shard in link.perform(SHARDS):
        call = script("probe", shard)
        for command in ("EVAL", call.source or "", *call.command[2:]), call.command:
            try:
                refusal = link.perform(Call(command, call.source))
            except Unavailable as error:
                _explain(str(error), shard.name.partition(":")[0])
            else:
                if refusal:
                    raise Forbidden(
                        "Redis forbids TIME in scripts, and unstale needs it to tell how old the cache is. "
                        f"Allow it (+time), or use another Redis. It said: {refusal.decode(errors='replace')}"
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
