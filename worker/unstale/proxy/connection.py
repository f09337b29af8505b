"""A visitor's connection: uvicorn's, which has no limits or time-outs of its own, with ours added.

Other servers would not spare us this. Granian and aiohttp's server time only a request's head. Hypercorn
times its body too, at five times the cost of each request. None of them ends a visitor who has stopped
reading.
"""

import asyncio
import re
from enum import Enum, auto
from http import HTTPStatus
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from unstale.asgi import Receive, Scope, Send
from unstale.proxy.half_close import abort_when_gone
from unstale.proxy.host import settle_host
from unstale.proxy.http10 import Unchunked
from unstale.proxy.interim import recipient
from unstale.proxy.limits import MAX_HEAD_BYTES, MAX_HEADERS, MAX_PIPELINED, MIN_UPLOAD_BYTES, Timeouts

# Each connection has one timer, which fires this often within the shortest time-out. That costs less than a
# timer for each request.
_TICKS = 10
_LINGER_SECONDS = 5
_NOT_ASCII = re.compile(rb"[\x80-\xff]")
_OTHER_UPGRADE = re.compile(rb"\r\n(?i:upgrade:(?![ \t]*websocket))[^\r]*")


class _Input(Enum):
    BETWEEN_REQUESTS = auto()
    IN_HEAD = auto()
    IN_BODY = auto()
    STOPPED = auto()


class VisitorConnection(HttpToolsProtocol):
    url: bytes

    def __init__(self, timeouts: Timeouts, **uvicorns: Any) -> None:
        super().__init__(**uvicorns)
        self._timeouts, self._tick = timeouts, min(timeouts.visitor, timeouts.idle) / _TICKS
        self._state = _Input.BETWEEN_REQUESTS
        self._head = b""  # the start of a request's head, until the rest comes
        self._is_used = False  # whether a request has come on this connection
        # Bytes since the last part of a body. They are limited, since the parser keeps trailers of any
        # length.
        self._framing = 0
        self._uploaded = self._unsent = 0
        self._waited_to_read = self._waited_to_write = 0.0
        # Pipelined requests that came before the last one, and are not answered yet.
        self._ahead: list[RequestResponseCycle] = []

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(self._tick, self._watch)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        for cycle in self._ahead:  # uvicorn tells only the last request of the loss
            _disconnect(cycle)
        super().connection_lost(exc)

    def eof_received(self) -> bool:  # type: ignore[override]
        """A visitor may close their half and still wait for answers. True keeps our half open."""
        cycles = (*self._ahead, self.cycle)
        unanswered = [cycle for cycle in cycles if cycle and not cycle.response_complete]
        if not unanswered or self.cycle.disconnected or self._state is _Input.IN_BODY:
            return False
        self._state = _Input.STOPPED
        self.cycle.keep_alive = False
        abort_when_gone(self.transport, unanswered[0])
        return True

    def _is_at_rest(self) -> bool:
        """Whether what comes next starts a request, whose response may be sent at once."""
        waits = self._head or self.flow.write_paused or (self.cycle and not self.cycle.response_complete)
        return not waits and self._state is _Input.BETWEEN_REQUESTS

    # Limits

    def data_received(self, data: bytes) -> None:
        while data and self._state is not _Input.STOPPED:
            data = self._take_head(data) if self._state is _Input.BETWEEN_REQUESTS else self._take_more(data)

    def _take_head(self, data: bytes) -> bytes:
        """Gives the parser a head once it is whole, and returns what follows it."""
        if self._head:
            data, self._head = self._head + data, b""
        elif (data := data.lstrip(b"\r\n")) and self._is_used:
            self._waited_to_read = 0
        head, whole, rest = data.partition(b"\r\n\r\n")
        if len(head) + len(whole) > MAX_HEAD_BYTES or head.count(b"\r\n") > MAX_HEADERS + (not whole):
            self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)
        elif whole:
            super().data_received(_for_parser(head) + whole)
        elif b"\n\n" in head or (head and not head[:1].isalpha()):  # it is not HTTP, and may never end
            self._refuse(HTTPStatus.BAD_REQUEST)
        else:
            self._head = head
        return rest

    def _take_more(self, data: bytes) -> bytes:
        part = data[: MAX_HEAD_BYTES - self._framing]
        self._framing += len(part)
        super().data_received(part)
        if self._framing == MAX_HEAD_BYTES:
            self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)
        return data[len(part) :]

    def on_message_begin(self) -> None:
        if self._state is _Input.STOPPED:
            raise ConnectionAbortedError  # the only way to stop the parser within its data
        self._state = _Input.IN_HEAD
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        # Space after a header's value is no part of it, but older versions of uvicorn keep it.
        headers = [(name, value.rstrip(b" \t")) for name, value in self.headers]
        # If `settle_host` raises, uvicorn answers 400. The list is changed in place, since the scope shares
        # it.
        self.url, self.headers[:] = settle_host(self.url, headers, self.parser.get_http_version())
        previous, self._is_used = self.cycle, True
        super().on_headers_complete()
        self.headers = self.headers.copy()  # or trailers would join the request's headers
        self._state, self._framing, self._uploaded, self._waited_to_read = _Input.IN_BODY, 0, 0, 0
        if self.pipeline:
            self._ahead = [cycle for cycle in (*self._ahead, previous) if not cycle.response_complete]
            self.flow.resume_reading()  # to notice a visitor who leaves

    def on_body(self, body: bytes) -> None:
        self._framing = 0
        self._uploaded += len(body)
        if self._uploaded >= MIN_UPLOAD_BYTES:
            self._uploaded, self._waited_to_read = 0, 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._state, self._framing, self._waited_to_read = _Input.BETWEEN_REQUESTS, 0, 0
        if self.parser.should_upgrade() or len(self.pipeline) >= MAX_PIPELINED:
            self._state = _Input.STOPPED
            if self.cycle:
                self.cycle.keep_alive = False

    # Responses

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        """uvicorn calls this when it is a request's turn to be answered."""

        async def answer(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["http_version"] == "1.0":
                # An HTTP/1.0 client would take an interim response, ours or the site's, for the final one.
                cycle.waiting_for_100_continue = False
                recipient.set(None)
                send = Unchunked(cycle, send)
            else:
                recipient.set(cycle)
            await app(scope, receive, send)

        super()._start_asgi_task(cycle, answer)  # type: ignore[arg-type]

    # Time-outs

    def _watch(self) -> None:
        unsent = self.transport.get_write_buffer_size()
        if self.transport.is_closing() and not unsent:  # a WebSocket's end never reaches `connection_lost`
            return
        self._timer = self.loop.call_later(self._tick, self._watch)
        self._waited_to_write = self._waited_to_write + self._tick if unsent >= self._unsent > 0 else 0
        self._unsent = unsent
        if self._waited_to_write >= self._timeouts.visitor:
            self.transport.abort()
        elif self._visitors_turn():
            self._waited_to_read += self._tick
            begun = self._head or self._state is not _Input.BETWEEN_REQUESTS
            seconds = self._timeouts.idle if self._is_used and not begun else self._timeouts.visitor
            if self._waited_to_read > seconds:
                if begun:
                    self._refuse(HTTPStatus.REQUEST_TIMEOUT)
                self.transport.close()

    def _visitors_turn(self) -> bool:
        if self._state is _Input.STOPPED or self.transport.is_closing():
            return False
        if self._state is _Input.IN_BODY:
            return not (self.flow.read_paused or self.pipeline or self.cycle.waiting_for_100_continue)
        return not self._unsent and (not self.cycle or self.cycle.response_complete)

    def resume_writing(self) -> None:
        self._unsent = 0
        super().resume_writing()

    def on_response_complete(self) -> None:
        if self.pipeline:
            super().on_response_complete()
        else:  # `_watch` times idleness. Any stray byte would cancel uvicorn's own timer for good
            self.flow.resume_reading()

    # Refusals

    def send_400_response(self, msg: str) -> None:
        self._refuse(HTTPStatus.BAD_REQUEST)

    def _refuse(self, status: HTTPStatus) -> None:
        state, self._state, cycle = self._state, _Input.STOPPED, self.cycle
        if state is _Input.IN_BODY:
            _disconnect(cycle)
            if cycle.response_started or self.pipeline:
                return self.transport.close()
        elif state is _Input.STOPPED or (cycle and not cycle.response_complete):
            cycle.keep_alive = False  # the requests before this one get their answers
            return None
        text = f"{status.value} {status.phrase}"
        fields = f"content-type: text/plain\r\ncontent-length: {len(text) + 1}\r\nconnection: close"
        self.transport.write(f"HTTP/1.1 {text}\r\n{fields}\r\n\r\n{text}\n".encode())
        # Close only after a while. Closing while the visitor is still sending would reset the connection, and
        # they would lose this answer.
        self.transport.write_eof()
        self.flow.resume_reading()
        self.loop.call_later(_LINGER_SECONDS, self.transport.close)
        return None


def _for_parser(head: bytes) -> bytes:
    """Mends two things that common clients send, and the parser mishandles."""
    if not head.isascii():  # curl leaves UTF-8 in a query as it is; a browser would have escaped it
        line, end, fields = head.partition(b"\r\n")
        head = _NOT_ASCII.sub(lambda byte: b"%%%02X" % byte[0][0], line) + end + fields
    # Java's client offers HTTP/2 in this way. We may ignore the offer, but the parser would skip the body.
    return _OTHER_UPGRADE.sub(b"", head)


def _disconnect(cycle: RequestResponseCycle) -> None:
    cycle.disconnected = True
    cycle.message_event.set()
