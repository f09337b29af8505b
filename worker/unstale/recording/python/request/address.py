"""The client's address, in forms that say when they are used, wherever the site has copied them to."""

from collections.abc import Callable, Iterator
from typing import Any, Self

from unstale.recording.python.request.flow import Fate
from unstale.recording.python.request.watcher import RequestWatcher

_TIDYING = "decode strip lstrip rstrip lower"  # as a loop does to every header
_CUTTING = "split rsplit partition rpartition"
_FORMATTING = "__str__ __repr__ __format__ __add__ __rmod__ encode"
_DECIDING = (
    "__eq__ __ne__ __lt__ __le__ __gt__ __ge__ __hash__ __contains__ __getitem__ __iter__ __bytes__"
    " startswith endswith find rfind index rindex count replace removeprefix removesuffix translate upper"
)


class _Marked:
    watcher: RequestWatcher | None = None  # none in what a library makes with `type(value)(text)`

    def report(self, counts_from: Fate) -> None:
        if self.watcher:
            self.watcher.address(counts_from)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _memo: object) -> Self:
        return self

    def __reduce_ex__(self, _protocol: object) -> tuple[Any, ...]:
        self.report(Fate.LOGGED)
        plain = type(self).__bases__[-1]
        return plain, (plain(self),)

    def __radd__(self, _other: object) -> Any:
        self.report(Fate.KEPT)
        return NotImplemented  # so Python joins the two as it would have


class AddressText(_Marked, str):
    pass


class AddressBytes(_Marked, bytes):
    pass


class ClientPair(_Marked, tuple):  # type: ignore[type-arg]
    """An ASGI scope's host and port."""

    def __getitem__(self, index: Any) -> Any:
        if index != 1:
            self.report(Fate.USED)
        return handed(super().__getitem__(index))

    def __iter__(self) -> Iterator[Any]:
        self.report(Fate.USED)
        return map(handed, super().__iter__())


def mark(value: Any, watcher: RequestWatcher | None) -> Any:
    """Marks text, or each text in a list or a tuple."""
    if type(value) in (list, tuple):
        return type(value)(mark(part, watcher) for part in value)
    if type(value) not in (str, bytes) or (watcher and not watcher.follows_copies):
        return value
    marked = AddressText(value) if isinstance(value, str) else AddressBytes(value)
    marked.watcher = watcher
    return marked


def handed(value: Any) -> Any:
    """Once the address has counted, the site gets it plain."""
    if type(value) is AddressText and value.watcher and not value.watcher.follows_copies:
        return str.__str__(value)
    return value


def mark_client(client: Any, watcher: RequestWatcher | None) -> Any:
    if type(client) not in (list, tuple):
        return client
    pair = ClientPair(mark(client, watcher))
    pair.watcher = watcher
    return pair


def _reporting(method: Callable[..., Any], counts_from: Fate | None) -> Callable[..., Any]:
    def reporting(self: _Marked, /, *args: Any, **kwargs: Any) -> Any:
        if counts_from is not None:
            self.report(counts_from)
        result = method(self, *args, **kwargs)
        return mark(result, self.watcher) if counts_from in (None, Fate.USED) else result

    return reporting


_COUNTS_FROM = {_TIDYING: None, _CUTTING: Fate.USED, _FORMATTING: Fate.KEPT, _DECIDING: Fate.LOGGED}
for _marked, _plain in ((AddressText, str), (AddressBytes, bytes)):
    for _names, _counts_from in _COUNTS_FROM.items():
        for _name in filter(vars(_plain).__contains__, _names.split()):
            setattr(_marked, _name, _reporting(getattr(_plain, _name), _counts_from))
