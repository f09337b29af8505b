"""Tells `columns` which fields of which model instances hold each column of a Django query."""

import ast
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from operator import attrgetter
from types import FrameType
from typing import Any

from unstale.recording.python import columns
from unstale.recording.python.columns import Fields, Load
from unstale.recording.python.recorder import Recorder, recording_to
from unstale.recording.python.wrapping import around

# Any other descriptor is given its field's value as the object is made, and may do anything with it.
DESCRIPTORS = {
    "django.db.models.query_utils.DeferredAttribute",
    "django.db.models.fields.related_descriptors.ForeignKeyDeferredAttribute",
    "django.db.models.fields.files.FileDescriptor",
    "wagtail.fields.Creator",
}
TAKE_NO_VALUE = {
    "django.db.models.base": "get_deferred_fields",
    "django.db.models.fields.files": "__set__ update_dimension_fields",
    "django.db.models.fields.related_descriptors": "__set__",
    "django.db.models.query": "__iter__ get_prefetcher",
    "django.template.base": "_resolve_lookup",  # calls dir() for a name that is missing
    "django.utils.functional": "__get__",  # cached_property
    "functools": "__get__",
    "oscar.models.fields": "__set__",
    "wagtail.fields": "__set__",
}
TAKE_THEIR_OWN = {
    "django.db.models.fields.files": "__get__",
    "django.db.models.query_utils": "__get__",
    "oscar.models.fields": "__get__",
    "wagtail.fields": "__get__",
}


@dataclass
class _Iteration:
    """A queryset that is being turned into objects."""

    query: Any
    fields: dict[type, Fields] = field(default_factory=dict)


_making: ContextVar[_Iteration | None] = ContextVar("unstale.making", default=None)


def hook(models: Any) -> None:
    columns.excuse(TAKE_NO_VALUE)
    columns.excuse(TAKE_THEIR_OWN, columns.descriptor(attrgetter("field.attname")))
    columns.excuse({"wagtail.models.specific": "get_specific"}, _get_specific)
    columns.readers["treebeard.mp_tree", "is_leaf", "numchild"] = _is_leaf
    original = models.Model.__init__

    @wraps(original)
    def init(self: object, /, *args: Any, **kwargs: Any) -> None:
        if (making := _making.get()) and (fields := making.fields.get(type(self))):
            columns.watch(self, fields)
        original(self, *args, **kwargs)

    models.Model.__init__ = init
    around(models.query.ModelIterable, "__iter__", _iterate)
    around(models.sql.compiler.SQLCompiler, "execute_sql", _execute)


def _iterate(_recorder: Recorder, original: Callable[..., Any], iterable: Any) -> Iterator[Any]:
    return _making_each(_Iteration(iterable.queryset.query), original(iterable))


def _making_each(iteration: _Iteration, objects: Any) -> Iterator[Any]:
    """The caller's own code runs between two objects, and may make others."""
    with closing(objects):
        while True:
            token = _making.set(iteration)
            try:
                instance = next(objects, None)
            finally:
                _making.reset(token)
            if instance is None:
                return
            yield instance


def _execute(
    recorder: Recorder, original: Callable[..., Any], compiler: Any, /, *args: Any, **kwargs: Any
) -> Any:
    making = _making.get()
    if not making or making.query is not compiler.query:
        return original(compiler, *args, **kwargs)
    making.query = None
    rows, load = columns.run(recorder, partial(original, compiler, *args, **kwargs))
    if load:
        with load.or_whole():
            making.fields = _offer(load, compiler)
    return rows


def _offer(load: Load, compiler: Any) -> dict[type, Fields]:
    positions: dict[type, dict[str, list[int]]] = {}
    infos = [compiler.klass_info]
    for info in infos:  # with `select_related`, a row makes several objects, which may share columns
        infos += info.get("related_klass_infos", ())
        watchable, own = _watchable(info["model"]), positions.setdefault(info["model"], {})
        for position in info["select_fields"]:
            if (name := compiler.select[position][0].target.attname) in watchable:
                own.setdefault(name, []).append(position)
            else:
                load.used.add(position)
    return {model: load.offer(own) for model, own in positions.items() if own}


def _watchable(model: Any) -> frozenset[str]:
    """The fields whose values nothing can see but by reading them from the object."""
    pre_init = sys.modules["django.db.models.signals"].pre_init
    return frozenset() if pre_init.has_listeners(model) else _plain_fields(model)


@cache
def _plain_fields(model: Any) -> frozenset[str]:
    base = sys.modules["django.db.models"].Model
    above = model.__mro__[: model.__mro__.index(base)]
    # An object may be turned into another class of its table, so the hook goes on the first of them.
    root = next(kind for kind in reversed(above) if issubclass(kind, base) and not kind._meta.abstract)
    if (
        model.from_db.__func__ is not base.from_db.__func__
        or (model.__new__, model.__setattr__) != (object.__new__, object.__setattr__)
        or type(model).__call__.__qualname__ != "type.__call__"
        or not all(_only_passes_on(vars(kind)["__init__"]) for kind in above if "__init__" in vars(kind))
        or not columns.is_hooked(model, root)
    ):
        return frozenset()
    kinds = {f.attname: type(inspect.getattr_static(model, f.attname, None)) for f in _unkeyed(model)}
    return frozenset(
        name for name, kind in kinds.items() if f"{kind.__module__}.{kind.__name__}" in DESCRIPTORS
    )


def _unkeyed(model: Any) -> list[Any]:
    keys = getattr(model._meta, "pk_fields", ())  # several, from Django 5.2
    return [f for f in model._meta.concrete_fields if not f.primary_key and f not in keys]


def _only_passes_on(init: Any) -> bool:
    """Whether an `__init__` does nothing with the row's values but `….__init__(*args)`, as Wagtail's."""
    with suppress(AttributeError, OSError, SyntaxError, TypeError):  # its source is not to be had
        with recording_to(None):  # this file is none of the page's inputs
            source = inspect.getsource(init.__code__)
        nodes = list(ast.walk(ast.parse(f"if 1:\n{source}" if source[0].isspace() else source)))
        named, rest, *_ = inspect.getargs(init.__code__)
        passed = {
            argument.value
            for call in nodes
            if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "__init__"
            for argument in call.args
            if isinstance(argument, ast.Starred)
        }
        mentions = {node for node in nodes if isinstance(node, ast.Name) and node.id in (rest, "locals")}
        return len(named) == 1 and bool(mentions) and mentions <= passed
    return False


def _get_specific(frame: FrameType, _page: object, fields: Fields) -> None:
    """Wagtail loads a page again as its own class, and copies over only the values which that one lacks."""
    specific = object.__getattribute__(frame.f_locals["specific_obj"], "__dict__")
    fields.use([name for name in list(fields.unread) if name not in specific])


def _is_leaf(_frame: FrameType, node: Any, fields: Fields) -> None:
    """treebeard asks this on the way to any page, and the count changes with each page that is added.

    So the page depends on the question itself, and is dropped only for a first child or a last.
    """
    count = node._meta.get_field("numchild")
    meta = count.model._meta
    table, key, column = (name.strip('"') for name in (meta.db_table, meta.pk.column, count.column))
    sql = f'select 1 from "{table}" where "{key}" = $1 and "{column}" = 0'
    fields.load.recorder.add(sql, "dollar", [getattr(node, meta.pk.attname)])
