"""Oscar's fields, whose descriptor goes through an object's `__dict__` for its own value."""

from types import SimpleNamespace
from typing import Any

from unstale.recording.python import columns
from unstale.recording.python.integration import Cost, Integration, minds_columns
from unstale.recording.python.integrations.django_columns import own_field


def hook(fields: Any) -> None:
    _check(fields.Creator)
    columns.excuse({"oscar.models.fields": "__set__"})
    columns.excuse({"oscar.models.fields": "__get__"}, own_field)


def _check(descriptor_class: Any) -> None:
    """Raises if this version's descriptor takes any value but its own."""
    descriptor = descriptor_class(SimpleNamespace(name="own", attname="own", to_python=str))
    descriptor.__set__(_Instance(), "value")
    descriptor.__get__(_Instance())


class _Instance:
    """It stands in for its own `__dict__`, and has nothing of a dictionary but one item."""

    def __getattribute__(self, name: str) -> Any:
        if name != "__dict__":
            raise LookupError(f"the descriptor uses {name}")
        return self

    def __getitem__(self, name: str) -> str:
        return {"own": "value"}[name]

    def __setitem__(self, name: str, value: str) -> None:
        pass


INTEGRATION = Integration(
    name="oscar",
    patches={"oscar.models.fields": hook},
    without=Cost.EVERY_COLUMN,
    needed=minds_columns,
)
