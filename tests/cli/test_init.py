"""tests/guides follows what `init` prints for stock projects. These sites are laid out in other ways."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from unstale.capture import map_watches
from unstale.cli import main
from unstale.cli.first_map import first_map, known_packages
from unstale.cli.next_steps import find_clone
from unstale.config import load_map, parse_map

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")


def init(database_url, path):
    return CliRunner().invoke(main, ["init", "--config", str(path)], env={"DATABASE_URL": database_url})


def test_it_spares_the_framework_tables_that_are_there_and_no_column(db, database_url, tmp_path):
    db.execute(
        "create table django_session (key text); create table alembic_version (id text);"
        " create table auth_user (username text, password text, last_login date);"
        " create table wagtailcore_page (draft_title text, locked bool, numchild int);"
        ' create schema "Shop [1]"; create table "Shop [1]".items (id int)'
    )
    assert init(database_url, tmp_path / "map.toml").exit_code == 0
    config = load_map(tmp_path / "map.toml")
    assert config.match("/any/page")[0].record
    assert set(config.record.no_trigger) == {"django_session", "alembic_version"}
    assert set(map_watches(db, config)) == {"public.auth_user", "public.wagtailcore_page", '"Shop [1]".items'}


def test_it_watches_tokens_and_the_results_of_tasks(db, database_url, tmp_path):
    watched = {"public.authtoken_token", "public.django_celery_results_taskresult"}
    for table in (*watched, "django_celery_beat_periodictask"):
        db.execute(f"create table {table} (id int)")
    init(database_url, tmp_path / "map.toml")
    assert set(map_watches(db, load_map(tmp_path / "map.toml"))) == watched


def test_a_package_is_known_by_its_table_and_a_site_without_it_gets_none_of_its_lines(
    db, database_url, tmp_path
):
    db.execute("create table _posts_v (id int); create table posts (id int)")
    init(database_url, tmp_path / "plain.toml")
    plain = load_map(tmp_path / "plain.toml")
    assert (plain.record.no_trigger, plain.record.recompute, plain.routes[0].vary_cookies) == ((), (), ())

    db.execute("create table payload_migrations (id int); create table cms_placeholder (id int)")
    init(database_url, tmp_path / "map.toml")
    config = load_map(tmp_path / "map.toml")
    assert set(map_watches(db, config)) == {"public.posts", "public.cms_placeholder"}
    assert "cms_" in config.record.recompute
    assert "django_language" in config.match("/")[0].vary_cookies


def test_an_entry_for_a_schema_is_not_written_where_it_would_mean_columns(db, database_url, tmp_path):
    db.execute("create table pgboss (id int, name text)")
    init(database_url, tmp_path / "map.toml")
    assert load_map(tmp_path / "map.toml").record.no_trigger == ()


def test_the_rows_of_all_packages_together_make_a_map(db, database_url):
    packages = known_packages()
    for table in {package.if_table.replace("*", "") for package in packages} - {""}:
        db.execute(f'create table "{table}" (id int)')
    dependencies = {package.if_dependency for package in packages} - {""}
    text = first_map(db, dependencies)
    assert all(package.routes in text for package in packages)
    assert parse_map(text).match("/")[0].record


def test_it_never_overwrites_a_map(database_url, tmp_path):
    (path := tmp_path / "map.toml").write_text("mine")
    result = init(database_url, path)
    assert (result.exit_code, path.read_text()) == (2, "mine")
    assert "exists already" in result.output


def test_an_empty_database_is_told_to_migrate_first(database_url, tmp_path):
    result = init(database_url, tmp_path / "map.toml")
    assert (result.exit_code, list(tmp_path.iterdir())) == (1, [])
    assert "migrations" in result.output


def write_site(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


FASTAPI = "from fastapi import FastAPI\n"
FACTORY = "import flask\ndef create_app():\n    site = flask.Flask(__name__)\n    return site"
MANAGE = 'os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings.local")'
NEXT = '{"dependencies": {"next": "16"}}'
UNKNOWN = ["found no Django", "UNSTALE_RELEASE"]
LAYOUTS = {
    "Django with split settings, and scripts": (
        {
            "manage.py": MANAGE,
            "config/wsgi.py": "",
            "config/settings/prod.py": "",
            "a/wsgi.py": "",
            "package.json": NEXT,
        },
        ["from config.wsgi import application\n", "DJANGO_SETTINGS_MODULE=config.settings.prod\n"],
    ),
    "Django with no package": (
        {"manage.py": 'setdefault("DJANGO_SETTINGS_MODULE", "settings")', "settings.py": "", "wsgi.py": ""},
        ["from wsgi import application\n"],
    ),
    "Django with Channels": (
        {"manage.py": "", "chat/wsgi.py": "", "chat/asgi.py": "", "chat/settings.py": "ASGI_APPLICATION = 1"},
        ["from chat.asgi import application\nfrom unstale.asgi ", "\nuvicorn cached:application"],
    ),
    "FastAPI in a package, with another mounted": (
        {"app/admin.py": FASTAPI + "admin = FastAPI()", "app/main.py": FASTAPI + "app: FastAPI = FastAPI()"},
        ["from app.main import app\n"],
    ),
    "Starlette in src, beside what is not the site": (
        {
            "src/shop/web.py": "site = Starlette()",
            "broken.py": "def (",
            "tests/web.py": "app = Flask()",
            "env/pyvenv.cfg": "",
            "env/web.py": "app = Flask()",
        },
        ["this Starlette site", "from shop.web import site\n", "CacheMiddleware(site)"],
    ),
    "Flask from a factory": (
        {"flaskr/__init__.py": FACTORY},
        ["from flaskr import create_app\n", "CacheMiddleware(create_app())", "\ngunicorn "],
    ),
    "Flask that calls its factory": (
        {"flaskr/__init__.py": FACTORY, "wsgi.py": "app = create_app('production')"},
        ["from wsgi import app\n"],
    ),
    "Next.js": ({"package.json": NEXT}, ["1. Add the agent", "npx next start --hostname localhost"]),
    "SvelteKit": (
        {"package.json": '{"devDependencies": {"@sveltejs/kit": "2", "@sveltejs/adapter-node": "5"}}'},
        ["this SvelteKit site", "\nnpm run build\n", " PROTOCOL_HEADER=x-forwarded-proto node build &"],
    ),
    "Express with no script": ({"package.json": '{"dependencies": {"express": "5"}}'}, [" node . &"]),
    "Fastify": (
        {"package.json": '{"scripts": {"start": "fastify start"}}'},
        ["this Node site", " npm start &"],
    ),
    "Rails, with scripts": (
        {"config/application.rb": "class Application < Rails::Application", "package.json": NEXT},
        ["this Rails site", "\nbundle install\n", "bin/rails server"],
    ),
    "Sinatra": ({"Gemfile": "", "package.json": '{"scripts": {"start": "vite"}}'}, UNKNOWN),
    "a broken package.json": ({"package.json": "[]"}, UNKNOWN),
}


@pytest.mark.parametrize(("files", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_its_steps_have_the_sites_own_names(db, database_url, tmp_path, files, expected):
    db.execute("create table posts (id int)")
    write_site(tmp_path, files)
    output = init(database_url, "unstale.toml").output
    assert [text for text in expected if text not in output] == [], output


@pytest.mark.parametrize(("files", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_only_a_site_with_no_agent_is_told_to_ignore_headers_and_click_ids(
    db, database_url, tmp_path, files, expected
):
    db.execute("create table posts (id int)")
    write_site(tmp_path, files)
    told = init(database_url, "unstale.toml").output + Path("unstale.toml").read_text()
    assert ("ignore_headers" in told) == ("ignore_query" in told) == (expected is UNKNOWN)


def test_it_knows_the_clone_that_it_was_installed_from():
    assert Path(find_clone(), "sdk/python/pyproject.toml").exists()


@pytest.mark.parametrize(
    ("scheme", "options"),
    [
        ("postgresql+psycopg2", ""),
        ("postgis", ""),
        ("postgres", "?schema=public&dbname={}&connection_limit=5"),
    ],
)
def test_it_takes_the_url_as_the_sites_orm_has_it(db, database_url, tmp_path, scheme, options):
    db.execute("create table posts (id int)")
    server, _, name = database_url.removeprefix("postgresql").rpartition("/")
    assert init(f"{scheme}{server}/{options.format(name) or name}", tmp_path / "map.toml").exit_code == 0


def test_the_files_of_a_next_site_get_a_route_of_their_own(db, database_url, tmp_path):
    db.execute("create table posts (id int)")
    (tmp_path / "package.json").write_text(NEXT)
    init(database_url, "unstale.toml")
    config = load_map(tmp_path / "unstale.toml")
    assert [config.match(path)[0].record for path in ("/_next/static/chunks/a.js", "/a")] == [False, True]


def test_a_gem_of_the_gemfile_brings_its_lines(db, database_url, tmp_path):
    db.execute("create table posts (id int); create table solid_cache_entries (id int)")
    write_site(tmp_path, {"config/application.rb": "Rails::Application", "Gemfile": "gem 'inertia_rails'"})
    init(database_url, tmp_path / "map.toml")
    config = load_map(tmp_path / "map.toml")
    assert (config.ignore_headers, config.record.ignore) == (("x-xsrf-token",), ("solid_cache_*",))
    assert not config.match("/assets/application-1a2b.css")[0].record
