"""The agent for Python, as docs/agents.md describes one. `wsgi.py` and `asgi.py` do its I/O."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple

import msgspec

from unstale.config.environment import agent_secret
from unstale.reasons import Reason
from unstale.recording.log import ALL, RenderLog
from unstale.recording.protocol import (
    AGENT_HEADER,
    CLUES_HEADER,
    GREETING,
    OFF_HEADER,
    REPORTS_HEADER,
    Asking,
    verify,
)
from unstale.recording.python import hooks
from unstale.recording.python.recorder import Recorder, recording_to
from unstale.recording.reported import MAX_LOG_BYTES
from unstale.release import find_release

Headers = list[tuple[str, str]]

OUR_HEADERS = (AGENT_HEADER, REPORTS_HEADER, OFF_HEADER, CLUES_HEADER)  # which the site must never see
# Some caches rank these above Cache-Control.
_LIFETIME_HEADER = re.compile(r".+-cache-control|(surrogate|edge)-control|(x-accel-)?expires", re.IGNORECASE)


class Greeted(NamedTuple):
    """The agent answers a greeting itself, with a 204."""

    headers: Headers


class Agent:
    def __init__(self, off: Iterable[str], recompute: Iterable[str]) -> None:
        self._secret, self._recompute = agent_secret(), tuple(recompute)
        if self._secret:
            self._release = find_release()
            hooks.want_for_agent(off)

    def meet(self, method: str, target: str, ours: Mapping[str, str]) -> "Greeted | Answer | None":
        """Decides what to do with a request: answer a greeting, record it, or (None) leave it alone.

        `ours` holds those of OUR_HEADERS that the request has.
        """
        asking = self._secret and verify(self._secret, ours.get(AGENT_HEADER, ""), method, target)
        if not asking:
            return None
        if target.partition("?")[0] == GREETING:
            said = json.dumps({"nonce": asking.nonce, "release": self._release})
            return Greeted([(AGENT_HEADER, said), ("cache-control", "no-store")])
        if method == "HEAD" or not (asking.is_call or method == "GET"):
            return None
        nonce, *names = ours.get(OFF_HEADER, "").split(" ")
        if nonce == asking.nonce:
            hooks.turn_off(names)
        takes_reports = ours.get(REPORTS_HEADER) == asking.nonce and not asking.is_call
        answer = Answer(asking, self._release, self._recompute, takes_reports=takes_reports)
        if ours.get(CLUES_HEADER) == asking.nonce and answer.watched_log:
            answer.watched_log.clues = []
        return answer


class Answer:
    """One recorded request. A driver passes its response through `head`, `part` and `ending`."""

    def __init__(
        self, asking: Asking, release: str, recompute: tuple[str, ...], *, takes_reports: bool
    ) -> None:
        self._asking, self._release, self._takes_reports = asking, release, takes_reports
        self._marker = b"\0" + asking.nonce.encode()
        self._installed = hooks.install()
        self._recorder = Recorder(keeps_values=True, recompute=recompute)
        self._is_promised = False
        self._reported: dict[str, object] | None = None  # the lookups that the proxy has heard of
        self._sent = 0
        self.length: int | None = None  # of the site's own body, if it said

    @property
    def watched_log(self) -> RenderLog | None:
        """The log for the request's lookups. None for a call, whose request is a site's and no visitor's."""
        return None if self._asking.is_call else self._recorder.log

    def active(self) -> AbstractContextManager[object]:
        """Entered whenever the site's code runs."""
        return recording_to(self._recorder)

    def head(self, status: int, headers: Headers) -> Headers:
        own = {name.lower(): value for name, value in headers}
        is_endless = own.get("content-type", "").startswith("text/event-stream")
        self._is_promised = status not in (204, 304) and not is_endless
        if not self._is_promised:
            self.stop()
            return headers
        hooks.charge_for_absences(self._recorder)
        length = own.get("content-length", "").strip()
        self.length = int(length) if length.isdecimal() else None
        said: dict[str, object] = {"nonce": self._asking.nonce, "release": self._release}
        said |= {"length": self.length, "encoding": _joined(headers, "content-encoding")}
        if self._takes_reports:
            said["lookups"] = self._reported = self._lookups()
        replaced = {}
        if self._asking.is_call:  # a cache in front of an API must not give the log to a stranger
            said["cache_control"] = _joined(headers, "cache-control") or None
            replaced["cache-control"] = "no-store"
            headers = [header for header in headers if not _LIFETIME_HEADER.fullmatch(header[0])]
        replaced[AGENT_HEADER] = json.dumps(said)
        kept = [header for header in headers if header[0].lower() not in (*replaced, "content-length")]
        return kept + list(replaced.items())

    def part(self, body: bytes) -> bytes:
        """The bytes to send for a part of the body.

        If the render has made new lookups, a report of them goes first, since this part may show their
        values.
        """
        self._sent += len(body)
        if not (body and self._is_promised and self._reported) or self._reported == self._lookups():
            return body
        self._reported = self._lookups()
        return b"%b+%b\n%b" % (self._marker, json.dumps(self._reported).encode(), body)

    def ending(self) -> bytes:
        """What follows the last byte of the body."""
        if not self._is_promised:
            return b""
        hooks.charge_for_absences(self._recorder)  # a library may be imported late
        log = self._recorder.stop()
        log.partial = hooks.install() != self._installed
        if self.length not in (None, self._sent):
            self._recorder.refuse(Reason.ERROR, "the response broke off")
        if log.csrf_tokens:  # only CacheMiddleware can give each visitor their own
            self._recorder.refuse(Reason.CSRF)
        return self._marker + _encode(
            msgspec.structs.replace(log, csrf_tokens=[], random=[], **self._lookups())
        )

    def stop(self) -> None:
        """Ends the recording. It is safe to call again."""
        self._recorder.stop()

    def _lookups(self) -> dict[str, object]:
        log = self._recorder.log
        lists = {"headers": log.headers, "cookies": log.cookies, "parameters": log.parameters}
        # We do not follow the client's address into a copy of the headers, since that could break the
        # request. So a read of all the headers counts as a read of the address.
        address = log.address or ALL in (log.headers or ())
        lookups: dict[str, object] = {"address": address}
        for kind, names in lists.items():
            is_listed = names is not None and (self._takes_reports or ALL not in names)
            lookups[kind] = sorted(names or ()) if is_listed else None
        return lookups


def _encode(log: RenderLog) -> bytes:
    try:
        encoded = msgspec.json.encode(log)
        refusal = {Reason.UNTRACKED_SQL: "more than 1 MB of statements"}
        if len(encoded) <= MAX_LOG_BYTES:
            return encoded
    except (TypeError, ValueError) as error:  # its message may quote a value
        refusal = {Reason.HOOK_FAILED: type(error).__name__}
    return msgspec.json.encode(RenderLog(log.began, log.ended, refusals=refusal))


def _joined(headers: Headers, name: str) -> str:
    return ", ".join(value for other, value in headers if other.lower() == name)
