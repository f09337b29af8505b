"""A browser on the rig, which waits for what each of its requests leads to."""

from tests.reader.rig import BROWSER, page
from tests.waiting import eventually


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


def told(notices, reason):
    return eventually(lambda: [notice.details for notice in notices if notice.reason == reason])


def greeting(seen):
    return page({"fr": "Bonjour", "de": "Hallo"}.get(seen.headers.get("accept-language", "")[:2], "Hello"))
