"""How much the proxy takes from a visitor, and how long it waits for either side."""

from dataclasses import dataclass

MAX_HEAD_BYTES = 65536  # the request line and the headers
MAX_HEADERS = 200
MAX_PIPELINED = 32  # requests that wait on one connection for their turn
MAX_WEBSOCKET_MESSAGE_BYTES = 16 * 1024 * 1024
MIN_UPLOAD_BYTES = 4096  # in each `Timeouts.visitor`, so that a trickle cannot hold one of the site's workers
CONNECT_SECONDS = 5
SHUTDOWN_SECONDS = 10  # for requests in flight


@dataclass(frozen=True, slots=True)
class Timeouts:
    """In seconds."""

    visitor: float = 30
    origin: float = 60
    idle: float = 75  # longer than a load balancer's, so that it closes idle connections first
