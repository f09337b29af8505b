"""The reader for a site in any language: the ASGI reader around a forwarder."""

from unstale.proxy.app import Proxy
from unstale.proxy.forwarder import Forwarder

__all__ = ["Forwarder", "Proxy"]
