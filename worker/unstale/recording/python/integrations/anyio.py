"""AnyIO's sockets, as under httpx. The event loop reads them, outside the render's context."""

from typing import Any

from unstale.recording.python.integration import Cost, Integration, minds_unseen_inputs
from unstale.recording.python.integrations.sockets import read_elsewhere
from unstale.recording.python.wrapping import before, replace


def hook(abc: Any) -> None:
    """Each backend has its own streams, and is imported late, so each is hooked as its class is made."""
    base = abc.SocketStream

    def subclassed(stream: Any, /, **options: Any) -> None:
        super(base, stream).__init_subclass__(**options)
        _hook_stream(stream)

    _hook_stream(base)
    replace(base, "__init_subclass__", classmethod(subclassed))


def _hook_stream(stream: Any) -> None:
    if not getattr(stream.receive, "__isabstractmethod__", False):
        before(stream, "receive", read_elsewhere)
    for child in stream.__subclasses__():
        _hook_stream(child)


INTEGRATION = Integration(
    name="anyio",
    patches={"anyio.abc": hook},
    without=Cost.SHORT_LIFE,
    needed=minds_unseen_inputs,
)
