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
    offered: frozenset[int]  # the positions of all those attributes
    kept: frozenset[int]  # the positions of the other attributes, which always count as used


def lay_out(held: Collection[tuple[str, int]], watchable: Container[str]) -> Layout:
    """Makes a layout from pairs of an attribute's name and its position in the row."""
    positions: dict[str, list[int]] = {}
    for name, position in held:
        if name in watchable:
            positions.setdefault(name, []).append(position)
    _names.update(positions)
    kept = frozenset(position for name, position in held if name not in positions)
    return Layout(positions, frozenset().union(*positions.values()), kept)


class Load:
    """One run of a statement whose rows become objects.

    Use it as a context around code that relies on an ORM's private names. If that code raises, the error is
    swallowed and every column counts as used.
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
        """Stops watching this load's objects, and returns the positions that nothing read."""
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
            # Mark it used before removing the name. Another thread takes a missing name as already marked.
            self.load.used.update(self.unread.get(name, ()))
            self.unread.pop(name, None)

    def use_all(self) -> None:
        self.use(list(self.unread))


class _WatchedDict(MutableMapping[str, Any]):
    """What a descriptor gets for an object's `__dict__`, so that only the values it takes count as used."""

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


# Exceptions to the rule that a read of an attribute uses its column, by module, function and attribute. Each
# is called with the reading frame and the object, and calls `use` for the fields that do count.
Reader = Callable[[FrameType, Any, Fields], None]
_readers: dict[tuple[str, str, str], Reader] = {}

_EVERYTHING = frozenset({"__dict__", "__getstate__", "__reduce__", "__reduce_ex__"})
_DESCRIPTOR_METHODS = frozenset({"__get__", "__set__"})
_names = set(_EVERYTHING)
# The watched objects, by id. This is global and not in a context variable, since any thread may read an
# object. An entry is removed when its object is collected, or when its render ends.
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
    """Whether the frame is a descriptor's `__get__` or `__set__`, or a helper of one in the same module."""
    caller = frame.f_back
    if caller and caller.f_globals is frame.f_globals and caller.f_code.co_name in _DESCRIPTOR_METHODS:
        return True
    return frame.f_code.co_name in _DESCRIPTOR_METHODS


def reader_at(frame: FrameType, name: str) -> Reader | None:
    return _reader_in(frame.f_globals.get("__name__"), frame.f_code.co_qualname, name)


@lru_cache(maxsize=8192)
def _reader_in(module: str, function: str, name: str) -> Reader | None:
    """The exception for this read, if there is one. A comprehension counts as the function around it."""
    return _readers.get((module, function.partition(".<locals>")[0].rpartition(".")[2], name))


def excuse(functions: Mapping[str, str], reader: Reader = lambda *_: None, name: str = "__dict__") -> None:
    """Excuses these functions, by module, when they read `name`. `reader` marks what they do use."""
    for module, names in functions.items():
        _readers.update({(module, function, name): reader for function in names.split()})
    _reader_in.cache_clear()


def descriptor(attribute: Callable[[Any], str]) -> Reader:
    """Makes a reader for a descriptor's method, which marks only the descriptor's own field as used.

    If `_getattribute` called the descriptor, it has dealt with that field already.
    """

    def reader(frame: FrameType, _instance: object, fields: Fields) -> None:
        if not frame.f_back or frame.f_back.f_code is not _getattribute.__code__:
            fields.use((attribute(frame.f_locals["self"]),))

    return reader


def watch(instance: object, fields: Fields) -> None:
    """Starts to watch a new object. Call it before any code can read the object's values."""
    key = id(instance)
    _watched.setdefault(key, (fields, ref(instance, partial(_watched.pop, key))))


@cache
def _hook_family(root: Any) -> bool:
    """Hooks a class and its subclasses. False if one has its own `__getattribute__`, which we leave."""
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
    """Runs an ORM's statement. Returns its result, and a load if it ran exactly one read."""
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
    # Forget the finished objects, so that `_getattribute` takes its fast path between renders.
    for fields, reference in list(_watched.values()):
        # While we hold it, no other object can have its id.
        if not fields.unread and (instance := reference()) is not None:
            _watched.pop(id(instance), None)


def _variant(shape: str, unused: frozenset[int]) -> frozenset[int]:
    """The positions to report as unused: these, or a subset of them.

    Each different set is one more shape for the worker to compile, and a template with ten conditions can
    make a thousand. So past MAX_VARIANTS, reuse the largest known subset of this set. If there is none, add
    the positions that all the sets share. That shrinks each time, so it happens at most once for each column.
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
