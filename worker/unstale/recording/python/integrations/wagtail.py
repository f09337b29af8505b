"""Wagtail's own reads of a page's fields, which put no value in the page."""

from types import FrameType
from typing import Any

from unstale.recording.python import columns
from unstale.recording.python.columns import Fields
from unstale.recording.python.integration import Cost, Integration, Library, minds_columns
from unstale.recording.python.integrations.django_columns import DESCRIPTORS, own_field


def hook(_wagtail: Any) -> None:
    DESCRIPTORS.add("wagtail.fields.Creator")  # that of a StreamField
    columns.excuse({"wagtail.fields": "__set__"})
    columns.excuse({"wagtail.fields": "__get__"}, own_field)
    columns.excuse({"wagtail.models.specific": "get_specific"}, _get_specific)


def _get_specific(frame: FrameType, page: object, fields: Fields) -> None:
    """Wagtail loads a page again as its own class, and copies over only the values which that one lacks."""
    if (specific := frame.f_locals["specific_obj"]) is not page:
        fields.use(fields.unread.keys() - object.__getattribute__(specific, "__dict__").keys())


INTEGRATION = Integration(
    name="wagtail",
    fits=(Library("wagtail", "wagtail", oldest="7.0", newest="8.1"),),
    patches={"wagtail": hook},
    without=Cost.EVERY_COLUMN,
    needed=minds_columns,
)
