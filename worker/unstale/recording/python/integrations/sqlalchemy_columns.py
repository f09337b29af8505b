"""Tells `columns` which attributes of which mapped objects hold each column of a SQLAlchemy query."""

import inspect
import sys
from collections.abc import Callable
from functools import lru_cache, partial, wraps
from operator import attrgetter
from types import FrameType
from typing import Any

from unstale.recording.python import columns
from unstale.recording.python.columns import Fields, Load
from unstale.recording.python.integration import Cost, Integration, minds_columns
from unstale.recording.python.integrations.sqlalchemy import SQLALCHEMY
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.wrapping import around, replace

# They load, expire and relate objects. The columns that a relationship joins by are always kept.
TAKE_NO_VALUE = {
    "functools": "__get__",  # cached_property
    "sqlalchemy.orm.attributes": "set_committed_value",
    "sqlalchemy.orm.base": "opt_manager_of_class",  # inspect()
    "sqlalchemy.orm.collections": "_referenced_by_owner _reset_empty _set_empty",
    "sqlalchemy.orm.loading": "_instance_processor",
    "sqlalchemy.orm.session": "_expire_state _remove_snapshot _restore_snapshot expire_all",
    "sqlalchemy.orm.state": "unloaded",
    "sqlalchemy.orm.strategies": (
        "_emit_lazyload _generate_lazy_clause _get_ident_for_use_get _load_for_path _load_for_state"
    ),
}
_KEY = "_unstale_rows"
_lay_out = lru_cache(maxsize=2048)(columns.lay_out)


class _Rows:
    """The result of one statement.

    SQLAlchemy reads each column with a getter. Given a row of 0, 1, 2..., a getter tells us its position.
    """

    def __init__(self, load: Load, width: int) -> None:
        self.load, self._numbers = load, tuple(range(width))
        self._held: dict[type, tuple[tuple[str, int], ...]] = {}
        self._fields: dict[type, Fields] = {}
        self._checked: set[tuple[type, int]] = set()

    def offer(self, mapper: Any, context: Any, result: Any, path: Any, discriminator: Any) -> None:
        entities = list(context.compile_state._entities)
        for entity in entities:
            if type(entity).__name__.endswith("ColumnEntity"):  # it may share its column with an object
                self.load.used.add(entity.row_processor(context, result)[0](self._numbers))
            elif type(getattr(entity, "bundle", None)) is sys.modules["sqlalchemy.orm"].Bundle:
                entities += entity._entities
            elif not type(entity).__name__.endswith("MapperEntity"):
                self.load.used.update(self._numbers)
        watchable = _watchable(mapper, discriminator, *mapper.relationships)
        getters = path.get(context.compile_state.attributes, ("getters", mapper))["cached_populators"]
        # With an alias, a class has two places in the row.
        held = self._held[mapper.class_] = self._held.get(mapper.class_, ()) + self._places(getters)
        self._fields[mapper.class_] = self.load.offer(_lay_out(held, watchable))

    def _places(self, populators: Any) -> tuple[tuple[str, int], ...]:
        return tuple([(name, getter(self._numbers)) for name, getter in populators["quick"]])

    def fill(self, state: Any, values: Any, is_new: bool, overwrites: bool, populators: Any) -> None:
        """Call it before a row goes into an object. A new object is then watched.

        For an object that the session already held, every value that it takes from the row counts as used.
        """
        kind = state.class_
        if not is_new:  # the read that asked for these values may have begun already
            taken = (getter for name, getter in populators["quick"] if overwrites or name not in values)
            self.load.used.update(getter(self._numbers) for getter in taken)
            return
        if (kind, id(populators)) not in self._checked:
            # A value may also go to an attribute that was not offered, as with `with_expression`.
            self._checked.add((kind, id(populators)))
            self.load.used.update(n for _, n in set(self._places(populators)).difference(self._held[kind]))
        columns.watch(state.obj(), self._fields[kind])


def hook(loading: Any) -> None:
    columns.excuse(TAKE_NO_VALUE)
    columns.excuse({"sqlalchemy.orm.attributes": "__get__"}, columns.descriptor(attrgetter("key")))
    columns.excuse({"sqlalchemy.orm.state": "dict"}, _for_its_caller)
    # These three run outside a render too, since a result may be read on any thread.
    replace(loading, "_populate_full", _filling(loading._populate_full, full=True))
    replace(loading, "_populate_partial", _filling(loading._populate_partial, full=False))
    replace(loading, "_instance_processor", _offering(loading._instance_processor))
    around(sys.modules["sqlalchemy"].engine.Connection, "execute", _execute)


def _execute(recorder: Recorder, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result, load = columns.run(recorder, partial(original, *args, **kwargs))
    if load:
        with load:
            setattr(result.context, _KEY, _Rows(load, len(result.keys())))
    return result


def _offering(make_processor: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(make_processor)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        processor = make_processor(*args, **kwargs)
        if len(args) > 4 and (rows := getattr(getattr(args[3], "context", None), _KEY, None)):
            with rows.load:
                _entity, mapper, context, result, path, *_ = args
                context.attributes[_KEY] = rows
                rows.offer(mapper, context, result, path, kwargs.get("polymorphic_discriminator"))
        return processor

    return wrapper


def _filling(populate: Callable[..., Any], *, full: bool) -> Callable[..., Any]:
    @wraps(populate)
    def wrapper(context: Any, *args: Any, **kwargs: Any) -> Any:
        if _KEY in context.attributes:
            rows = context.attributes[_KEY]
            with rows.load:
                _row, state, values, first_row, _path, created, *_, populators = args
                rows.fill(state, values, full and created, full and first_row, populators)
        return populate(context, *args, **kwargs)

    return wrapper


@lru_cache(maxsize=1024)
def _watchable(mapper: Any, discriminator: Any, *relationships: Any) -> frozenset[str]:
    """The attributes that hold a table's column which SQLAlchemy has no use for itself."""
    sqlalchemy = sys.modules["sqlalchemy"]
    if type(mapper.class_manager).__name__ != "ClassManager":
        return frozenset()
    if not columns.is_hooked(mapper.class_, mapper.base_mapper.class_):
        return frozenset()
    own = [*mapper.primary_key, mapper.version_id_col, mapper.polymorphic_on, discriminator]
    own += [relationship.primaryjoin for relationship in relationships]
    parts = (part for clause in own if clause is not None for part in sqlalchemy.sql.visitors.iterate(clause))
    needed = {getattr(part, "name", None) for part in parts}
    return frozenset(
        name
        for name, mapped in mapper.column_attrs.items()
        if all(isinstance(c, sqlalchemy.Column) and c.name not in needed for c in mapped.columns)
        and type(inspect.getattr_static(mapper.class_, name, None)).__name__ == "InstrumentedAttribute"
    )


def _for_its_caller(frame: FrameType, instance: object, fields: Fields) -> None:
    """Judges a read of `state.dict` by its caller, which may be SQLAlchemy itself or the site."""
    if frame.f_back and (reader := columns.reader_at(frame.f_back, "__dict__")):
        reader(frame.f_back, instance, fields)
    else:
        fields.use_all()


INTEGRATION = Integration(
    name="sqlalchemy-columns",
    fits=(SQLALCHEMY,),
    patches={"sqlalchemy.orm.loading": hook},
    without=Cost.EVERY_COLUMN,
    needed=minds_columns,
)
