"""The reader for a site in any language: the ASGI reader around a forwarder.

`server` and `processes` run it. `connection` gives visitors their limits and time-outs, and `shortcut` and
`plain` answer most hits before they reach ASGI. `forwarder`, `round_trip` and `tunnel` pass requests to the
site. `agent` asks a site that runs an agent for its render logs, and `fills` for a visitor's tokens. `host`,
`http10`, `half_close` and `interim` each add a rule of HTTP that uvicorn or aiohttp leaves out.
"""

from unstale.proxy.app import Proxy
from unstale.proxy.forwarder import Forwarder

__all__ = ["Forwarder", "Proxy"]
