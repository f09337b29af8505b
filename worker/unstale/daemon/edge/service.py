"""The interface of one kind of edge, and the HTTP that all of them share."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPMessage, HTTPSConnection
from importlib.resources import files
from string import Template
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec

from unstale.config import Map
from unstale.errors import Problem
from unstale.reader.edge_rules import EdgeRules

TIMEOUT_SECONDS = 5
MAX_ANSWER_BYTES = 2**16
MAX_RETRY_SECONDS = 300

_HINTS = {
    401: "Check UNSTALE_EDGE_TOKEN",
    403: "Check UNSTALE_EDGE_TOKEN",
    404: "Check `url` in [edge]",
    429: "Lower `purges_per_minute` in [edge]",
}


@dataclass(frozen=True)
class Service:
    purge: Callable[[str, str, Sequence[str]], None]  # takes the URL, the token and keys. Raises PurgeFailed
    configuration: Callable[[Map, tuple[str, int]], str]  # for a reader at that host and port
    most_keys: int  # in one request
    purges_per_minute: int
    burst: int  # purges that may be sent at once
    counts_keys: bool  # each key is one purge. Otherwise each request is
    fill_seconds: float  # a page that a reader has sent is in the edge's cache by then, or never


class PurgeFailed(Problem):
    """Its message quotes nothing that the edge sent, since that might repeat the token."""

    def __init__(self, text: str, retry_seconds: float = 0) -> None:
        super().__init__(text)
        self.retry_seconds = retry_seconds


class Answer(NamedTuple):
    headers: HTTPMessage
    body: bytes

    def json_object(self) -> dict[str, object]:
        """Empty if the body is anything else."""
        try:
            return msgspec.json.decode(self.body, type=dict[str, object])
        except (ValueError, RecursionError):
            return {}


def send(method: str, url: str, headers: dict[str, str], json: object = None) -> Answer:
    """Raises PurgeFailed for all but a 200. It follows no redirect, which could lead the token elsewhere."""
    parts, body = urlsplit(url), None
    if json is not None:
        headers, body = headers | {"content-type": "application/json"}, msgspec.json.encode(json)
    connect = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    try:
        with closing(connect(parts.netloc, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request(method, parts.path or "/", body, headers | {"user-agent": "unstale"})
            with connection.getresponse() as response:
                status, answer = response.status, Answer(response.headers, response.read(MAX_ANSWER_BYTES))
    except HTTPException:
        raise PurgeFailed("it gave no answer in HTTP") from None
    except OSError as error:
        raise PurgeFailed(f"it gave no answer: {error.strerror or error}") from None
    if status == 200:
        return answer
    retry_after = answer.headers.get("retry-after", "")
    seconds = int(retry_after) if re.fullmatch(r"[0-9]{1,9}", retry_after) else 0
    text = f"it answered {status}. {_HINTS[status]}" if status in _HINTS else f"it answered {status}"
    raise PurgeFailed(text, min(seconds, MAX_RETRY_SECONDS))


def fill_in(file: str, **values: object) -> str:
    """Fills in one of the configuration templates beside this module."""
    return Template((files(__package__) / file).read_text("utf-8")).substitute(values)


def any_of(patterns: Iterable[str], wildcard: str) -> str:
    """A regular expression for names in which `*` is a wildcard."""
    escaped = (re.escape(pattern).replace(r"\-", "-").replace(r"\*", wildcard) for pattern in patterns)
    return f"(?:{'|'.join(escaped) or '(?!)'})"


def passed_cookie_regex(rules: EdgeRules) -> str:
    """A regular expression that matches a Cookie header which the edge must pass on. In doubt, it matches."""
    found = []
    if rules.passed_cookies:
        found.append(rf"(?<![\w-]){any_of(rules.passed_cookies, '[^;=]*')}(?![\w-])")
    if rules.harmless_cookies is not None:
        harmless = any_of(rules.harmless_cookies, "[^;=]*")
        found.append(f"^(?:[; ]*+{harmless}=[^;]*+)*+[; ]*+.")  # something is left after the harmless ones
    return "|".join(found) or "(?!)"
