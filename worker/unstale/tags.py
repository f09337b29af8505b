"""Tags: the names by which a change finds the pages that depend on it.

A tag is a rule's id followed by a digest of parameter values. The id alone is the rule's *wide*
tag: invalidating it drops every page that carries any tag of that rule. A collision of digests
drops a page too many, never one too few.

Readers and the worker spell values with the same function, `canonical`. Its one duty is that values
which SQL calls equal get one spelling. Unequal values may share one.
"""

import re
import unicodedata
from base64 import urlsafe_b64encode
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from decimal import Decimal
from enum import Enum
from hashlib import blake2b, sha256
from itertools import product
from math import prod
from typing import Literal
from uuid import UUID

import msgspec

Tag = str
Kind = Literal["int", "numeric", "text", "padded", "folded", "prefix", "uuid", "bool", "date"]

ID_LENGTH = 6
TAG_LENGTH = 2 * ID_LENGTH
MAX_VALUES = 200  # a page with more values than this for one rule takes its "any" tag
DEEP = "deep"  # the step of a page that reaches past the last one
# The lengths at which a prefix is tagged. Tree paths usually grow four characters a level.
PREFIX_LENGTHS = (0, 1, 2, 3, *range(4, 49, 4))
DIGEST_BITS = (6, 20)  # the fewest and the most in the digest of a secret
DIGEST_KINDS = ("int", "uuid", "text", "padded")  # those for which equal values have equal digests

_NUMBER = re.compile(r" *(?:\+|(-))?([0-9]{1,100})(?:\.([0-9]{0,100}))? *")
_UUID = re.compile(r"[0-9a-f]{32}")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_LIKE_PREFIX = re.compile(r"(?:[^%_\\]|\\.){0,48}", re.DOTALL)
_BOOLEANS = dict.fromkeys(("t", "true", "yes", "on", "1"), "t") | dict.fromkeys(
    ("f", "false", "no", "off", "0"), "f"
)
# The Python types, beside str, whose str() is what Postgres would be given.
_NATIVE: Mapping[Kind, tuple[type, ...]] = {
    "int": (int, Decimal),
    "numeric": (int, Decimal),
    "uuid": (UUID,),
    "bool": (bool,),
    "date": (date,),
}


def digest(text: str, length: int = ID_LENGTH) -> str:
    hashed = blake2b(text.encode(errors="surrogatepass"), digest_size=length).digest()
    return urlsafe_b64encode(hashed)[:length].decode()


def secret_digest(text: str) -> str:
    """Stands for a value that must not be readable in the log. `compiler.fields.digest_sql` is its SQL twin.

    A full hash of a PIN is undone by trying them all, and whoever reads the log could read a hashing key too.
    So this keeps one bit for each byte, and a great many values share a digest. Dashes, dots and spaces are
    left out, so that a value's `canonical` spelling gives the same digest as Postgres's.
    """
    data = re.sub("[-. ]", "", text).encode(errors="surrogatepass")
    least, most = DIGEST_BITS
    number = int.from_bytes(sha256(data).digest()) >> (256 - most)
    return str(number % (1 << min(max(len(data), least), most)))


class Part(msgspec.Struct, frozen=True, omit_defaults=True):
    """One value in a tag: that of any of these parameters."""

    kind: Kind
    params: tuple[str, ...]
    array: bool = False  # the SQL reads the parameter as an array, so a string is not one value
    between: bool = False  # the two parameters are the ends of a range, and the value is their common start
    secret: bool = False  # the log holds only the value's `secret_digest`, so the tag is made from that


class Recipe(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a page's parameters make its tags for one rule."""

    rule: str
    parts: tuple[Part, ...] = ()
    # For a list whose LIMIT or OFFSET has a parameter. `depth` is their sum, as terms that are each a
    # number times some parameters. The page is tagged with the first of `steps` that is as deep.
    depth: tuple[tuple[int, tuple[str, ...]], ...] = ()
    steps: tuple[int, ...] = ()


def tag(rule: str, values: Sequence[str]) -> Tag:
    return rule + digest("\0".join(values))


def make_tags(rule: str, rows: Iterable[Sequence[str]]) -> list[Tag]:
    """The `tag` of each row of values, in half the time."""
    texts = ["\0".join(values).encode("utf-8", "surrogatepass") for values in rows]
    hashes = b"".join([blake2b(text, digest_size=ID_LENGTH).digest() for text in texts])
    letters = urlsafe_b64encode(hashes).decode()
    return [rule + letters[at : at + ID_LENGTH] for at in range(0, len(letters), ID_LENGTH * 4 // 3)]


def any_tag(rule: str) -> Tag:
    """The tag of pages whose values are not known.

    The worker drops it whenever it drops any of the rule's.
    """
    return rule + "*" * (TAG_LENGTH - ID_LENGTH)


def page_tags(recipes: Iterable[Recipe], params: Mapping[str, object]) -> set[Tag]:
    """The tags of a page, each TAG_LENGTH long."""
    tags: set[Tag] = set()
    for recipe in recipes:
        choices = [_choices(part, params) for part in recipe.parts]
        if recipe.steps:
            choices.append({_step(recipe, params)})
        if 0 < prod(map(len, choices)) <= MAX_VALUES:
            tags.update(tag(recipe.rule, values) for values in product(*choices))
        else:
            tags.add(any_tag(recipe.rule))
    return tags


def canonical(kind: Kind, text: str) -> str | None:
    """The one spelling of a value, or None if only Postgres could tell it."""
    match kind:
        case "int" if text.isdigit() and text.isascii() and text[0] != "0" and len(text) < 100:  # most keys
            return text + "."
        case "text" | "prefix":
            return text
        case "int" | "numeric":
            if not (number := _NUMBER.fullmatch(text)):
                return None
            whole, fraction = number[2].lstrip("0"), (number[3] or "").rstrip("0")
            if fraction and kind == "int":  # a cast would round it
                return None
            return f"{number[1] or ''}{whole}.{fraction}" if whole or fraction else "0"
        case "padded":
            return text.rstrip(" ")
        case "folded":
            return _fold(text)
        case "uuid":
            digits = text.lower().strip("{}").replace("-", "")
            return digits if _UUID.fullmatch(digits) else None
        case "bool":
            return _BOOLEANS.get(text.lower())
        case "date":
            return text if _DATE.fullmatch(text) else None


def _fold(text: str) -> str | None:
    """Folds case and accents. Texts that lower() or upper() make equal, in any locale, fold alike."""
    if text.isascii():
        return text.lower()
    if any(unicodedata.category(letter) == "Cn" for letter in text):  # newer than this Python's tables
        return None
    letters = unicodedata.normalize("NFKD", text.casefold()).casefold().replace("ı", "i")
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def _spelling(kind: Kind, value: object) -> str | None:
    if isinstance(value, Enum):  # drivers differ on whether they send its name or its value
        return None
    if isinstance(value, str) and kind == "prefix":
        fixed = _LIKE_PREFIX.match(value)
        return _shortened(re.sub(r"\\(.)", r"\1", fixed[0], flags=re.DOTALL) if fixed else "")
    if isinstance(value, int) and value.bit_length() > 256:  # str() refuses huge ones
        return None
    return canonical(kind, str(value)) if isinstance(value, (str, *_NATIVE.get(kind, ()))) else None


def _shortened(prefix: str) -> str:
    return prefix[: max(length for length in PREFIX_LENGTHS if length <= len(prefix))]


def _choices(part: Part, params: Mapping[str, object]) -> set[str]:
    """The spellings of a part's values. Empty if any of them is not known."""
    if part.between:
        low, high = (_spelling("text", params.get(name)) for name in part.params)
        if low is None or high is None:
            return set()
        return {_shortened(low[: max(n for n in PREFIX_LENGTHS if low[:n] == high[:n])])}
    choices: set[str] = set()
    for name in part.params:
        given = params.get(name)
        if not isinstance(given, list | tuple):
            if part.array:
                return set()
            given = (given,)
        for value in given:
            if (spelling := _spelling(part.kind, value)) is None or len(choices) > MAX_VALUES:
                return set()
            choices.add(secret_digest(spelling) if part.secret else spelling)
    return choices


def _step(recipe: Recipe, params: Mapping[str, object]) -> str:
    depth = 0
    for term, names in recipe.depth:
        for name in names:
            if (number := _spelling("int", params.get(name))) is None:
                return DEEP
            term *= int(number.rstrip("."))
        depth += term
    # A depth of 0 or less counts as DEEP. Sites tend to clamp such a page number, so we cannot tell which
    # page they show.
    return next((str(step) for step in recipe.steps if 0 < depth <= step), DEEP)
