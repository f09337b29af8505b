"""An integration that is off, does not fit or fails costs only the renders that use its library."""

import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

import httpx
import pytest
from click.testing import CliRunner

from tests.harness import HOST, patient
from tests.recording.conftest import BOTH
from tests.recording.reading import install_all, recorded
from unstale.cli import main
from unstale.config import parse_map
from unstale.errors import MapError
from unstale.reader.key import Variant, make_key
from unstale.reader.render import Render
from unstale.reader.target import parse_target
from unstale.reasons import Reason
from unstale.recording import Recording
from unstale.recording.python import hooks
from unstale.recording.python.integration import Cost, Integration, Library
from unstale.recording.python.integrations import INTEGRATIONS
from unstale.recording.python.request import watch_environ
from unstale.recording.python.wrapping import before

ROOT = Path(__file__).parents[2]
RECORDED = 'routes."/{rest:path}".record = true\n'


def in_new_process(code):
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_only_pages_that_use_an_unfit_or_switched_off_library_pay_for_it(record, tmp_path):
    install_all()  # in this process, where the map would otherwise switch them off for every later test
    site = record(BOTH + 'record.off = ["psycopg2", "asyncpg", "pyjwt"]')
    command = [sys.executable, "-m", "tests.recording.partial_site", tmp_path / "site.log"]
    env = site.environment(REDIS_URL=patient(site.redis_url))
    with subprocess.Popen(
        command, cwd=ROOT, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:

        def get(target):
            print(f"http://{HOST}{target}", file=process.stdin, flush=True)
            return httpx.Response(200, headers={"cache-status": process.stdout.readline().strip()})

        site.get = get
        site.warm("/recorded/psycopg")
        assert site.seconds_left("/recorded/psycopg") > 30
        for library in ("sqlalchemy", "psycopg2", "asyncpg", "pyjwt"):
            assert site.outcome(f"/recorded/{library}") == "unfit-library", library
        site.warm("/declared/sqlalchemy")
        assert site.explain("/declared/sqlalchemy")["short_lived"] == "unfit-library"

    site.sync()
    status = CliRunner().invoke(main, ["status"], env=site.environment(COLUMNS="500")).stdout
    for text in ((tmp_path / "site.log").read_text(), status):
        assert text.count("SQLAlchemy 1.4.54 (2.0.0 to 2.1 fit)") == 1, text
        assert text.count("asyncpg is in [record] off") == 1, text


def test_without_its_integration_a_framework_s_request_is_read_as_a_whole_and_its_page_is_the_same():
    code = """
from unstale.recording.python import hooks
from unstale.recording.python.integrations import INTEGRATIONS
hooks.want(INTEGRATIONS, off=["django-request", "werkzeug", "starlette"])
from tests.recording.visitors.logs import report
for framework in ("django", "django-asgi", "flask", "fastapi"):
    print(report([framework, "/source?utm_source=news", {}]))
"""
    lines = in_new_process(
        f"import os\nos.environ.update(DATABASE_URL='', WITH_SENTRY=''){code}"
    ).splitlines()
    assert len(lines) == 4
    assert [log.get("address", False) for _, log in map(json.loads, lines)] == [False, True, True, False]
    for page, log in map(json.loads, lines):
        assert "news" in page
        assert all("*" in log[names] for names in ("headers", "cookies", "parameters"))


@pytest.fixture
def library(monkeypatch):
    """A made-up one, whose integration is gone when the test ends."""
    for name, empty in {"patched": {}, "absent": {}, "_paid_by_all": [], "_waiting": []}.items():
        monkeypatch.setattr(hooks, name, empty)
    monkeypatch.setattr(hooks, "want_for", lambda _config: None)
    module = ModuleType("made_up")
    module.Client = type("Client", (), {"get": lambda _: "got", "put": lambda _: "put"})
    monkeypatch.setitem(sys.modules, "made_up", module)
    return module


def fails_halfway(module):
    before(module.Client, "put renamed", lambda *_: None)


def test_an_integration_that_fails_halfway_leaves_none_of_its_patches(library):
    put = library.Client.put
    hooks.want(
        [Integration("made-up", {"made_up": fails_halfway}, Cost.SHORT_LIFE, {"made_up": "Client.get"})]
    )
    assert library.Client.put is put
    assert not recorded(library.Client().put)[1].doubts
    result, log = recorded(library.Client().get)
    assert result == "'got'"
    assert "made-up failed to install" in log.doubts[Reason.UNFIT_LIBRARY]


@pytest.mark.parametrize("used_through", [{}, {"made_up": "Client.gone"}])
def test_every_render_pays_if_a_use_of_the_library_cannot_be_noticed(library, used_through):
    hooks.want([Integration("made-up", {"made_up": fails_halfway}, Cost.NOT_STORED, used_through)])
    assert Reason.UNFIT_LIBRARY in recorded(lambda: None)[1].refusals


def test_what_every_render_pays_is_in_its_page_s_lookups(library):
    hooks.want([Integration("made-up", {"made_up": fails_halfway}, Cost.WHOLE_REQUEST)])
    config = parse_map('routes."/".reads = []')
    key = make_key(parse_target(config, "/"), "site.test", Variant())
    render = Render(config, key, Recording(config, key.target.route, {}), is_own_request=False, gzip=False)
    with render.recorded():
        watch_environ({}, render.log)
    render.begin(200, [])
    render.feed(b"{}", False)
    render.recording.stop()
    assert render.page.lookups.cookies == {"*"}


def test_a_library_that_the_site_never_imports_costs_nothing_even_if_it_is_off(library):
    hooks.want([Integration("other", {"never_imported": fails_halfway}, Cost.NOT_STORED)], off=["other"])
    assert not hooks.absent
    assert not recorded(lambda: None)[1].refusals


@pytest.mark.parametrize(
    ("version", "fits"),
    {
        "4.2": True,
        "4.2.0": True,
        "5.2.20": True,
        "5.0rc1": True,
        "4.1.13": False,
        "5.10": False,
        "?": False,
    }.items(),
)
def test_a_range_takes_in_the_patches_of_its_newest_version(version, fits):
    assert Library("x", "x", oldest="4.2.0", newest="5.2").fits(version) is fits


def test_a_wrong_name_in_off_is_an_error_that_lists_the_right_ones():
    with pytest.raises(MapError, match=r'\[record\].*"flask" is not an integration.*werkzeug'):
        parse_map(RECORDED + 'record.off = ["flask"]')


@pytest.mark.parametrize(
    ("route", "tracked"),
    [("record = true", True), ('reads = ["select id from posts"]', True), ('reads = ["posts"]', False)],
)
def test_columns_are_tracked_only_if_a_route_gains_by_it(route, tracked):
    config = parse_map(f'routes."/".{route}')
    assert {i.needed(config) for i in INTEGRATIONS if i.without is Cost.EVERY_COLUMN} == {tracked}


def test_the_libraries_that_the_tests_run_on_fit():
    for integration in INTEGRATIONS:
        for library in integration.fits:
            import_module(library.module)
            assert library.fits(library.found()), f"{library} does not take in {library.found()}"


def test_the_manual_lists_each_integration_as_it_declares_itself():
    rows = []
    for integration in INTEGRATIONS:
        fits = ", ".join(f"{lib.package} {lib.oldest} to {lib.newest}" for lib in integration.fits)
        modules = ", ".join(f"`{module}`" for module in integration.patches)
        cost = integration.without.value
        if integration.without in hooks.CHARGED and not integration.used_through:
            cost += ", for every render"
        rows.append(f"| `{integration.name}` | {fits or 'Any'} | {modules} | {cost} |")
    table = "\n".join(rows)
    assert f"|---|\n{table}\n\n" in (ROOT / "docs/integrations.md").read_text(), f"It should be:\n{table}"
