"""Whatever a render reads from a socket. Sending alone, as to statsd, raises no doubt.

Postgres drivers read their sockets in C or from the event loop, and so never come here.
"""

from typing import Any

from unstale.reasons import Reason
from unstale.recording.python.bystanders import doubt
from unstale.recording.python.integration import (
    Cost,
    Integration,
    minds_unseen_inputs,
)
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.wrapping import before


def read_elsewhere(recorder: Recorder, /, *_: Any, **__: Any) -> None:
    doubt(recorder, Reason.SERVICE)


def _receive(recorder: Recorder, socket: Any, /, *_: Any, **__: Any) -> None:
    # Skip non-blocking sockets. An event loop reads those for all requests, in the context of whichever
    # waited first. Its streams are hooked below instead.
    if socket.gettimeout() != 0:
        read_elsewhere(recorder)


def hook_sockets(socket: Any) -> None:
    before(socket.socket, "recv recv_into", _receive)


def hook_tls(ssl: Any) -> None:
    before(ssl.SSLSocket, "read", _receive)


def hook_asyncio(asyncio: Any) -> None:
    before(asyncio.StreamReader, "read readexactly readuntil", read_elsewhere)


INTEGRATION = Integration(
    name="sockets",
    patches={"socket": hook_sockets, "ssl": hook_tls, "asyncio": hook_asyncio},
    without=Cost.SHORT_LIFE,
    needed=minds_unseen_inputs,
)
