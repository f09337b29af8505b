"""Puts our code in front of a library's. Outside a render it costs one look at a context variable.

Hooks lean on private names, which any release of a library may change. So when a hook raises, the page
is not stored, and the site's call goes on as if there were no hook.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from unstale.reasons import Reason
from unstale.recording.python.recorder import Recorder, running


@contextmanager
def guarded(recorder: Recorder) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its message may quote a value, so that is left out
        recorder.refuse(Reason.UNHOOKED_DRIVER, f"a hook failed with {type(error).__name__}")


def preceded(original: Callable[..., Any], hook: Callable[..., object]) -> Callable[..., Any]:
    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if recorder := running():
            with guarded(recorder):
                hook(recorder, *args, **kwargs)
        return original(*args, **kwargs)

    return wrapper


def before(owner: Any, names: str, hook: Callable[..., object]) -> None:
    """In a render, `hook(recorder, *arguments)` runs before each of the methods."""
    for name in names.split():
        setattr(owner, name, preceded(getattr(owner, name), hook))


def before_async(owner: Any, names: str, hook: Callable[..., Awaitable[None]]) -> None:
    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        async def wrapper(*args: Any, **kwargs: Any) -> Any:
            if recorder := running():
                with guarded(recorder):
                    await hook(recorder, *args, **kwargs)
            return await original(*args, **kwargs)

        return wrapper

    for name in names.split():
        setattr(owner, name, wrap(getattr(owner, name)))


def around(owner: Any, name: str, hook: Callable[..., Any]) -> None:
    """In a render, `hook(recorder, original, *arguments)` runs in place of the method.

    If the hook fails after it has called the original, the site gets what that call returned or raised.
    """
    original = getattr(owner, name)

    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not (recorder := running()):
            return original(*args, **kwargs)
        results, errors = [], []

        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                results.append(original(*args, **kwargs))
            except Exception as error:
                errors.append(error)
                raise
            return results[-1]

        with guarded(recorder):
            try:
                return hook(recorder, call, *args, **kwargs)
            except Exception:
                if not errors:
                    raise
        if errors:
            raise errors.pop()
        return results[-1] if results else original(*args, **kwargs)

    setattr(owner, name, wrapper)
