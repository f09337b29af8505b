"""The reader for a site in any language: the ASGI reader around a forwarder.

`agent` asks a site that runs an agent for its render logs.
"""

from unstale.proxy.app import Proxy
from unstale.proxy.forwarder import Forwarder

__all__ = ["Forwarder", "Proxy"]
