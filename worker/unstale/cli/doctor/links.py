"""A page's links, and which of them are safe to follow. A GET should change nothing, yet many do."""

import re
from html.parser import HTMLParser
from urllib.parse import unquote, urljoin

from unstale.reader.target import is_named_like_a_secret

# One of these as a whole segment, name or value, with or without "-to-cart" or the like after it.
_ACTION = re.compile(
    r"((log|sign)[-_]?(out|off)|delete|destroy|remove|clear|cancel|(un)?subscribe|opt[-_]?out|confirm|verify"
    r"|activate|approve|reject|accept|revoke|reset|(up|down|un)?vote|(un)?like|(un)?follow|add|toggle|claim"
    r"|redeem|invite|magic|impersonate|exit[-_]preview|cron|action|do|(wp)?nonce)"
    r"([-_]?(to|from)?[-_]?(cart|basket|wishlist|item|e?mail|password|account|link|session|user))?(\.\w+)?",
    re.I,
)
# Too long and too mixed to be a word or a slug, or a UUID.
_TOKEN = re.compile(r"(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{20,}|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}", re.I)
_FILE = re.compile(
    r"\.(avif|bmp|css|csv|dmg|docx?|epub|exe|gif|gz|ico|iso|jpe?g|js|m4[av]|mov|mp[34]|ogg|pdf|png|pptx?|svg"
    r"|tar|tgz|tiff?|wav|web[mp]|woff2?|xlsx?|zip)$",
    re.I,
)
# With these, a script sends the link as something other than a plain visit, or asks first.
_NOT_A_VISIT = re.compile(r"download|(data-(turbo-)?|(data-)?hx-)(method|confirm|post|put|patch|delete)")


def links_in(url: str, html: str) -> dict[str, None]:
    """Whole URLs, in their order, but for those that the page marks as not to be followed."""
    parser = _Links(url)
    try:
        parser.feed(html)
    except AssertionError:  # which is how the parser refuses a malformed declaration
        return parser.found
    return {} if parser.forbids_following else parser.found


def is_file(target: str) -> bool:
    return bool(_FILE.search(target.partition("?")[0]))


def may_act(target: str) -> bool:
    """Whether it looks like a link that signs out, changes something, or works only once."""
    path, _, query = unquote(target).partition("?")
    names = [pair.partition("=")[0] for pair in query.split("&")]
    if any(map(is_named_like_a_secret, names)) or _TOKEN.search(f"{path}?{query}"):
        return True
    return any(_ACTION.fullmatch(word.strip("_")) for word in re.split(r"[/&=;]", f"{path}/{query}"))


class _Links(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.found: dict[str, None] = {}
        self.forbids_following = False
        self._base = url

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: (value or "").strip() for name, value in attrs}
        if tag == "meta" and given.get("name", "").lower() == "robots":
            self.forbids_following |= "nofollow" in given.get("content", "").lower()
        if tag not in ("a", "area", "base") or "href" not in given:
            return
        try:
            url = urljoin(self._base, given["href"]).partition("#")[0]
        except ValueError:
            return
        if tag == "base":
            self._base = url
        elif "nofollow" not in given.get("rel", "").lower() and not any(map(_NOT_A_VISIT.fullmatch, given)):
            self.found[url] = None
