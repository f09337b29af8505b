"""Renders that ask an empty cache of Django's. It prints why each page would get the short life.

Django's settings last as long as the process, so this runs in one of its own.
"""

import asyncio
import json
import sys

from django.core.cache import caches

from tests.recording.django_backends import configure_caches
from tests.recording.reading import recorded
from unstale.recording import unrecorded

KEY = "members_only"


def add_after_another_request(cache):
    with unrecorded():
        cache.add(KEY, 1)
    if cache.add(KEY, 1):  # the dummy cache, which holds nothing
        cache.get("another")


SHORT = {
    "get": lambda cache: cache.get(KEY),
    "get with a default": lambda cache: cache.get(KEY, False),
    "get_many": lambda cache: cache.get_many(iter([KEY])),
    "has_key": lambda cache: cache.has_key(KEY),
    "in": lambda cache: KEY in cache,
    "aget": lambda cache: asyncio.run(cache.aget(KEY)),
    "aget_many": lambda cache: asyncio.run(cache.aget_many([KEY])),
    "ahas_key": lambda cache: asyncio.run(cache.ahas_key(KEY)),
    "sets another key": lambda cache: (cache.get_many([KEY, "other"]), cache.set("other", 1)),
    "sets another version": lambda cache: (cache.get(KEY), cache.set(KEY, 1, 60, 2)),
    "cannot add it": lambda cache: add_after_another_request(cache),
    "deletes it": lambda cache: (cache.get(KEY), cache.delete(KEY)),
}
WHOLE = {
    "set": lambda cache: (cache.get(KEY), cache.set(KEY, 1)),
    "add": lambda cache: (KEY in cache, cache.add(KEY, 1)),
    "set_many": lambda cache: (cache.get_many([KEY, "other"]), cache.set_many({KEY: 1, "other": 1})),
    "a version": lambda cache: (cache.get(KEY, None, 2), cache.set(KEY, 1, version=2)),
    "get_or_set": lambda cache: cache.get_or_set(KEY, 1),
    "aget_or_set": lambda cache: asyncio.run(cache.aget_or_set(KEY, 1)),
    "a forced miss": lambda cache: (cache.get("template.cache.a"), cache.get_many(["template.cache.b"])),
}


def reasons(cache, render):
    cache.clear()
    log = recorded(lambda: render(cache))[1]
    return [*log.doubts, *log.refusals]


if __name__ == "__main__":
    aliases = configure_caches(*sys.argv[1:])
    outcomes = {
        alias: [{name: reasons(caches[alias], way) for name, way in ways.items()} for ways in (SHORT, WHOLE)]
        for alias in aliases
    }
    print(json.dumps(outcomes))
