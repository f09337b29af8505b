from tests.store.cache import post
from unstale.store import survey
from unstale.store.scripts import PAGES_PER_CALL
from unstale.tags import digest, tag


def test_a_pages_tags_are_found_all_over_a_large_index(cache):
    rules = [digest(str(number)) for number in range(3 * PAGES_PER_CALL)]
    tags = {n: {tag(rule, [str(n)]) for rule in rules[n::2]} | {tag("shared", [])} for n in range(4)}
    for number, own in tags.items():
        cache.put(post(number), *own)
    for number, own in tags.items():
        ((address, page),) = cache.run(survey.served_copies(post(number, host="")))
        assert cache.run(survey.tags_of(address, page)) == own | {address.tag}
