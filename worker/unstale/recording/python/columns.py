"""Finds the columns that a render selected and never used. ORMs select them all.

An ORM's hooks say which attributes of which objects hold each position of a statement's rows, and
`__getattribute__` then sees them being read. A position counts as unused only if it was offered in that
way and nothing read it. So whatever these hooks miss or do not understand keeps its columns.
"""

import sys
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, MutableMapping
from functools import cache, lru_cache, partial
from types import FrameType
from typing import Any, NamedTuple, TypeVar
from weakref import ref

from unstale.recording.log import Query
from unstale.recording.python.recorder import Recorder, noted

MAX_VARIANTS = 8  # of one statement, before its sets of used columns are merged

T = TypeVar("T")


class Layout(NamedTuple):
    """Where the values of one class are in a statement's rows."""

    positions: dict[str, list[int]]  # of each attribute that can be watched
    offered: frozenset[int]  # all of those
    kept: frozenset[int]  # those of its other attributes


def lay_out(held: Collection[tuple[str, int]], watchable: Container[str]) -> Layout:
    """From attributes, each with the position of its value."""
    positions: dict[str, list[int]] = {}
    for name, position in held:
        if name in watchable:
            positions.setdefault(name, []).append(position)
    _names.update(positions)
    kept = frozenset(position for name, position in held if name not in positions)
    return Layout(positions, frozenset().union(*positions.values()), kept)


class Load:
    """One run of a statement whose rows become objects.

    Enter it around code that leans on an ORM's private names. If that fails, every column is kept.
    """

    def __init__(self, recorder: Recorder, query: Query) -> None:
        self.recorder, self.query, self.shape = recorder, query, query.statements[0].shape
        self.used: set[int] = set()
        self.whole = False
        self._offers: list[tuple[Layout, Fields]] = []

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        self.whole |= error is not None
        return isinstance(error, Exception)

    def offer(self, layout: Layout) -> "Fields":
        """Call it before any row is loaded, and then `watch` each object of that class."""
        self.used.update(layout.kept)
        self._offers.append((layout, fields := Fields(layout.positions.copy(), self)))
        return fields

    def finish(self) -> frozenset[int]:
        """The unused positions. Objects that outlive the render are of no more interest."""
        offers, self._offers = self._offers, []
        unused = frozenset[int]().union(*[layout.offered for layout, _ in offers]) - self.used
        for _, fields in offers:
            fields.unread.clear()
        return frozenset() if self.whole else unused


class Fields(NamedTuple):
    """The objects of one class in one load share this: a column is used if any of them had it read."""

    unread: dict[str, list[int]]  # by attribute, its positions in a row
    load: Load

    def use(self, names: Iterable[str]) -> None:
        for name in names:
            # In this order, since another thread may take the name's absence to mean that it has counted.
            self.load.used.update(self.unread.get(name, ()))
            self.unread.pop(name, None)

    def use_all(self) -> None:
        self.use(list(self.unread))


class _WatchedDict(MutableMapping[str, Any]):
    """What a descriptor gets for an object's `__dict__`. Most take only their own field's value from it."""

    def __init__(self, values: dict[str, Any], fields: Fields) -> None:
        self._values, self._fields = values, fields

    def __getitem__(self, name: str) -> Any:
        self._fields.use((name,))
        return self._values[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._values[name] = value

    def __delitem__(self, name: str) -> None:
        del self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def copy(self) -> dict[str, Any]:
        return dict(self)


# Code that is known to use less than the attribute that it reads, by its module, its function and that
# attribute. Each is given the code's frame and the object, and calls `use` for what does count.
Reader = Callable[[FrameType, Any, Fields], None]
_readers: dict[tuple[str, str, str], Reader] = {}

_EVERYTHING = frozenset({"__dict__", "__getstate__", "__reduce__", "__reduce_ex__"})
_DESCRIPTOR_METHODS = frozenset({"__get__", "__set__"})
_names = set(_EVERYTHING)
# By the object's id, and not by the context: it may be read on any thread. An entry goes with its object,
# or at the end of its render.
_watched: dict[int, tuple[Fields, ref[object]]] = {}
_plain = object.__getattribute__


def _getattribute(self: object, name: str) -> Any:
    if _watched and name in _names and (entry := _watched.get(id(self))):
        fields = entry[0]
        if name in fields.unread or (name in _EVERYTHING and fields.unread):
            try:
                frame = sys._getframe(1)
                if reader := reader_at(frame, name):
                    reader(frame, self, fields)
                elif name == "__dict__" and _is_descriptors(frame):
                    return _WatchedDict(_plain(self, name), fields)
                else:
                    fields.use(list(fields.unread) if name in _EVERYTHING else (name,))
            except Exception:  # a library is not as we knew it
                fields.load.whole = True
    return _plain(self, name)


def _is_descriptors(frame: FrameType) -> bool:
    """Whether it is that of a descriptor's method, or of a helper that this calls in its own module."""
    caller = frame.f_back
    if caller and caller.f_globals is frame.f_globals and caller.f_code.co_name in _DESCRIPTOR_METHODS:
        return True
    return frame.f_code.co_name in _DESCRIPTOR_METHODS


def reader_at(frame: FrameType, name: str) -> Reader | None:
    return _reader_in(frame.f_globals.get("__name__"), frame.f_code.co_qualname, name)


@lru_cache(maxsize=8192)
def _reader_in(module: str, function: str, name: str) -> Reader | None:
    """A comprehension counts as the function that it is in."""
    return _readers.get((module, function.partition(".<locals>")[0].rpartition(".")[2], name))


def excuse(functions: Mapping[str, str], reader: Reader = lambda *_: None, name: str = "__dict__") -> None:
    """These functions, by module, read an attribute and take no value from it but what `reader` says."""
    for module, names in functions.items():
        _readers.update({(module, function, name): reader for function in names.split()})
    _reader_in.cache_clear()


def descriptor(attribute: Callable[[Any], str]) -> Reader:
    """For a descriptor that takes its own attribute's value. As a rule that has been counted already."""

    def reader(frame: FrameType, _instance: object, fields: Fields) -> None:
        if not frame.f_back or frame.f_back.f_code is not _getattribute.__code__:
            fields.use((attribute(frame.f_locals["self"]),))

    return reader


def watch(instance: object, fields: Fields) -> None:
    """For a new object, before any code can read its values."""
    key = id(instance)
    _watched.setdefault(key, (fields, ref(instance, partial(_watched.pop, key))))


@cache
def _hook_family(root: Any) -> bool:
    """Hooks a class and those below it, unless that would take the place of a hook of their own."""
    family = [root]
    for member in family:
        family += type.__subclasses__(member)
    if any(member.__getattribute__ not in (_plain, _getattribute) for member in family):
        return False
    type.__setattr__(root, "__getattribute__", _getattribute)  # past the ORM's metaclass
    return True


def is_hooked(kind: Any, root: type) -> bool:
    return _hook_family(root) and kind.__getattribute__ is _getattribute


def run(recorder: Recorder, execute: Callable[[], T]) -> tuple[T, Load | None]:
    """Runs an ORM's statement. There is no load unless the rows can have come from just one read."""
    queries: list[Query] = []
    token = noted.set(queries)
    try:
        result = execute()
    finally:
        noted.reset(token)
    reads = [query for query in queries for statement in query.statements if statement.kind == "read"]
    if len(reads) != 1 or len(reads[0].statements) != 1:
        return result, None
    fresh: list[Load] = []
    if (loads := recorder.state.setdefault(__name__, fresh)) is fresh:
        recorder.on_stop.append(partial(_report, loads))
    loads.append(load := Load(recorder, reads[0]))
    return result, load


def _report(loads: list[Load]) -> None:
    by_shape: dict[str, list[Load]] = {}
    while loads:
        load = loads.pop()
        by_shape.setdefault(load.shape, []).append(load)
    for shape, runs in by_shape.items():
        unused = sorted(_variant(shape, frozenset.intersection(*map(Load.finish, runs))))
        for load in runs:
            load.query.unused = unused
    # Between renders `_getattribute` should find nothing to look at.
    for fields, reference in list(_watched.values()):
        if not fields.unread and (instance := reference()) is not None:  # so no other can have its id
            _watched.pop(id(instance), None)


def _variant(shape: str, unused: frozenset[int]) -> frozenset[int]:
    """These positions, or fewer. Each set is a shape for the worker to learn, so there must be few.

    A template with ten conditions can use a thousand sets. Past the first few, a set takes the best
    that covers it, or else one that covers all so far, and that can happen only once for each column.
    """
    known = _variants(shape)
    if unused in known:
        return unused
    if len(known) >= MAX_VARIANTS:
        if covering := [variant for variant in known if variant <= unused]:
            return max(covering, key=len)
        unused = unused.intersection(*known)
    known.append(unused)
    return unused


@lru_cache(maxsize=2048)
def _variants(_shape: str) -> list[frozenset[int]]:
    return []
