"""Follows the client's address into a copy of the request, such as `dict(environ)`.

Making the copy does not count as reading the address, or a loop over the headers would keep every page
out of the cache. So the address goes into the copy as a subclass of `str` or `bytes`, which counts when
the site does anything with it.
"""

from collections.abc import Callable
from typing import Any, Self

from unstale.recording.python.request.watcher import RequestWatcher

# A loop does these to every header, so they do not count as a use. Their results are marked instead.
_TIDYING = {"decode", "encode", "strip", "lstrip", "rstrip", "lower"}
_READ_NOTHING = {"__new__", "__getattribute__", "__class_getitem__", "__len__", "__sizeof__", "__buffer__"}


class _Marked:
    watcher: RequestWatcher | None = None  # none in what a library makes with `type(value)(text)`

    def report(self) -> None:
        if self.watcher:
            self.watcher.address()

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _memo: object) -> Self:
        return self

    def __reduce_ex__(self, _protocol: object) -> tuple[Any, ...]:
        self.report()
        plain = type(self).__bases__[-1]
        return plain, (plain(self),)

    def __radd__(self, _other: object) -> Any:
        self.report()
        return NotImplemented  # so Python joins the two as it would have


class AddressText(_Marked, str):
    pass


class AddressBytes(_Marked, bytes):
    pass


class ClientPair(_Marked, tuple):  # type: ignore[type-arg]
    """An ASGI scope's host and port."""

    def __iter__(self) -> Any:
        self.report()
        return map(unmarked, super().__iter__())


def mark(value: Any, watcher: RequestWatcher | None) -> Any:
    if type(value) not in (str, bytes) or not watcher or not watcher.follows_copies:
        return value
    marked = AddressText(value) if isinstance(value, str) else AddressBytes(value)
    marked.watcher = watcher
    return marked


def mark_client(client: Any, watcher: RequestWatcher | None) -> Any:
    if type(client) not in (list, tuple):
        return client
    pair = ClientPair(mark(part, watcher) for part in client)
    pair.watcher = watcher
    return pair


def unmarked(value: Any) -> Any:
    """The value as a plain string, if its watcher no longer needs to follow the address."""
    if type(value) is tuple:  # Django keeps each header's name beside its value
        return tuple(map(unmarked, value))
    if type(value) is AddressText and value.watcher and not value.watcher.follows_copies:
        return str.__str__(value)
    return value


def _reporting(method: Callable[..., Any]) -> Callable[..., Any]:
    def tidying(self: _Marked, /, *args: Any, **kwargs: Any) -> Any:
        return mark(method(self, *args, **kwargs), self.watcher)

    def using(self: _Marked, /, *args: Any, **kwargs: Any) -> Any:
        self.report()
        return unmarked(method(self, *args, **kwargs))

    return tidying if method.__name__ in _TIDYING else using


for _marked, _plain in ((AddressText, str), (AddressBytes, bytes), (ClientPair, tuple)):
    for _name in vars(_plain).keys() - _READ_NOTHING - vars(_marked).keys():
        if hasattr(getattr(_plain, _name), "__objclass__"):  # a method of instances, not of the class
            setattr(_marked, _name, _reporting(getattr(_plain, _name)))
