"""Headers that a great many pages have. A stored page holds each as a letter, with an empty name."""

from unstale.reader.messages import Headers

# Any change to their order is a change of FORMAT.
_COMMON = (
    ("content-type", "text/html; charset=utf-8"),
    ("content-type", "text/html; charset=UTF-8"),
    ("content-type", "text/plain; charset=utf-8"),
    ("content-type", "application/json"),
    ("content-type", "application/json; charset=utf-8"),
    ("content-type", "text/x-component"),
    ("cross-origin-opener-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("referrer-policy", "strict-origin-when-cross-origin"),
    ("strict-transport-security", "max-age=31536000; includeSubDomains"),
    ("vary", "Accept-Encoding"),
    ("vary", "Cookie, Accept-Encoding"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("x-frame-options", "SAMEORIGIN"),
)
_SHORT = {header: ("", chr(ord("a") + number)) for number, header in enumerate(_COMMON)}
_FULL = {short: header for header, short in _SHORT.items()}


def shortened(headers: Headers) -> Headers:
    return [_SHORT.get(header, header) for header in headers]


def in_full(headers: Headers) -> Headers:
    return [_FULL.get(header, header) for header in headers]
