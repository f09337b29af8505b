"""A browser on the rig, which waits for what each of its requests leads to."""

from tests.reader.rig import BROWSER, page
from tests.waiting import eventually
from unstale.store import inbox


def visit(rig, target="/posts/a", **headers):
    response = rig.get(target, **BROWSER | headers)
    rig.settle()
    return response


def warm(rig, target="/posts/a", **headers):
    """Returns the text of every response up to the first hit."""
    responses = [visit(rig, target, **headers)]
    while responses[-1].cache != "hit":
        assert len(responses) < 8, [response.cache for response in responses]
        responses.append(visit(rig, target, **headers))
    return {response.text for response in responses}


def outdate(rig, slug="a", **headers):
    """Leaves the URL known and its page dropped, so that the next request renders it from its key."""
    warm(rig, f"/posts/{slug}", **headers)
    rig.change(slug)
    rig.site.seen.clear()


def told(notices, reason):
    return eventually(lambda: [notice.details for notice in notices if notice.reason == reason])


def all_told(rig, notices):
    """The reasons of all that readers have told the worker. The inbox is in order, so none is on its way."""
    assert rig.link.run(inbox.wait_until_fresh(30))
    return [notice.reason for notice in notices]


def greeting(asked):
    return page({"fr": "Bonjour", "de": "Hallo"}.get((asked.header("accept-language") or "")[:2], "Hello"))
