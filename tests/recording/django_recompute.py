"""Renders that miss keys of Django's cache on purpose. It prints what each got, and what others get then.

Django's settings last as long as the process, so this runs in one of its own.
"""

import asyncio
import json
import sys

from django.core.cache import caches
from django.core.cache.backends.locmem import LocMemCache

from tests.recording.django_backends import configure_caches
from tests.recording.reading import install_all
from unstale.recording.python.recorder import Recorder, recording_to

KEY, OTHER, FRAGMENT = "listed:a", "other", "template.cache.a"
SHARED = {KEY: 7, OTHER: 7, FRAGMENT: 7}


class NativeAsyncCache(LocMemCache):
    """Its asynchronous methods do not go through the blocking ones."""

    async def aset(self, key, value, timeout=None, version=None):
        with recording_to(None):
            self.set(key, value, timeout, version)


def reset_version(cache):
    """As django CMS does. Its old pages are still there, under the old version."""
    if cache.get(KEY) is None:
        cache.set(KEY, 1)
    return cache.get(KEY)


def take_lock(cache):
    cache.get("listed:value")
    return [cache.add(KEY, 1), cache.add(KEY, 2), cache.touch(KEY, 0), cache.add(KEY, 3), cache.delete(KEY)]


def count_from_nothing(cache):
    cache.get_or_set(KEY, 0)
    return [cache.incr(KEY, 5), cache.decr(KEY), cache.get(KEY), cache.has_key(KEY)]


def many(cache):
    before = cache.get_many(key for key in SHARED)
    cache.set_many(dict.fromkeys(SHARED, 1))
    after = cache.get_many(SHARED)
    cache.delete_many([KEY, FRAGMENT])
    return [before, after, cache.get_many(SHARED)]


def copies(cache):
    cache.get_or_set(KEY, [1]).append(2)
    cache.set(KEY, [3], version=5)
    cache.incr_version(KEY, version=5)
    cache.set(FRAGMENT, 1, timeout=0)
    return [cache.get(KEY), cache.get(KEY, version=5), cache.get(KEY, version=6), cache.get(FRAGMENT)]


async def awaited(cache):
    missed = await cache.aget(KEY)
    await cache.aset(KEY, 1)
    await cache.aset_many({FRAGMENT: 1})
    return [
        missed,
        await cache.aincr(KEY),
        await cache.aget_or_set(KEY, 9),
        await cache.aget_many([FRAGMENT]),
    ]


def invalidate_after_write(cache, recorder):
    cache.get_or_set(KEY, 1)
    recorder.add("update posts set title = 'New'", "dollar", [])
    cache.delete(KEY)


RENDERS = {
    "reset a version": lambda cache, _: reset_version(cache),
    "take a lock": lambda cache, _: take_lock(cache),
    "count from nothing": lambda cache, _: count_from_nothing(cache),
    "many": lambda cache, _: many(cache),
    "copies": lambda cache, _: copies(cache),
    "awaited": lambda cache, _: asyncio.run(awaited(cache)),
    "a built-in prefix": lambda cache, _: [cache.get_or_set(FRAGMENT, 1), cache.get_or_set(FRAGMENT, 2)],
    "set with no miss": lambda cache, _: [cache.set(KEY, 1), cache.get(KEY)][1],
    "count with no miss": lambda cache, _: [cache.add(KEY, 0), cache.incr(KEY)],
    "awaited count": lambda cache, _: asyncio.run(cache.aincr(KEY)),
    "delete what others set": lambda cache, _: [cache.get(KEY), cache.delete(KEY)],
    "delete after a write": invalidate_after_write,
}


def outcome(cache, render):
    cache.clear()
    cache.set_many(SHARED)
    recorder = Recorder(keeps_values=True, recompute=("listed:",))
    with recording_to(recorder):
        got = render(cache, recorder)
    log = recorder.stop()
    changed = {key: cache.get(key) for key in SHARED if cache.get(key) != SHARED[key]}
    return [got, changed, [*log.doubts, *log.refusals]]


if __name__ == "__main__":
    aliases = configure_caches(*sys.argv[1:], native={"BACKEND": "__main__.NativeAsyncCache"})
    outcomes = {}
    for alias in aliases:
        cache = caches[alias]
        install_all()
        names = ["a built-in prefix"] if alias == "dummy" else RENDERS
        outcomes[alias] = {name: outcome(cache, RENDERS[name]) for name in names}
    print(json.dumps(outcomes))
