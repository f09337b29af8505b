"""Whatever a render reads from a socket or another process. Sending alone, as to statsd, raises no doubt.

Postgres drivers read their sockets in C or from the event loop, and so never come here.
"""

from typing import Any

from unstale.reasons import Reason
from unstale.recording.python.bystanders import doubt
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.wrapping import before


def read_elsewhere(recorder: Recorder, /, *_: Any, **__: Any) -> None:
    doubt(recorder, Reason.SERVICE)


def _receive(recorder: Recorder, socket: Any, /, *_: Any, **__: Any) -> None:
    # An event loop reads for every request, in whichever context first waited. Its streams are hooked below.
    if socket.gettimeout() != 0:
        read_elsewhere(recorder)


def hook_sockets(socket: Any) -> None:
    before(socket.socket, "recv recv_into", _receive)


def hook_tls(ssl: Any) -> None:
    before(ssl.SSLSocket, "read", _receive)


def hook_asyncio(asyncio: Any) -> None:
    before(asyncio.StreamReader, "read readexactly readuntil", read_elsewhere)


def hook_anyio(backend: Any) -> None:
    before(backend.SocketStream, "receive", read_elsewhere)
    before(backend.UNIXSocketStream, "receive", read_elsewhere)


def hook_aiohttp(client: Any) -> None:
    before(client.ClientSession, "_request", read_elsewhere)


def hook_subprocesses(subprocess: Any) -> None:
    before(subprocess.Popen, "__init__", read_elsewhere)


def hook_process_pools(process: Any) -> None:
    before(process.ProcessPoolExecutor, "submit", read_elsewhere)
