"""A menu that is cached as django CMS's is, with a row for each key."""

from types import SimpleNamespace

import pytest
from django.core.cache.backends.locmem import LocMemCache
from django.utils.functional import cached_property

from tests.recording.reading import install_all
from unstale.recording.python.integrations import django_cms
from unstale.recording.python.recorder import Recorder, recording_to


@pytest.mark.parametrize(
    ("recompute", "tables"),
    [(("cms_",), ["pages"]), ((), ["pages", "menus_cachekey"])],
    ids=["missed", "shared"],
)
def test_only_a_menu_that_others_can_get_needs_its_row(conn, recompute, tables):
    conn.execute("create table pages (title text); create table menus_cachekey (key text)")
    cache = LocMemCache(f"menus {recompute}", {})

    class MenuRenderer:
        cache_key = "cms_menu"

        @cached_property
        def is_cached(self):
            return bool(conn.execute("select 1 from menus_cachekey").fetchall())

        def build(self):
            if cache.get(self.cache_key) is not None and self.is_cached:
                return
            cache.set(self.cache_key, conn.execute("select title from pages").fetchall())
            if not self.is_cached:
                conn.execute("insert into menus_cachekey values (%s)", [self.cache_key])

    install_all()
    django_cms.hook(SimpleNamespace(MenuRenderer=MenuRenderer))
    recorder = Recorder(keeps_values=True, recompute=recompute)
    with recording_to(recorder):
        MenuRenderer().build()
    assert [shape.split()[-1] for shape in recorder.stop().shapes("read")] == tables
    is_shared = cache.get("cms_menu") is not None
    assert is_shared == bool(conn.execute("table menus_cachekey").fetchall()) == (not recompute)
