"""Puts our code in front of a library's. Outside a render it costs one look at a context variable.

Hooks lean on private names, which any release of a library may change. So when a hook raises, the page
is not stored, and the site's call goes on as if there were no hook.
"""

import gc
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, wraps
from inspect import iscoroutinefunction
from typing import Any, NamedTuple

from unstale.recording.python.recorder import guarded, running
from unstale.recording.python.scoped import Scoped


def preceded(original: Callable[..., Any], hook: Callable[..., Any], awaited: bool = False) -> Any:
    def blocking(*args: Any, **kwargs: Any) -> Any:
        if recorder := running():
            with guarded(recorder):
                hook(recorder, *args, **kwargs)
        return original(*args, **kwargs)

    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        if recorder := running():
            with guarded(recorder):
                pending = hook(recorder, *args, **kwargs)
                if awaited:
                    await pending
        return await original(*args, **kwargs)

    return wraps(original)(awaiting if awaited or iscoroutinefunction(original) else blocking)


def before(owner: Any, names: str, hook: Callable[..., Any], awaited: bool = False) -> None:
    """In a render, `hook(recorder, *arguments)` runs before each of the methods."""
    for name in names.split():
        replace(owner, name, preceded(getattr(owner, name), hook, awaited))


def after_await(owner: Any, names: str, hook: Callable[..., None]) -> None:
    """In a render, `hook(recorder, result)` runs when each of the methods has been awaited."""

    def followed(original: Callable[..., Any]) -> Callable[..., Any]:
        async def wrapper(*args: Any, **kwargs: Any) -> Any:
            result = await original(*args, **kwargs)
            if recorder := running():
                with guarded(recorder):
                    hook(recorder, result)
            return result

        return wraps(original)(wrapper)

    for name in names.split():
        replace(owner, name, followed(getattr(owner, name)))


def failing(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a driver's call, so that any exception from it in a render keeps the page out of the cache.

    That includes a cancellation, when the site stops waiting.
    """

    def note(error: BaseException) -> None:
        # When a site leaves a stream of rows, the driver cancels the statement and hides that error.
        if (recorder := running()) and not isinstance(error.__context__, GeneratorExit):
            recorder.fail()

    def blocking(*args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except BaseException as error:
            note(error)
            raise

    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        try:
            return await original(*args, **kwargs)
        except BaseException as error:
            note(error)
            raise

    return wraps(original)(awaiting if iscoroutinefunction(original) else blocking)


def on_failure(owner: Any, names: str) -> None:
    for name in names.split():
        replace(owner, name, failing(getattr(owner, name)))


def around(owner: Any, name: str, hook: Callable[..., Any]) -> None:
    """In a render, `hook(recorder, original, *arguments)` runs in place of the method."""
    replace(owner, name, surrounded(getattr(owner, name), hook))


def surrounded(original: Callable[..., Any], hook: Callable[..., Any]) -> Any:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not (recorder := running()):
            return original(*args, **kwargs)
        results, errors = [], []  # if the hook fails after its call of the original, the site gets these

        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                results.append(original(*args, **kwargs))
            except Exception as error:
                errors.append(error)
                raise
            return results[-1]

        with guarded(recorder, errors):
            return hook(recorder, call, *args, **kwargs)
        if errors:
            raise errors.pop()
        return results[-1] if results else original(*args, **kwargs)

    return wraps(original)(wrapper)


class Patch(NamedTuple):
    owner: Any
    name: str
    original: Any  # None if the owner inherited it, or had none

    def undo(self) -> None:
        if self.original is None:
            delattr(self.owner, self.name)
        else:
            _set(self.owner, self.name, self.original)


_patches: ContextVar[list[Patch] | None] = ContextVar("unstale.patches", default=None)


def noting_patches(patches: list[Patch]) -> Scoped:
    """Inside it, `replace` adds to the list, so that an integration that fails halfway can be taken out."""
    return Scoped(_patches, patches)


def replace(owner: Any, name: str, method: object) -> None:
    patch = Patch(owner, name, vars(owner).get(name))
    _set(owner, name, method)
    if (patches := _patches.get()) is not None:
        patches.append(patch)


def _set(owner: Any, name: str, method: object) -> None:
    try:
        setattr(owner, name, method)
    except TypeError:
        # A class written in C, such as psycopg2's cursor. A subclass would miss the connections that are
        # open already. So write to the dictionary behind the class, and have Python forget what it cached.
        forget = _type_modified()
        gc.get_referents(vars(owner))[0][name] = method
        forget(owner)


@cache
def _type_modified() -> Any:
    import ctypes

    return ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyType_Modified", ctypes.pythonapi))
