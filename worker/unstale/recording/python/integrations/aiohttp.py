"""aiohttp's client. The event loop reads its sockets, outside the render's context."""

from typing import Any

from unstale.recording.python.integration import Cost, Integration, minds_unseen_inputs
from unstale.recording.python.integrations.sockets import read_elsewhere
from unstale.recording.python.wrapping import before


def hook(aiohttp: Any) -> None:
    before(aiohttp.BaseConnector, "connect", read_elsewhere)  # each request calls it, even to reuse one


INTEGRATION = Integration(
    name="aiohttp",
    patches={"aiohttp": hook},
    without=Cost.SHORT_LIFE,
    used_through={"aiohttp": "ClientRequest.__init__"},
    needed=minds_unseen_inputs,
)
