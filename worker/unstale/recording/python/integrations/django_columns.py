"""Tells `columns` which fields of which model instances hold each column of a Django query."""

import ast
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial, wraps
from importlib import import_module
from operator import attrgetter
from typing import Any

from unstale.recording.python import columns
from unstale.recording.python.columns import Fields, Layout, Load
from unstale.recording.python.integration import Cost, Integration, minds_columns
from unstale.recording.python.integrations.django import DJANGO
from unstale.recording.python.recorder import Recorder, recording_to, running
from unstale.recording.python.wrapping import replace

# Only fields with these descriptors are watched. Any other descriptor is given its field's value as the
# object is made, and may do anything with it.
DESCRIPTORS = {
    "django.db.models.query_utils.DeferredAttribute",
    "django.db.models.fields.related_descriptors.ForeignKeyDeferredAttribute",
    "django.db.models.fields.files.FileDescriptor",
}
TAKE_NO_VALUE = {
    "django.db.models.base": "get_deferred_fields",
    "django.db.models.fields.files": "__set__ update_dimension_fields",
    "django.db.models.fields.related_descriptors": "__set__",
    "django.db.models.query": "__iter__ get_prefetcher",
    "django.template.base": "_resolve_lookup",  # calls dir() for a name that is missing
    "django.utils.functional": "__get__",  # cached_property
    "functools": "__get__",
}
TAKE_THEIR_OWN = {
    "django.db.models.fields.files": "__get__",
    "django.db.models.query_utils": "__get__",
}
own_field = columns.descriptor(attrgetter("field.attname"))


@dataclass
class _Iteration:
    """A queryset that is being turned into objects."""

    recorder: Recorder
    iterable: Any
    has_run: bool = False  # any later statement is not the queryset's own: a signal's receiver may run one
    fields: dict[type, Fields] = field(default_factory=dict)


_making: ContextVar[_Iteration | None] = ContextVar("unstale.making", default=None)


def hook(models: Any) -> None:
    columns.excuse(TAKE_NO_VALUE)
    columns.excuse(TAKE_THEIR_OWN, own_field)
    replace(models.Model, "__init__", _watching(models.Model.__init__))
    replace(models.query.ModelIterable, "__iter__", _iterating(models.query.ModelIterable.__iter__))
    compiler = import_module("django.db.models.sql.compiler").SQLCompiler  # Django waits for a query
    replace(compiler, "execute_sql", _executing(compiler.execute_sql))


def _watching(init: Callable[..., None]) -> Callable[..., None]:
    post_init = sys.modules["django.db.models.signals"].post_init

    @wraps(init)
    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> None:
        if not ((making := _making.get()) and (fields := making.fields.get(type(self))) and fields.unread):
            return init(self, *args, **kwargs)
        model: Any = type(self)
        if _is_heard(post_init, model) or not _is_made_by_django_alone(model):
            columns.watch(self, fields)
        # This reads the object often, so it is faster to start watching afterwards.
        init(self, *args, **kwargs)
        return columns.watch(self, fields)

    return wrapper


def _iterating(iterate: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @wraps(iterate)
    def wrapper(iterable: Any) -> Any:
        recorder, objects = running(), iterate(iterable)
        return _making_each(_Iteration(recorder, iterable), objects) if recorder else objects

    return wrapper


def _making_each(iteration: _Iteration, objects: Any) -> Iterator[Any]:
    """Yields the objects, with `_making` set only while Django makes each one.

    The caller's own code runs between two objects, and may make others.
    """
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


def _executing(execute: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(execute)
    def wrapper(compiler: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not (making := _making.get()) or making.has_run:
            return execute(compiler, *args, **kwargs)
        making.has_run = True
        rows, load = columns.run(making.recorder, partial(execute, compiler, *args, **kwargs))
        if load:
            with load:
                if compiler.query is making.iterable.queryset.query:
                    making.fields = _offer(load, compiler)
        return rows

    return wrapper


def _offer(load: Load, compiler: Any) -> dict[type, Fields]:
    layouts = _layouts(load.shape, compiler.klass_info["model"])
    if not layouts:
        layouts.update(_lay_out(compiler))
    pre_init = sys.modules["django.db.models.signals"].pre_init
    # A receiver of pre_init is given every value in the row.
    load.whole = any(_is_heard(pre_init, model) for model in layouts)
    return {model: load.offer(layout) for model, layout in layouts.items()}


@lru_cache(maxsize=2048)
def _layouts(_shape: str, _model: type) -> dict[type, Layout]:
    return {}


def _lay_out(compiler: Any) -> dict[type, Layout]:
    held: dict[Any, list[tuple[str, int]]] = {}
    infos, select = [compiler.klass_info], compiler.select
    for info in infos:  # with `select_related`, a row makes several objects, which may share columns
        infos += info.get("related_klass_infos", ())
        held.setdefault(info["model"], []).extend(
            (select[n][0].target.attname, n) for n in info["select_fields"]
        )
    return {model: columns.lay_out(own, _watchable(model)) for model, own in held.items()}


def _is_heard(signal: Any, model: type) -> bool:
    return bool(signal.receivers and signal.has_listeners(model))


@cache
def _is_made_by_django_alone(model: Any) -> bool:
    """Whether `Model.__init__` calls no descriptor or mixin that could read a field."""
    below = model.__mro__[model.__mro__.index(sys.modules["django.db.models"].Model) + 1 : -1]
    fields = model._meta.concrete_fields
    return all(_is_plain(model, f) for f in fields) and not any("__init__" in vars(kind) for kind in below)


def _is_plain(model: type, model_field: Any) -> bool:
    kind = type(inspect.getattr_static(model, model_field.attname, None))
    return f"{kind.__module__}.{kind.__name__}" in DESCRIPTORS


@cache
def _watchable(model: Any) -> frozenset[str]:
    """The fields whose values can be seen only by reading them from the object."""
    base = sys.modules["django.db.models"].Model
    above = model.__mro__[: model.__mro__.index(base)]
    # An object may be turned into another class of its table, so hook the topmost concrete model.
    root = next(kind for kind in reversed(above) if issubclass(kind, base) and not kind._meta.abstract)
    if (
        model.from_db.__func__ is not base.from_db.__func__
        or (model.__new__, model.__setattr__) != (object.__new__, object.__setattr__)
        or type(model).__call__.__qualname__ != "type.__call__"
        or not all(_only_passes_on(vars(kind)["__init__"]) for kind in above if "__init__" in vars(kind))
        or not columns.is_hooked(model, root)
    ):
        return frozenset()
    keys = getattr(model._meta, "pk_fields", ())  # several, from Django 5.2
    others = (f for f in model._meta.concrete_fields if not f.primary_key and f not in keys)
    return frozenset(f.attname for f in others if _is_plain(model, f))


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


INTEGRATION = Integration(
    name="django-columns",
    fits=(DJANGO,),
    patches={"django.db.models": hook},
    without=Cost.EVERY_COLUMN,
    needed=minds_columns,
)
