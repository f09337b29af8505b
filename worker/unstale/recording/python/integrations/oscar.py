"""Oscar's fields, whose descriptor goes through an object's `__dict__` for its own value."""

from typing import Any

from unstale.recording.python import columns
from unstale.recording.python.integration import Cost, Integration, Library, minds_columns
from unstale.recording.python.integrations.django_columns import own_field


def hook(_fields: Any) -> None:
    columns.excuse({"oscar.models.fields": "__set__"})
    columns.excuse({"oscar.models.fields": "__get__"}, own_field)


INTEGRATION = Integration(
    name="oscar",
    fits=(Library("django-oscar", "oscar", oldest="3.2", newest="4.1"),),
    patches={"oscar.models.fields": hook},
    without=Cost.EVERY_COLUMN,
    needed=minds_columns,
)
