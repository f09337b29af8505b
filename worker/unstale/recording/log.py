"""What one render did. It is plain JSON, so that a site in any language can report it."""

import re
from functools import cached_property
from typing import Annotated, Any

import msgspec

from unstale.reasons import Bypass, Reason
from unstale.recording.clues import Clue
from unstale.recording.source import ConnectionView
from unstale.recording.statements import Kind, Statement, Style, read

ALL = "*"  # among the names that a render looked up: it read them as a whole
# To look up one of these is to read the client's address.
ADDRESS_HEADER = re.compile(
    r"remote-addr|(.*-)?(forwarded(-for)?|(real|client|connecting|socket|user)-?ip|(viewer|external)-address)"
)

_COPY_OUT = re.compile(
    r"\s*copy\b\s*(?:\((?P<query>.*)\)|"
    r'(?P<table>(?:[\w.$]|"[^"]*")++)\s*+(?:\((?P<columns>[^()]*)\))?)\s*+to\s+stdout\b',
    re.I | re.DOTALL,
)


class Query(msgspec.Struct, dict=True):
    """One call of a driver. An argument that is null, or an object, could be any value."""

    sql: str
    style: Style = "dollar"
    arguments: list[Any] | dict[str, Any] | None = None
    at: float = 0  # when it was sent, by the site's clock
    unused: list[int] = []  # positions in its rows whose values the render never used
    uncommitted: bool = False  # it wrote in a transaction, which had not committed when the render ended
    # For a statement of an API: when that API's render began and ended, and then the same for each API that
    # led to the call. Each pair is by that API's own clock. The proxy sets this itself.
    spans: list[tuple[float, float]] = []

    @cached_property
    def statements(self) -> tuple[Statement, ...]:
        found = read(self.sql, self.style)
        if copy := _COPY_OUT.match(self.sql):  # never tracked, but a declared route must cover what it reads
            found += read(
                copy["query"] or f"select {copy['columns'] or '*'} from {copy['table']}", self.style
            )
        return found


class Call(msgspec.Struct):
    """A render's call to one of the site's own APIs."""

    origin: str
    status: int | None = None  # None if there was no whole answer
    release: str = ""
    log: "RenderLog | None" = None


class AgentFill(msgspec.Struct):
    """What an agent needs in order to give a page to other visitors. See `reader/fills.py`."""

    note: str  # the agent has encrypted it
    cookie: str  # the session's
    everyone: bool = True  # otherwise only those who hold that cookie need a fill
    # The CSRF tokens that the render was issued, each with its position in a fill's answer. They are secrets.
    tokens: dict[str, Annotated[int, msgspec.Meta(ge=0, lt=2000)]] = {}


class RenderLog(msgspec.Struct, omit_defaults=True):
    began: float  # seconds since 1970, by the site's clock
    ended: float = 0
    queries: list[Query] = []
    connections: list[ConnectionView] = []  # those that it read from
    calls: list[Call] = []  # see calls.py
    refusals: dict[Reason, str] = {}  # what it did that cannot be tracked, each with a detail
    doubts: dict[Reason, str] = {}  # likewise, what it read that may change unseen
    expires: float | None = None  # the first time ahead that it read, as in a row's `expires_at`
    midnight: float | None = None  # when a date that it took for today changes, if the site's zones are known
    partial: bool = False  # a library was imported during the render, and so was hooked too late
    # The names that it looked up, with ALL if it read them as a whole. None if that was not watched.
    headers: set[str] | None = None  # in lower case
    cookies: set[str] | None = None
    parameters: set[str] | None = None  # of the query
    address: bool = False  # it used the client's address
    needs_fill: bool = False  # it read the session, or was issued a token that only its agent can make
    personal: bool = False  # it found something in the session, such as a sign-in
    fill: AgentFill | None = None
    prefetch: bool = False  # a framework's client asked for a page's outline, which may well take no SQL
    prerendered: bool = False  # the framework would cache the whole page itself, so it too may take no SQL
    csrf_tokens: list[str] = []  # issued to the render. They must never reach Redis or a log
    random: list[bytes] = []  # bytes that it drew, perhaps for a CSP nonce. They are secret too
    clues: list[Clue] | None = None  # kept only for `doctor`
    # The proxy sets these two itself.
    by_agent: bool = False
    framework: str = ""  # as the agent names the one that rendered the page

    @property
    def is_awaited(self) -> bool:
        """Whether this is the empty log that the proxy holds until the agent reports something."""
        return self.by_agent and not self.began and self.headers is None

    @property
    def fault(self) -> Bypass | None:
        """The error that the render met, if any. Its response is then not the real page, even with a 200."""
        detail = self.refusals.get(Reason.ERROR)
        return None if detail is None else Bypass(Reason.ERROR, detail)

    def shapes(self, kind: Kind, *, only_uncommitted: bool = False) -> list[str]:
        """The shapes of the statements of one kind, each once, in the order in which they first ran."""
        queries = (query for query in self.queries if query.uncommitted or not only_uncommitted)
        found = (statement for query in queries for statement in query.statements)
        return list(dict.fromkeys(statement.shape for statement in found if statement.kind == kind))
