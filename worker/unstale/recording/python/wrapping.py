"""Puts our code in front of a library's. Outside a render it costs one look at a context variable."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from unstale.recording.tape import Tape, current, running


def around(owner: Any, name: str, hook: Callable[..., Any]) -> None:
    """In a render, `hook(tape, original, *arguments)` runs in place of the method."""
    original = getattr(owner, name)

    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        tape = running()
        return hook(tape, original, *args, **kwargs) if tape else original(*args, **kwargs)

    setattr(owner, name, wrapper)


def before(owner: Any, names: str, hook: Callable[..., None]) -> None:
    """In a render, `hook(tape, *arguments)` runs before each of the methods."""

    def first(tape: Tape, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        hook(tape, *args, **kwargs)
        return original(*args, **kwargs)

    for name in names.split():
        around(owner, name, first)


def before_async(owner: Any, names: str, hook: Callable[..., Awaitable[None]]) -> None:
    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        async def wrapper(*args: Any, **kwargs: Any) -> Any:
            if tape := running():
                await hook(tape, *args, **kwargs)
            return await original(*args, **kwargs)

        return wrapper

    for name in names.split():
        setattr(owner, name, wrap(getattr(owner, name)))


@contextmanager
def playing(tape: Tape | None) -> Iterator[None]:
    token = current.set(tape)
    try:
        yield
    finally:
        current.reset(token)
