"""What readers have reported of the site itself. It decides which advice is safe, and which would help."""

from dataclasses import dataclass

from unstale.store import traffic
from unstale.store.operation import Operation
from unstale.store.traffic import ReaderKind


@dataclass(frozen=True)
class SiteFacts:
    used_names: frozenset[str] = frozenset()  # of the cookies and headers that it is known to use
    reader_kind: ReaderKind | None = None
    guest_cookies: frozenset[str] = frozenset()  # that it was seen to set for a visitor who had not signed in
    steady_cookies: frozenset[str] = frozenset()  # that it was seen to set, always to one value

    @property
    def has_no_log(self) -> bool:
        return self.reader_kind == "bare-proxy"


def read_site_facts() -> Operation[SiteFacts]:
    names = yield from traffic.site_names()
    return SiteFacts(frozenset(names), (yield from traffic.reader_kind()))
