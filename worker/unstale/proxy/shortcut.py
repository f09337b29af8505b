"""A visitor's connection that answers hits itself: uvicorn's steps for a request cost more than our own."""

from functools import partial
from typing import Any

from unstale.proxy.app import BEGUN, Proxy
from unstale.proxy.connection import VisitorConnection
from unstale.proxy.limits import Timeouts
from unstale.proxy.plain import response_head
from unstale.reader.messages import Reply
from unstale.reader.origin import Outcome
from unstale.store.operation import Operation


class ShortcutConnection(VisitorConnection):
    """Keeps a plain GET from the parser while its page is looked up.

    The parser gets the request after all if it is not a hit. So it does if more data arrives, the visitor
    closes their half, or the server shuts down before Redis has answered.
    """

    def __init__(self, proxy: Proxy, timeouts: Timeouts, **uvicorns: Any) -> None:
        super().__init__(timeouts, **uvicorns)
        self._proxy = proxy
        self._kept = b""
        self._attempt = 0  # so that a late reply from Redis cannot answer the next request

    def data_received(self, data: bytes) -> None:
        if self._kept:
            self._give_up()
        elif self.client and self._is_at_rest():
            self._kept, attempt = data, self._attempt
            if self._proxy.begin(
                data, self.client[0], partial(self._finish, attempt), partial(self._go_on, attempt)
            ):
                return
            self._kept = b""
        super().data_received(data)

    def eof_received(self) -> bool:  # type: ignore[override]
        self._give_up()
        return super().eof_received()

    def shutdown(self) -> None:
        self._give_up()
        super().shutdown()

    def _finish(self, attempt: int, outcome: Outcome) -> None:
        if not (isinstance(outcome, Reply) and (head := response_head(outcome.status, *outcome.headers))):
            self._go_on(attempt, _finished(outcome))
        elif attempt == self._attempt and not self.transport.is_closing():
            self._kept, self._is_used, self._waited_to_read = b"", True, 0
            for header in self.server_state.default_headers:
                head += b"%b: %b\r\n" % header
            self.transport.writelines((head + b"\r\n", outcome.body))

    def _go_on(self, attempt: int, rest: Operation[Outcome]) -> None:
        if attempt == self._attempt and not self.transport.is_closing():
            before = self.cycle
            self._give_up()
            if self.cycle is not before:
                self.cycle.scope[BEGUN] = rest  # type: ignore[literal-required]

    def _give_up(self) -> None:
        data, self._kept, self._attempt = self._kept, b"", self._attempt + 1
        super().data_received(data)

    def _visitors_turn(self) -> bool:
        return not self._kept and super()._visitors_turn()


def _finished(outcome: Outcome) -> Operation[Outcome]:
    yield from ()
    return outcome
