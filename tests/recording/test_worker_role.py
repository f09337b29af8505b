"""The worker's search path need not be spelled as the site's is."""

import psycopg
import pytest

from tests.recording.conftest import MAP, SCHEMA


@pytest.mark.parametrize(
    ("path", "site_role"),
    [("default", "postgres"), ("default", "unstale"), ("unstale, public", "postgres"), ("''", "postgres")],
)
def test_pages_are_recorded_when_the_workers_role_is_named_like_our_schema(
    unstarted, db, postgres, path, site_role
):
    def view(slug):
        with psycopg.connect(postgres.url(db.info.dbname, site_role)) as conn:
            return conn.execute("select title from posts where slug = %s", [slug]).fetchall()

    db.execute(f"{SCHEMA}; drop role if exists unstale; create role unstale superuser login")
    db.execute(f"alter role unstale set search_path = {path}")
    site = unstarted
    site.view = view
    site.use_map(MAP)
    site.install()
    site.start_worker(postgres.url(db.info.dbname, "unstale"))
    site.warm("/one", "/two")
    site.write("update posts set title = 'x' where slug = 'one'")
    assert site.cached("/one", "/two") == ["/two"]
