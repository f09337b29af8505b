"""A context variable's value, for the length of a `with` block around the site's code."""

from contextvars import ContextVar
from typing import Any


class Scoped:
    """Sets a context variable inside a `with` block.

    It is a class because `contextmanager` assigns to an exception that passes through, which fails if that is
    frozen.
    """

    def __init__(self, variable: ContextVar[Any], value: object) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *_: object) -> None:
        self._variable.reset(self._token)
