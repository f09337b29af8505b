"""What a render under a middleware depends on."""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from unstale.config import Map, Route
from unstale.reader.messages import Refusal
from unstale.store.operation import Operation
from unstale.store.pages import Lease
from unstale.tags import Tag, page_tags


class Dependencies(NamedTuple):
    tags: Collection[Tag]
    shapes: Collection[str]  # the ids of the recorded plans that made some of the tags
    ttl: float


def declared(lease: Lease, params: Mapping[str, str]) -> Dependencies:
    """What the map says, which is all that the proxy can know."""
    return Dependencies(page_tags(lease.plan.recipes, params), (), lease.address.route.ttl)


class Recording:
    """One render of one page."""

    def __init__(self, config: Map, route: Route, params: Mapping[str, str]) -> None:
        self._config, self._route, self._params = config, route, params

    def active(self) -> AbstractContextManager[object]:
        """Entered whenever the site's code runs: under WSGI, again for each part of the body."""
        return nullcontext()

    def dependencies(self, lease: Lease) -> Operation[Dependencies | Refusal]:
        """Called once, when the body is whole. Under ASGI that is still inside `active`."""
        yield from ()
        if self._route.record:
            return Refusal("recorded", seconds=10)
        return declared(lease, self._params)
