"""The proxy's side of the protocol in docs/agents.md."""

import asyncio
import math
import time

import aiohttp
import msgspec
from yarl import URL

from unstale.asgi import Message, Send, decode_headers, encode_headers
from unstale.proxy.client import SITE_ERRORS
from unstale.reader.messages import field
from unstale.reader.response import is_error
from unstale.reasons import Bypass, Reason
from unstale.recording.protocol import AGENT_HEADER, GREETING, ask
from unstale.recording.releases import Greeting
from unstale.recording.reported import MAX_LOG_BYTES, Acknowledgement, AgentRecording

GREET_SECONDS = 1.0  # between greetings, and the longest that one keeps a visitor waiting
ANSWER_SECONDS = 10.0


def read_acknowledgement(header: str) -> Acknowledgement | None:
    try:
        return msgspec.json.decode(header, type=Acknowledgement)
    except ValueError:
        return None


def read_greeting(header: str) -> Greeting | None:
    try:
        return msgspec.json.decode(header, type=Greeting)
    except (ValueError, RecursionError):
        return None


class Greeter:
    """Learns whether the site runs an agent, and which release, since a key needs that before any render."""

    def __init__(self, secret: str, session: aiohttp.ClientSession, url: URL) -> None:
        self._secret, self._session, self._url = secret, session, url
        self._found: str | Bypass = Bypass(Reason.ERROR, "the site has not answered")
        self._answer: Greeting | None = None  # the agent's latest
        self._greeted = -math.inf
        self._greeting: asyncio.Task[None] | None = None
        self._is_urgent = False

    async def release(self) -> str | Bypass:
        if self.known_release() is None and self._greeting:
            await asyncio.wait([self._greeting], timeout=GREET_SECONDS)
            self._is_urgent = False
        return self._found

    def known_release(self) -> str | Bypass | None:
        """The last answer, or None if the caller must wait for a new one. Starts a greeting if one is due.

        A busy proxy greets in the background. One that was idle must wait, since it may have missed a deploy.
        """
        age = time.monotonic() - self._greeted
        if age > GREET_SECONDS and not self._greeting:
            self._greeting, self._is_urgent = asyncio.create_task(self._greet()), age > 2 * GREET_SECONDS
        return None if self._greeting and self._is_urgent else self._found

    async def close(self) -> None:
        if self._greeting:
            self._greeting.cancel()
            await asyncio.wait([self._greeting])

    async def _greet(self) -> None:
        nonce, header = ask(self._secret, GREETING)
        try:
            request = self._session.head(self._url, headers={AGENT_HEADER: header})
            async with asyncio.timeout(ANSWER_SECONDS), request as response:
                said = read_greeting(response.headers.get(AGENT_HEADER, ""))
            if said and said.nonce == nonce and said.release is not None:
                self._answer = said.keeping(self._answer)
                self._found = self._answer.key_release
            elif not is_error(response.status):
                self._found = Bypass(Reason.NO_AGENT, "the site has none, or has another secret or time")
        except SITE_ERRORS:
            pass  # while the site is down, its pages are served as they were
        finally:
            self._greeted, self._greeting = time.monotonic(), None


class LogCutter:
    """Passes a response on as the site made it. Reports and the log go to the recording, or nowhere.

    It removes a log even if we did not ask for one: a cache behind us may repeat an earlier response.
    """

    def __init__(self, send: Send, recording: AgentRecording | None, nonce: str) -> None:
        self._send, self._recording, self._nonce = send, recording, nonce
        self._marker = self._held = b""
        self._after_marker: bytearray | None = None  # a report or the log, as far as it has come

    async def __call__(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            message = self._restore_head(message)
        elif self._marker:
            message = {**message, "body": self._cut(message["body"], message.get("more_body", False))}
        await self._send(message)

    def _restore_head(self, message: Message) -> Message:
        if not any(name == AGENT_HEADER.encode() for name, _ in message["headers"]):
            return message
        headers = decode_headers(message["headers"])
        said = read_acknowledgement(field(headers, AGENT_HEADER))
        # A range that a cache cut from an earlier response may hold its log without the marker.
        is_cut = said and said.nonce != self._nonce and message["status"] == 206
        if not said or is_cut or said.encoding != field(headers, "content-encoding"):
            raise aiohttp.ClientPayloadError("something between the proxy and the agent changed the response")
        self._marker = b"\0" + said.nonce.encode()
        if said.nonce != self._nonce:
            self._recording = None
        elif self._recording:
            self._recording.acknowledge(said)
        headers = [header for header in headers if header[0] not in (AGENT_HEADER, "content-length")]
        headers += [] if said.length is None else [("content-length", str(said.length))]
        return {**message, "headers": encode_headers(headers), "framed": True}  # the log marks the body's end

    def _cut(self, part: bytes, more: bool) -> bytes:
        """Returns the site's own bytes. A report reaches the recording before those bytes are passed on."""
        body = b""
        while True:
            if self._after_marker is None:
                own, part = self._take_body(part, more)
                body += own
            else:
                part = self._take_agents_bytes(self._after_marker, part)
            if not part:
                break
        if not more and self._recording:
            self._recording.receive(self._after_marker or b"")
        return body

    def _take_body(self, part: bytes, more: bool) -> tuple[bytes, bytes]:
        """Returns what comes before the next marker, and what follows it."""
        body, found, rest = (self._held + part).partition(self._marker)
        self._held = b""
        if found:
            self._after_marker = bytearray()
        elif more:  # hold back the end of this part if it may be the start of a marker
            start = body.rfind(b"\0", -len(self._marker))
            if start >= 0 and self._marker.startswith(body[start:]):
                body, self._held = body[:start], body[start:]
        return body, rest

    def _take_agents_bytes(self, taken: bytearray, part: bytes) -> bytes:
        """A report starts with a plus and ends with its line. Returns what follows, if one has ended."""
        is_report = (taken or part).startswith(b"+")
        line, newline, rest = part.partition(b"\n") if is_report else (part, b"", b"")
        if len(taken) <= MAX_LOG_BYTES:
            taken += line
        if newline:
            self._after_marker = None
            if self._recording:
                self._recording.receive_report(taken[1:])
        return rest
