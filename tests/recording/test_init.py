from click.testing import CliRunner

from unstale.capture import map_watches
from unstale.cli import main
from unstale.config import load_map


def init(database_url, path):
    return CliRunner().invoke(main, ["init", "--config", str(path)], env={"DATABASE_URL": database_url})


def test_it_ignores_the_framework_tables_that_are_there_and_no_column(db, database_url, tmp_path):
    db.execute(
        "create table django_session (key text); create table alembic_version (id text);"
        " create table auth_user (username text, password text, last_login date);"
        " create table wagtailcore_page (draft_title text, locked bool, numchild int);"
        ' create schema "Shop [1]"; create table "Shop [1]".items (id int)'
    )
    assert init(database_url, tmp_path / "map.toml").exit_code == 0
    config = load_map(tmp_path / "map.toml")
    assert config.match("/any/page")[0].record
    assert set(config.record.ignore) == {"django_session", "alembic_version"}
    assert set(map_watches(db, config)) == {"public.auth_user", "public.wagtailcore_page", '"Shop [1]".items'}


def test_it_never_overwrites_a_map(database_url, tmp_path):
    (path := tmp_path / "map.toml").write_text("mine")
    result = init(database_url, path)
    assert (result.exit_code, path.read_text()) == (2, "mine")
    assert "exists already" in result.output


def test_an_empty_database_is_told_to_migrate_first(database_url, tmp_path):
    result = init(database_url, tmp_path / "map.toml")
    assert (result.exit_code, list(tmp_path.iterdir())) == (1, [])
    assert "migrations" in result.output
