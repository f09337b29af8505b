"""A render in another process, whose agent reports the log. `proxy/agent.py` does the talking."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

import msgspec

from unstale.config import Map
from unstale.reasons import ERROR_SKIP_SECONDS, Bypass, Reason
from unstale.recording import Dependencies, settle
from unstale.recording.log import RenderLog
from unstale.store.operation import Operation
from unstale.store.pages import Lease

MAX_LOG_BYTES = 1_000_000

# Next.js sends this with every dynamic page, so it is not the site's word.
_NEXT_DEFAULT = ("cache-control", "private, no-cache, no-store, max-age=0, must-revalidate")


class Acknowledgement(msgspec.Struct):
    """What an agent says in the head of a response that will end with a log."""

    nonce: str
    release: str
    length: int | None = None  # of the site's own body
    encoding: str = ""  # the site's own Content-Encoding
    headers: set[str] | None = None  # those that the render has looked up so far
    framework: str = ""


class AgentRecording:
    """It stands where a middleware has a `Recording`."""

    def __init__(self, config: Map, params: Mapping[str, str], release: str) -> None:
        self._config, self._params, self._release = config, params, release
        self.is_next_page = False
        self.log = RenderLog(0)  # until it comes, the render may have read any cookie
        # Why the response shows nothing of the page, so far as it has come.
        self.fault: Bypass | None = Bypass(Reason.NO_AGENT, "none answered this request", ERROR_SKIP_SECONDS)

    @contextmanager
    def active(self) -> Iterator[None]:
        token = awaited.set(self)
        try:
            yield
        finally:
            awaited.reset(token)

    def acknowledge(self, said: Acknowledgement) -> None:
        self.is_next_page, self.log.headers, self.fault = said.framework == "next", said.headers, None
        if said.release != self._release:
            self._fail("another release of the site answered")

    def receive(self, encoded: bytes | bytearray) -> None:
        try:
            log = msgspec.json.decode(encoded, type=RenderLog) if len(encoded) <= MAX_LOG_BYTES else None
        except (ValueError, RecursionError):  # the message may quote a value
            log = None
        if log is None:
            return self._fail("the agent's log is missing, malformed or too long")
        self.log = msgspec.structs.replace(log, csrf_tokens=[])
        self.fault = self.fault or log.fault
        return None

    def is_frameworks_own(self, name: str, value: str) -> bool:
        return self.is_next_page and (name, value) == _NEXT_DEFAULT

    def stop(self) -> None:
        """The agent has done that."""

    def dependencies(self, lease: Lease) -> Operation[Dependencies | Bypass]:
        return settle(self.log, self._config, lease, self._params)

    def _fail(self, detail: str) -> None:
        self.fault = self.fault or Bypass(Reason.ERROR, detail, ERROR_SKIP_SECONDS)


# The recording for which the site is being asked.
awaited: ContextVar[AgentRecording | None] = ContextVar("unstale.awaited", default=None)
