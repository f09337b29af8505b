"""What all the requests of one reader share."""

import time
from collections.abc import Sequence

from unstale.config import Map, Route
from unstale.reader.key import FRAGMENT_HOST, Key
from unstale.reader.leases import Keeper
from unstale.reader.metrics import Tally
from unstale.reader.render import Render
from unstale.reasons import Bypass, Reason
from unstale.recording import Recording, install
from unstale.recording.reported import AgentRecording
from unstale.store import inbox
from unstale.store.link import Link
from unstale.store.operation import Operation

REPEAT_SECONDS = 60


class Context:
    def __init__(self, config: Map, link: Link, *, proxied: bool) -> None:
        self.config, self._proxied = config, proxied
        self.keeper, self.tally = Keeper(link), Tally(link)
        self._told: dict[tuple[Route, Reason], float] = {}
        # Under the proxy: the release that the site's agent reports, or why there is no agent.
        self.agent: str | Bypass = Bypass(Reason.NO_AGENT, "UNSTALE_AGENT_SECRET is not set")
        if not proxied:
            install()

    def render(self, key: Key, *, own: bool = False, gzip: bool = False) -> Render:
        route, params, fragment = key.target.route, key.target.params, key.address.host == FRAGMENT_HOST
        recording: Recording | AgentRecording | None = None
        if not self._proxied:
            recording = Recording(self.config, route, params, fragment=fragment)
        elif route.record or isinstance(self.agent, str):  # the agent may have gone since the key was made
            recording = AgentRecording(self.config, params, key.variant.release)
        return Render(key, recording, own=own, gzip=gzip)

    def tell(self, route: Route, reason: Reason, details: Sequence[str]) -> Operation[None]:
        """For the worker's log and metrics, and for `status`."""
        return inbox.post(inbox.Notice(route.id, reason, list(details)))

    def remind(self, route: Route, reason: Reason, details: Sequence[str]) -> Operation[None]:
        """Likewise, for what every request may meet."""
        if details and time.monotonic() >= self._told.get((route, reason), 0):
            self._told[route, reason] = time.monotonic() + REPEAT_SECONDS
            yield from self.tell(route, reason, details)
