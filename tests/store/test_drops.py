"""The journal says what dropped a page, and what drops the most."""

from tests.blog import MAP, RETITLE_A, SCHEMA, A, B
from tests.harness import HOST
from tests.store.cache import ONE, POSTS, TWO, UPDATE, Cache, post
from unstale.store import pages
from unstale.store.drops import Cause, last_drop, most_dropping
from unstale.store.keys import Address
from unstale.store.purge import purge_address


def test_a_url_is_told_its_own_last_drop(cache):
    def last(address):
        drop = cache.run(last_drop(address))
        return drop and (drop.cause.kind, drop.pages)

    for address in post(1), post(1, variant="he"), post(1, host="other"), post(10):
        cache.put(address, ONE)
    assert last(post(1)) is None
    began = cache.session.now() / 1e6
    cache.run(purge_address(post(1)))
    cache.invalidate(ONE)
    assert [last(post(1, host=host)) for host in ("site", "other", "", "third")] == [
        *(("purge", 2), ("update", 1), ("update", 1), None)
    ]
    assert began <= cache.run(last_drop(post(1))).time <= cache.session.now() / 1e6

    cache.put(post(1))
    cache.run(pages.remove(post(1), cache.get(post(1))))
    cache.put(post(2))
    cache.publish({})
    assert (last(post(1)), last(post(2))) == (("check", 1), ("plan", 1))
    cache.open(cache.session.position, identity="restored")
    assert cache.run(last_drop(post(1))).cause == Cause("flush", detail="database")


def test_causes_are_ranked_by_the_pages_that_they_really_dropped(cache):
    insert, idle = Cause("insert", "public.comments"), Cause("update", "public.posts", ("views",))
    for number in range(250):  # more entries than one call reads
        cache.put(post(number), ONE)
        cache.invalidate(ONE)
        cache.invalidate(ONE, cause=idle)
    for number in range(3):
        cache.put(post(number), TWO)
    cache.invalidate(TWO, cause=insert)
    assert [(d.cause, d.pages) for d in cache.run(most_dropping([POSTS]))] == [(UPDATE, 250), (insert, 3)]
    assert cache.run(most_dropping([POSTS], seconds=0)) == []
    assert cache.run(last_drop(post(3))).cause == UPDATE


def test_a_full_journal_forgets_its_oldest_drops(redis_url):
    cache = Cache(redis_url, max_memory=2**20)
    addresses = [post(f"{number}{'x' * 1000}") for number in range(50)]
    for address in addresses:
        cache.put(address, ONE)
        cache.invalidate(ONE)
    assert [bool(cache.run(last_drop(addresses[number]))) for number in (0, 30, 49)] == [False, True, True]


def test_the_worker_names_the_table_the_columns_and_the_statement(deploy):
    site = deploy(SCHEMA, MAP)
    site.warm(A, B)
    site.write(RETITLE_A)
    route, _ = site.config.match(A)
    drop = site.link.run(last_drop(Address(route, HOST, A)))
    assert (drop.cause.kind, drop.cause.table, drop.cause.columns) == ("update", "public.posts", ("title",))
    assert drop.statements == route.reads[:1]
    assert site.link.run(last_drop(Address(route, HOST, B))) is None

    site.write(
        "insert into unstale.log (at, relation) values (now(), 'public.posts')"
    )  # as a bulk write does
    cause = site.link.run(last_drop(Address(route, HOST, B))).cause
    assert (cause.kind, cause.table, cause.detail) == ("change", "public.posts", "bulk")
