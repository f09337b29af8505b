"""How a worker or a command has a middleware render a page, and what it hears back.

An order is signed with the secret in Redis, so the secret itself never travels to the site.
"""

import hmac
from base64 import urlsafe_b64decode, urlsafe_b64encode

import msgspec

from unstale.reader.lookups import Lookups
from unstale.reader.messages import Headers, Reply
from unstale.reader.page import Page
from unstale.reasons import Bypass
from unstale.recording.log import RenderLog

ORDER_HEADER = "unstale-order"
REFRESH_HEADER = "unstale-refresh"  # tells the site that no visitor has asked for this render
REPORT_TYPE = "application/vnd.unstale.report"


class Order(msgspec.Struct, frozen=True, array_like=True):
    name: str  # the address's
    request: bytes  # the encoded variant
    cause: str = "audit"  # for the site, in REFRESH_HEADER
    store: bool = False  # otherwise the page is only reported, and the cache is left as it is
    replacing: bytes = b""  # this and `unread` are as in `store.queue.Job`
    unread: int = 0
    # For `doctor`: finish the render whatever would keep it from being stored, and report its log. Nothing is
    # stored.
    examine: bool = False
    recompute: tuple[str, ...] = ()  # more key prefixes for `[record] recompute`, in such a render alone


class Examined(msgspec.Struct, frozen=True):
    """What `doctor` needs in order to tell whether a render could be stored."""

    status: int
    headers: Headers  # those that decide whether it is stored, and for how long
    lookups: Lookups
    log: RenderLog | None


class Report(msgspec.Struct, frozen=True):
    name: str  # of the address that was rendered: a middleware puts in its own release
    bypass: Bypass | None = None
    page: Page | None = None  # if it was not to be stored, and its response may be shared
    rendered: bool = False  # whether the site was asked
    examined: Examined | None = None

    def reply(self) -> Reply:
        headers = [("content-type", REPORT_TYPE), ("cache-control", "no-store")]
        return Reply(200, headers, msgspec.msgpack.encode(self))


def sign(order: Order, secret: bytes) -> str:
    payload = urlsafe_b64encode(msgspec.msgpack.encode(order)).decode()
    return f"{_signature(payload, secret)}.{payload}"


def verify(header: str, secret: bytes | None) -> Order | None:
    signature, _, payload = header.partition(".")
    if secret and hmac.compare_digest(signature.encode(), _signature(payload, secret).encode()):
        return msgspec.msgpack.decode(urlsafe_b64decode(payload), type=Order)
    return None


def _signature(payload: str, secret: bytes) -> str:
    return hmac.digest(secret, payload.encode(), "sha256").hex()
