"""What both ends of the protocol in docs/agents.md share: its names, and who may ask for a log."""

import hmac
import re
import secrets
import time
from typing import NamedTuple

AGENT_HEADER = "unstale-agent"
REPORTS_HEADER = "unstale-reports"
OFF_HEADER = "unstale-off"
CLUES_HEADER = "unstale-clues"
GREETING = "/.well-known/unstale-agent"
MAX_AGE_SECONDS = 60

_ASKING = re.compile(r"(1|call) ([0-9]{1,12}) ([0-9a-f]{32}) ([0-9a-f]{64})")


class Asking(NamedTuple):
    nonce: str
    is_call: bool  # from the agent of a site that follows this one. Otherwise it is from the proxy


def ask(secret: str, target: str) -> tuple[str, str]:
    """A new nonce, and the header with which the proxy asks for a log."""
    nonce = secrets.token_hex(16)
    words = f"1 {int(time.time())} {nonce}"
    return nonce, f"{words} {_signature(secret, f'{words} {target}')}"


def verify(secret: str, header: str, method: str, target: str) -> Asking | None:
    """None unless the header was signed lately, for this very request."""
    found = _ASKING.fullmatch(header)
    if not found:
        return None
    kind, moment, nonce, signature = found.groups()
    request = f"{method} {target}" if kind == "call" else target
    is_signed = hmac.compare_digest(signature, _signature(secret, f"{kind} {moment} {nonce} {request}"))
    is_recent = abs(time.time() - int(moment)) <= MAX_AGE_SECONDS
    return Asking(nonce, kind == "call") if is_signed and is_recent else None


def _signature(secret: str, text: str) -> str:
    return hmac.digest(secret.encode(errors="surrogateescape"), text.encode(errors="replace"), "sha256").hex()
