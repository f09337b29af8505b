"""The asking side of docs/agents.md, written from that page and sharing no code with the agents."""

import hmac
import json
import re
import secrets
import time
from dataclasses import dataclass

from tests.reader.rig import fetch

SECRET = "sixteen letters or more"
RELEASE = "v1"
GREETING = "/.well-known/unstale-agent"


def sign(text, secret=SECRET):
    return hmac.digest(secret.encode(), text.encode(), "sha256").hex()


def asking(target, method=None, *, secret=SECRET, age=0):
    """A nonce, and the header of the proxy. With a method, that of a site which calls its API."""
    nonce = secrets.token_hex(16)
    words = f"{'call' if method else 1} {int(time.time()) - age} {nonce}"
    return nonce, f"{words} {sign(' '.join(filter(None, [words, method, target])), secret)}"


@dataclass
class Answer:
    headers: object
    said: dict  # the agent's header
    body: bytes  # the site's own
    reports: list  # each with the part of the body that came before it
    log: dict

    @property
    def statements(self):
        """Those about the suite's table. An ORM may run others."""
        return [query for query in self.log.get("queries", []) if "notes" in query["sql"]]


def record(port, target, method=None, *, reports=True, **headers):
    nonce, header = asking(target, method)
    if not method:
        headers |= {"via": "1.1 unstale"} | ({"unstale_reports": nonce} if reports else {})
    response = fetch(port, target, method or "GET", unstale_agent=header, **headers)
    said = json.loads(response.headers["unstale-agent"])
    assert (response.status, said["nonce"], said["release"]) == (200, nonce, RELEASE)
    assert response.headers["content-length"] in (None, str(len(response.content)))

    rest, marker, log = response.content.rpartition(b"\0" + nonce.encode())
    assert marker
    first, *pieces = re.split(marker + rb"\+(.*)\n", rest)
    body, heard = first, []
    for report, part in zip(pieces[::2], pieces[1::2], strict=True):
        heard.append((body, json.loads(report)))
        body += part
    return Answer(response.headers, said, body, heard, json.loads(log))


def greet(port, query=""):
    nonce, header = asking(GREETING + query)
    response = fetch(port, GREETING + query, "HEAD", unstale_agent=header)
    said = json.loads(response.headers["unstale-agent"])
    assert (response.status, said["nonce"]) == (204, nonce)
    return said
