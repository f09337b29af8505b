"""django-treebeard, which holds the trees of pages in Wagtail and django CMS."""

from functools import cache
from types import FrameType
from typing import Any

from unstale.recording.python import columns
from unstale.recording.python.columns import Fields
from unstale.recording.python.integration import Cost, Integration, Library, minds_columns


def hook(_mp_tree: Any) -> None:
    columns.excuse({"treebeard.mp_tree": "is_leaf"}, _is_leaf, "numchild")


def _is_leaf(_frame: FrameType, node: Any, fields: Fields) -> None:
    """Makes the page depend on whether the node has children, and not on how many.

    treebeard asks `is_leaf` on the way to any page, and `numchild` changes with each page that is added. So
    we log a statement that asks the same question, which only a first or a last child affects.
    """
    sql, key = _leaf_question(node._meta)
    fields.load.recorder.add(sql, "dollar", [getattr(node, key)])


@cache
def _leaf_question(node_meta: Any) -> tuple[str, str]:
    """The statement, and the attribute that holds its value."""
    count = node_meta.get_field("numchild")
    meta = count.model._meta
    table, key, column = (name.strip('"') for name in (meta.db_table, meta.pk.column, count.column))
    return f'select 1 from "{table}" where "{key}" = $1 and "{column}" = 0', meta.pk.attname


INTEGRATION = Integration(
    name="treebeard",
    fits=(Library("django-treebeard", "treebeard", oldest="4.7.1", newest="5.3"),),
    patches={"treebeard.mp_tree": hook},
    without=Cost.EVERY_COLUMN,
    needed=minds_columns,
)
