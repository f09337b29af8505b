"""A shard with a worker's session on it, and no worker."""

import redis

from unstale.config import parse_map
from unstale.store import pages, queue
from unstale.store.drops import Cause
from unstale.store.keys import Address, plan_id
from unstale.store.link import Link
from unstale.store.operation import SHARDS
from unstale.store.plans import RoutePlan
from unstale.store.scripts import FIELD_LENGTH
from unstale.store.session import Outdated, Session, sweep
from unstale.tags import ID_LENGTH, TAG_LENGTH

POSTS, WARM = parse_map(
    """
    origin = "http://127.0.0.1:1"
    routes."/posts/{id}" = { reads = [] }
    routes."/warm/{id}" = { reads = [], on_change = "render" }
    """
).routes
PLANS = {plan_id(route.id): RoutePlan(wide=(route.tag,)) for route in (POSTS, WARM)}
ENTRY = TAG_LENGTH - ID_LENGTH + FIELD_LENGTH
REFRESH = pages.Refresh(after_drop=True, unread=0, render_seconds=0.25, due=None, sample_after=None)
UPDATE = Cause("update", "public.posts", ("title",))
ONE, TWO, OTHER_RULE = "ruleAAone...", "ruleAAtwo...", "ruleBBone..."


def post(number, host="site", variant="", route=POSTS):
    return Address(route, host, f"/posts/{number}", variant)


def indexed(client, shard):
    """The tag of every entry, after checking that each is in the chunk where a search will look."""
    tags, previous = [], b""
    for chunk in client.zrange(shard.index, 0, -2):
        rule = chunk[:ID_LENGTH]
        bound, *entries = (rule + chunk[at : at + ENTRY] for at in range(ID_LENGTH, len(chunk), ENTRY))
        assert all(previous < entry <= bound for entry in entries)
        tags += (entry[:TAG_LENGTH].decode() for entry in entries)
        previous = bound
    return sorted(tags)


def outdated(*tags, cause=UPDATE):
    rules = dict.fromkeys(tag[:ID_LENGTH] for tag in tags)
    return [Outdated.of(cause, rule, [tag for tag in tags if tag.startswith(rule)]) for rule in rules]


class Cache:
    def __init__(self, url, **options):
        self.link = Link(url, "unstale", timeout=5, cooldown=0)
        self.run = self.link.run
        self.redis = redis.Redis.from_url(url)
        (self.shard,) = self.link.perform(SHARDS)
        self.open(None, **options)

    def open(self, position, identity="db", **options):
        self.session = Session(self.link, self.shard, identity, position, **options)
        self.publish(PLANS)
        self.confirm()
        return self.session.flushed

    def confirm(self):
        self.session.confirm(self.session.now(), 600)

    def publish(self, plans):
        list(self.session.publish(plans))

    def invalidate(self, *tags, cause=UPDATE):
        steps = self.session.invalidate(outdated(*tags, cause=cause))
        return [name for dropped in steps for name in dropped.names]

    def see_replicas(self, runs="first run", seconds_ago=-600):
        """They have replayed everything. By default the look also counts for the renders to come."""
        looked = self.session.now() - seconds_ago * 1_000_000
        self.run(self.session.replayed(looked, self.run(self.session.stamp()), runs))

    def lease(self, address, **options):
        return self.run(pages.lease(address, **options))

    def store(self, lease, *tags, ttl=600, content=b"content", **options):
        return self.run(pages.store(lease, tags, b"re quest", content, ttl=ttl, **options))

    def put(self, address, *tags, **options):
        assert self.store(self.lease(address), *tags, **options)

    def get(self, address):
        return self.run(pages.get(address))

    def has(self, address):
        return self.get(address) is not None

    def gather(self):
        """Returns the number of jobs, once the drops so far have been made into some."""
        while not (backlog := self.run(queue.gather())).is_whole:
            pass
        return backlog.length

    def take(self):
        return self.run(queue.take(self.shard))

    def forget_invalidations(self):
        """As if minutes had passed."""
        for _ in range(2):
            self.redis.hset(self.shard.state, "seen_since", 0)
            self.sweep()

    def sweep(self):
        cursor, cleared = self.run(sweep(self.shard, b""))
        while cursor or cleared:
            cursor, cleared = self.run(sweep(self.shard, cursor))
