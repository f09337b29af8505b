"""A visitor's connection that answers hits itself: uvicorn's steps for a request cost more than our own."""

from functools import partial
from typing import Any

from unstale.proxy.app import BEGUN, Proxy
from unstale.proxy.connection import VisitorConnection
from unstale.proxy.limits import Timeouts
from unstale.proxy.plain import response_head
from unstale.reader.exchange import Outcome
from unstale.reader.messages import Reply
from unstale.store.operation import Operation


class ShortcutConnection(VisitorConnection):
    """Keeps a head from the parser while its page is looked up. Any other event ends the attempt."""

    def __init__(self, proxy: Proxy, timeouts: Timeouts, **uvicorns: Any) -> None:
        super().__init__(timeouts, **uvicorns)
        self._proxy = proxy
        self._attempt = 0  # so that a late reply from Redis cannot answer the next request

    def _take_request(self, head: bytes) -> None:
        if self.client and not self.flow.write_paused and (not self.cycle or self.cycle.response_complete):
            self._kept, attempt = head, self._attempt
            if self._proxy.begin(
                head, self.client[0], partial(self._finish, attempt), partial(self._go_on, attempt)
            ):
                return
            self._kept = b""
        super()._take_request(head)

    def _finish(self, attempt: int, outcome: Outcome) -> None:
        if not isinstance(outcome, Reply) or not (
            head := response_head(outcome.status, tuple(outcome.headers))
        ):
            self._go_on(attempt, _finished(outcome))
        elif attempt == self._attempt and not self.transport.is_closing():
            self._kept, self._waited_to_read = b"", 0
            for name, value in self.server_state.default_headers:
                head += b"%b: %b\r\n" % (name, value)
            self.transport.writelines((head + b"\r\n", outcome.body))

    def _go_on(self, attempt: int, rest: Operation[Outcome]) -> None:
        if attempt == self._attempt and not self.transport.is_closing():
            before = self.cycle
            self._catch_up()
            if self.cycle is not before:
                self.cycle.scope[BEGUN] = rest  # type: ignore[literal-required]

    def _catch_up(self) -> None:
        self._attempt += 1
        super()._catch_up()

    def shutdown(self) -> None:
        if self._kept:
            self._catch_up()
        super().shutdown()


def _finished(outcome: Outcome) -> Operation[Outcome]:
    yield from ()
    return outcome
