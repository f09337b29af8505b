"""Reading the blog's forms, and saying what is wrong with one."""

from hashlib import sha256
from urllib.parse import parse_qsl

from unstale.asgi import Receive, Scope

Form = dict[str, str]

MAX_FORM_BYTES = 1_000_000
MAX_FIELD_LENGTH = 20_000
# Each form's fields, with their labels.
EDITOR = {"title": "Title", "body": "Text"}
COMMENT = {"name": "Name", "body": "Comment"}


class BlogError(Exception):
    """What the visitor is told in place of what they asked for. `field` is the one at fault."""

    def __init__(self, status: int, message: str, advice: str = "", *, field: str = "") -> None:
        self.status, self.message, self.advice, self.field = status, message, advice, field


async def read_form(scope: Scope, receive: Receive) -> Form:
    if _is_cross_site(dict(scope["headers"])):
        raise BlogError(403, "Forms must be sent from this blog")
    body, more = b"", True
    while more:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise BlogError(400, "The form was cut short")
        body, more = body + message.get("body", b""), message.get("more_body", False)
        if len(body) > MAX_FORM_BYTES:
            raise BlogError(
                413, f"The form is longer than {MAX_FORM_BYTES:,} bytes", "Go back and shorten it."
            )
    return {name: as_typed(name, text) for name, text in parse_qsl(body.decode(errors="replace"))}


def as_typed(name: str, text: str) -> str:
    """Browsers change line breaks, which would make an untouched field count as changed."""
    return ("\n" if name == "body" else " ").join(text.splitlines()).strip()


def check(form: Form, labels: dict[str, str]) -> Form:
    """Returns the labelled fields."""
    for name, label in labels.items():
        if not (text := form.get(name)):
            raise BlogError(400, f"“{label}” is empty", "Fill it in, and try again.", field=name)
        if "\0" in text:
            raise BlogError(400, f"“{label}” holds a NUL character", "Postgres cannot store one.", field=name)
        if len(text) > MAX_FIELD_LENGTH:
            advice = f"It has {len(text):,} characters, and there is room for {MAX_FIELD_LENGTH:,}."
            raise BlogError(413, f"“{label}” is too long", advice, field=name)
    return {name: form[name] for name in labels}


def digest(*texts: str) -> str:
    return sha256(repr(texts).encode()).hexdigest()


def _is_cross_site(headers: dict[bytes, bytes]) -> bool:
    """A client that sends neither header is no browser, so no other site can steer it."""
    if site := headers.get(b"sec-fetch-site"):
        return site != b"same-origin"
    return b"origin" in headers and headers[b"origin"].partition(b"://")[2] != headers.get(b"host")
