"""A render in another process, whose agent reports the log. `proxy/agent.py` does the talking."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

import msgspec

from unstale.config import Map
from unstale.reasons import Bypass, Reason
from unstale.recording import Dependencies, settle
from unstale.recording.calls import logged_calls, merge_calls
from unstale.recording.log import RenderLog
from unstale.recording.releases import KeyRelease
from unstale.store.operation import Operation
from unstale.store.pages import Lease

MAX_LOG_BYTES = 1_000_000


class LookupReport(msgspec.Struct):
    """What a render has looked up so far. The fields are those of `RenderLog`."""

    headers: set[str] | None = None
    cookies: set[str] | None = None
    parameters: set[str] | None = None
    address: bool = False
    needs_fill: bool = False
    personal: bool = False


class Acknowledgement(msgspec.Struct):
    """What an agent says in the head of a response that will end with a log."""

    nonce: str
    release: str
    length: int | None = None  # of the site's own body
    encoding: str = ""  # the site's own Content-Encoding
    framework: str = ""
    unfit: str = ""  # why the agent cannot watch the framework that served the request
    lookups: LookupReport | None = None  # only from an agent that will report any later ones
    default_cache_control: str | None = (
        None  # the response's, if it is the framework's word and not the site's
    )
    fill_cookies: set[str] = set()  # those that a fill sets again for each visitor


class AgentRecording:
    """What the proxy has in place of a middleware's `Recording`. The log comes from the site's agent."""

    def __init__(self, config: Map, params: Mapping[str, str], release: str) -> None:
        self._config, self._params, self._release = config, params, KeyRelease(release)
        self.log = RenderLog(0, by_agent=True)  # until it comes, the render may have read anything
        # Why the response cannot be taken for the real page, given what has arrived so far.
        self.fault: Bypass | None = Bypass(Reason.NO_AGENT, "none answered this request")
        self.said = Acknowledgement(nonce="", release="")

    @contextmanager
    def active(self) -> Iterator[None]:
        token = awaited.set(self)
        try:
            yield
        finally:
            awaited.reset(token)

    def acknowledge(self, said: Acknowledgement) -> None:
        self.said, self.log.framework, self.fault = said, said.framework, None
        if said.unfit:
            self.fault = Bypass(Reason.UNFIT_LIBRARY, said.unfit)
        if said.lookups:
            self._note(said.lookups)
        if not self._release.is_of_site(said.release):
            self._fail("another release of the site answered")

    def receive_report(self, encoded: bytes | bytearray) -> None:
        try:
            self._note(msgspec.json.decode(encoded, type=LookupReport))
        except (ValueError, RecursionError):
            self._note(LookupReport())  # the render may have read anything
            self._fail("a report of the agent's is malformed")

    def receive(self, encoded: bytes | bytearray) -> None:
        try:
            log = msgspec.json.decode(encoded, type=RenderLog) if len(encoded) <= MAX_LOG_BYTES else None
            if log:
                merge_calls(log)
                self._check_api_releases(log)
        except (ValueError, RecursionError):  # the message may quote a value
            log = None
        if log is None:
            return self._fail("the agent's log is missing, malformed or too long")
        self.log = msgspec.structs.replace(log, csrf_tokens=[], by_agent=True, framework=self.log.framework)
        self.fault = self.fault or log.fault
        if (log.needs_fill or self.said.fill_cookies) and not log.fill:
            self._fail("the agent's log lacks the note for a fill")
        return None

    def stop(self) -> None:
        """Does nothing: the agent finishes the log itself."""

    def dependencies(self, lease: Lease) -> Operation[Dependencies | Bypass]:
        return settle(self.log, self._config, lease, self._params)

    def _check_api_releases(self, log: RenderLog) -> None:
        """Unless the key holds an API's release, the page would outlive that API's next deploy."""
        for call in logged_calls(log):
            if self._release.holds_api(call.release):
                continue
            if self._release.lacks_an_api:
                log.doubts.setdefault(
                    Reason.SERVICE, f"the API at {call.origin} does not answer the greeting"
                )
            else:
                self._fail(f"another release of the API at {call.origin} answered")

    def _note(self, report: LookupReport) -> None:
        self.log = msgspec.structs.replace(self.log, **msgspec.structs.asdict(report))

    def _fail(self, detail: str) -> None:
        self.fault = self.fault or Bypass(Reason.ERROR, detail)


# The recording of the request that the proxy is now sending to the site.
awaited: ContextVar[AgentRecording | None] = ContextVar("unstale.awaited", default=None)
