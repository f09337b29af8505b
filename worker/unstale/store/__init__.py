"""Keys, Lua and shards: all that knows Redis.

Invariants:

- A page is served only while it carries the shard's token and its route's token, and `live` exists.
- Each invalidation and new plan gets a stamp, a number that only grows, and a lease notes the latest.
  A page is stored only if none of its tags or plans has a later one.
- Every page has one record, which holds its name. The index leads from a tag to records, so a tag of a
  page that is gone finds nothing.
- Only the worker creates a shard's state. A script that finds part of it missing ends all serving,
  and the worker flushes. One that finds the state of another format changes nothing.
- Each call of the worker carries its session and the counter that it last saw, so a shard that went
  backwards, or a worker that was replaced, is refused.
"""
