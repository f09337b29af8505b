"""What all the requests of one reader share."""

import time
from collections.abc import Sequence

from unstale.config import Map, Route
from unstale.reader.key import FRAGMENT_HOST, Key
from unstale.reader.leases import LeaseKeeper
from unstale.reader.memory import Memory
from unstale.reader.tally import Tally
from unstale.reasons import Bypass, Reason
from unstale.recording import Recording, want_for
from unstale.recording.reported import AgentRecording
from unstale.store import inbox
from unstale.store.link import Link
from unstale.store.operation import Operation
from unstale.store.traffic import ReaderKind

REPEAT_SECONDS = 60


class Context:
    def __init__(self, config: Map, link: Link, release: str, *, proxied: bool) -> None:
        self.config, self.proxied, self._own_release = config, proxied, release
        self.keeper, self.tally, self.memory = LeaseKeeper(link), Tally(link, self.reader_kind), Memory()
        self._next_reminder: dict[tuple[Route, Reason], float] = {}
        # Under the proxy: the release that the site's agent reports, or why there is no agent.
        self.agent: str | Bypass = Bypass(Reason.NO_AGENT, "UNSTALE_AGENT_SECRET is not set")
        if not proxied:
            want_for(config)

    @property
    def why_no_log(self) -> Bypass | None:
        """Why renders have no log, or None if they have one.

        Only a proxy whose site has no agent lacks it.
        """
        return self.agent if self.proxied and isinstance(self.agent, Bypass) else None

    def reader_kind(self) -> ReaderKind:
        if not self.proxied:
            return "middleware"
        # A site that has not answered the proxy's greeting yet is presumed to have an agent.
        has_no_agent = isinstance(self.agent, Bypass) and self.agent.reason is Reason.NO_AGENT
        return "bare-proxy" if has_no_agent else "agent"

    @property
    def release(self) -> str:
        return self.agent if isinstance(self.agent, str) else self._own_release

    def new_recording(self, key: Key) -> Recording | AgentRecording | None:
        route, params = key.target.route, key.target.params
        if not self.proxied:
            return Recording(self.config, route, params, fragment=key.address.host == FRAGMENT_HOST)
        # A recorded route must have a log, even if the agent has gone since the key was made.
        if route.record or not self.why_no_log:
            return AgentRecording(self.config, params, key.variant.release)
        return None

    def remind(self, route: Route, reason: Reason, details: Sequence[str]) -> Operation[None]:
        """Sends the worker a notice for its log and `status`.

        At most once a minute for a route and a reason.
        """
        if time.monotonic() >= self._next_reminder.get((route, reason), 0):
            self._next_reminder[route, reason] = time.monotonic() + REPEAT_SECONDS
            yield from inbox.post(inbox.Notice(route.id, reason, list(details)))
