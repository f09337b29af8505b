"""The triggers that one would use instead. `python -m benchmarks.rivals` is the plain listener."""

import sys
from contextlib import contextmanager, nullcontext

import psycopg
from pgcachewatch import queries
from redis import Redis

from benchmarks.lab import execute, wait_for

# Like ours, it is silent about columns that no page reads.
PLAIN_TRIGGER = """
create function tell() returns trigger language plpgsql as $$
begin
  perform pg_notify('pages', '/posts/' || old.id);
  return null;
end $$;
create trigger tell after update of id, title, body or delete on posts for each row execute function tell();
"""
BARE_LOG = "create unlogged table log (at timestamptz, relation text, before text, after text)"
BARE_TRIGGER = """
create function log() returns trigger language plpgsql as $$ begin {} return null; end $$;
create trigger log after insert or update or delete on posts for each row execute function log();
"""
BARE_INSERT = "insert into log values (clock_timestamp(), 'public.posts', old.id::text, new.id::text);"


class NoTrigger:
    running = nullcontext

    def __init__(self, lab, url):
        self.url = url


class EmptyTrigger(NoTrigger):
    """The least that any row trigger in PL/pgSQL costs."""

    def __init__(self, lab, url):
        super().__init__(lab, url)
        execute(url, BARE_TRIGGER.format(""))


class BareInsert(NoTrigger):
    """The least that any log of changes costs. It has no guard, and nothing reads it."""

    def __init__(self, lab, url):
        super().__init__(lab, url)
        execute(url, BARE_LOG, BARE_TRIGGER.format(BARE_INSERT))


class PGCacheWatch(NoTrigger):
    """Its triggers alone. No one listens, which is to its advantage."""

    def __init__(self, lab, url):
        super().__init__(lab, url)
        function = queries.create_notify_function("changes", "tell")
        execute(url, function, queries.create_after_change_trigger("tell", "posts", "tell"))


class PlainListener:
    """A NOTIFY for each row, and a process that deletes one key for each."""

    def __init__(self, lab, url):
        self.lab, self.url, self.redis = lab, url, lab.redis()
        execute(url, PLAIN_TRIGGER)

    @contextmanager
    def running(self):
        with self.lab.process(sys.executable, "-m", __name__, self.url, self.redis.url) as process:
            wait_for(lambda: self.redis.delete("listening"))
            yield process
            self.sync()

    def sync(self):
        self.redis.set("last", "")
        execute(self.url, "notify pages, 'last'")
        wait_for(lambda: not self.redis.exists("last"))

    def key(self, target):
        return target

    def fill(self, targets, body=b"<p>A page"):
        self.redis.mset(dict.fromkeys(targets, body))


def listen(database_url, redis_url):
    redis = Redis.from_url(redis_url, single_connection_client=True)
    with psycopg.connect(database_url, autocommit=True) as conn:
        conn.execute("listen pages")
        redis.set("listening", "")
        for notification in conn.notifies():
            redis.delete(notification.payload)


if __name__ == "__main__":
    listen(*sys.argv[1:])
