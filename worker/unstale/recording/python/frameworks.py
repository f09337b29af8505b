"""Hooks in Django and SQLAlchemy, for what never reaches a hooked driver."""

import re
import sys
from collections.abc import Callable, Iterable
from typing import Any

from unstale.reasons import Reason
from unstale.recording.python.drivers import note_bare_cursor, note_for_driver
from unstale.recording.python.wrapping import around, before
from unstale.recording.tape import Tape, running

# Wagtail asks for this at each link in a rich text, so a render gets back what it has worked out itself.
SITE_PATHS = "wagtail_site_root_paths"
# The code that reads these keys works the value out again when it is missing.
RECOMPUTED = (
    "template.cache.",
    "views.decorators.cache.",
    "wagtail-rendition-",
    SITE_PATHS,
    "wagtail_locales_display_name",
)
_MISSING = object()


def hook_django_cursors() -> None:
    def execute(tape: Tape, cursor: Any, sql: Any, params: Any = None) -> None:
        note_for_driver(tape, cursor.db.connection, sql, params)

    def many(tape: Tape, cursor: Any, sql: Any, param_list: Any) -> None:
        note_for_driver(tape, cursor.db.connection, sql, [None])

    def unseen(tape: Tape, cursor: Any, /, *_: Any, **__: Any) -> None:
        note_for_driver(tape, cursor.db.connection, "call", None)

    def attribute(tape: Tape, cursor: Any, name: str) -> None:
        if name.startswith("copy_"):
            note_for_driver(tape, cursor.db.connection, "copy", None)

    wrapper = sys.modules["django.db.backends.utils"].CursorWrapper
    before(wrapper, "execute", execute)
    before(wrapper, "executemany", many)
    before(wrapper, "callproc", unseen)
    before(wrapper, "__getattr__", attribute)


def hook_django_caches() -> None:
    """Each backend has its own `get`, so each is hooked as its class is made."""
    base = sys.modules["django.core.cache.backends.base"].BaseCache

    def hook(backend: Any) -> None:
        for name, wrapper in (("get", _get), ("get_many", _get_many), ("has_key", _has_key)):
            if name in vars(backend):
                around(backend, name, wrapper)
        if "set" in vars(backend):
            before(backend, "set", _set)
        before(backend, " ".join(vars(backend).keys() & {"incr", "decr"}), _count)
        for child in backend.__subclasses__():
            hook(child)

    def subclassed(backend: Any, /, **options: Any) -> None:
        super(base, backend).__init_subclass__(**options)
        hook(backend)

    hook(base)
    base.__init_subclass__ = classmethod(subclassed)


def _hidden(tape: Tape, key: object) -> bool:
    return tape.whole and str(key).startswith(RECOMPUTED + tape.recompute)


def _taken(tape: Tape, key: object) -> None:
    # The rest of a key may be a session's id.
    start = re.split(r"[^A-Za-z_.-]", str(key))[0][:24]
    tape.doubts[Reason.FRAMEWORK_CACHE] = f'a key that starts with "{start}"'


def _set(tape: Tape, _cache: Any, /, key: Any = None, value: Any = None, *_: Any, **__: Any) -> None:
    if key == SITE_PATHS and tape.whole:
        tape.site_paths = tuple(value)


def _count(tape: Tape, _cache: Any, /, key: Any = None, *_: Any, **__: Any) -> None:
    _taken(tape, key)


def _get(
    tape: Tape, get: Any, /, cache: Any, key: Any, default: Any = None, *args: Any, **kwargs: Any
) -> Any:
    if key == SITE_PATHS and tape.site_paths is not None:
        return list(tape.site_paths)
    if _hidden(tape, key) or (value := get(cache, key, _MISSING, *args, **kwargs)) is _MISSING:
        return default
    _taken(tape, key)
    return value


def _get_many(
    tape: Tape, get_many: Any, /, cache: Any, keys: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    found = get_many(cache, [key for key in keys if not _hidden(tape, key)], *args, **kwargs)
    for key in found:
        _taken(tape, key)
    return found


def _has_key(
    tape: Tape, has_key: Callable[..., bool], /, cache: Any, key: Any, *args: Any, **kw: Any
) -> bool:
    if found := not _hidden(tape, key) and has_key(cache, key, *args, **kw):
        _taken(tape, key)
    return found


def hook_sqlalchemy_engines() -> None:
    def execute(conn: Any, _cursor: Any, sql: str, params: Any, _context: Any, many: bool) -> None:
        if tape := running():
            note_for_driver(tape, conn.connection.driver_connection, sql, [None] if many else params)

    def cursor(tape: Tape, original: Any, pooled: Any, /, *args: Any, **kwargs: Any) -> Any:
        # The event does not fire for a cursor that the site takes itself, as from `raw_connection()`.
        if not sys._getframe(2).f_globals.get("__name__", "").startswith("sqlalchemy."):
            note_bare_cursor(tape, pooled.driver_connection)
        return original(pooled, *args, **kwargs)

    sqlalchemy = sys.modules["sqlalchemy"]
    around(sqlalchemy.pool.base._ConnectionFairy, "cursor", cursor)
    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", execute)


def hook_sqlalchemy_sessions() -> None:
    def use(tape: Tape, session: Any, /, *_: Any, **__: Any) -> None:
        # A session answers from the objects that it holds, and a query does not refresh them.
        if tape.first_use(session) and any(not state.expired for state in session.identity_map.all_states()):
            tape.refuse(Reason.OLD_SESSION)

    def query(tape: Tape, query: Any, /, *_: Any, **__: Any) -> None:
        if query.session is not None:
            use(tape, query.session)

    orm = sys.modules["sqlalchemy.orm"]
    before(orm.Session, "execute scalar scalars get", use)
    before(orm.Query, "get", query)
