"""The manual's examples run, and its names and links exist. tests/guides follows the guides."""

import json
import re
import shlex
import tomllib
from dataclasses import fields

import click
import pytest

from tests.blog import MAP, SCHEMA
from tests.harness import patient
from tests.manual import GUIDE, PAGES, ROOT, blocks, table_of_reasons
from unstale.cli import COMMANDS, main
from unstale.cli.diagnosis import Status
from unstale.compiler import compile_map
from unstale.config import load, parse_map
from unstale.errors import MapError
from unstale.reasons import Reason
from unstale.store.scripts import REFRESH_CAUSES

TABLES = """
create table menu (label text, url text);
create table settings (name text);
create table authors (id int primary key, name text);
create table posts (id int, slug text, title text, body text, author_id int, published_at timestamptz);
create table comments (post_id int, body text, approved boolean);
"""


def test_the_fragment_example_renders_once_and_refreshes(deploy, monkeypatch):
    site = deploy(SCHEMA, MAP + 'routes."/sidebar/news".reads = ["settings"]')
    monkeypatch.setenv("UNSTALE_CONFIG", str(site.path))
    monkeypatch.setenv("REDIS_URL", patient(site.redis_url))
    names = {
        "language": "en",
        "render_sidebar": lambda: site.execute("select motto from settings")[0][0],
        "save_post": lambda: site.execute("update settings set motto = 'new motto'"),
    }
    (example,) = blocks(PAGES["docs/caching.md"], "python")
    exec(example, names)
    assert names["html"] == "old motto"
    exec(example, names)
    assert names["html"] == "new motto"
    names["save_post"] = lambda: None
    exec(example, names)
    names["render_sidebar"] = lambda: "rendered again"
    exec(example, names)
    assert names["html"] == "new motto"


def test_the_readme_shows_only_lines_of_the_guides():
    shown = [block for block in blocks(PAGES["README.md"]) if not block.startswith("make ")]
    assert len(shown) >= 1
    for lines in map(str.splitlines, shown):
        assert lines in [[line for line in guide.splitlines() if line in lines] for guide in blocks(GUIDE)]


def test_every_map_compiles(db):
    db.execute(TABLES)
    maps = [(page, text) for page in PAGES for text in blocks(PAGES[page], "toml")]
    assert len(maps) > 5
    for page, text in maps:
        whole = text if "routes" in tomllib.loads(text) else f'{text}\n[routes."/"]\nreads = []'
        compiled = compile_map(db, parse_map(whole, page)).values()
        assert [str(error) for error in compiled if isinstance(error, MapError)] == []


def test_every_command_line_has_options_that_exist():
    lines = re.findall(
        r"(?:^(?:\$ )?|`)unstale ([a-z]+\b[^`\n#>|]*)", "\n".join(PAGES.values()), re.MULTILINE
    )
    commands = [words for line in lines if (words := shlex.split(line.replace("'s", "")))[0] in COMMANDS]
    assert {words[0] for words in commands} >= set(COMMANDS) - {"demo"}
    for name, *arguments in commands:
        options = {
            flag for option in main.get_command(click.Context(main), name).params for flag in option.opts
        }
        assert {word for word in arguments if word.startswith("-")} <= options, name


def test_the_reference_has_every_command_and_every_key_of_the_map():
    names = [*COMMANDS, *load._RouteKeys.__struct_fields__, *load._RecordKeys.__struct_fields__]
    names += set(load._MapKeys.__struct_fields__) - {"routes"}
    assert [
        name for name in names if not re.search(rf"\| (`\w+`, )?`{name}\b", PAGES["docs/reference.md"])
    ] == []


def names_in_first_column(page, heading):
    """Those in code type, in the tables under one heading."""
    section = PAGES[page].split(f"# {heading}\n")[1].partition("\n#")[0]
    cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    return set(re.findall(r"`(.*?)`", " ".join(cells)))


def test_the_reference_has_the_reasons_as_the_code_gives_them():
    table = table_of_reasons()
    assert PAGES["docs/reference.md"].endswith(f"\n\n{table}\n"), f"It should end with:\n{table}"


def test_every_detail_in_the_manual_is_a_reason():
    assert set(re.findall(r"detail=([a-z-]+)", "\n".join(PAGES.values()))) <= set(Reason)


def test_the_manual_has_every_field_of_status():
    listed = names_in_first_column("docs/monitoring.md", "`status --json`")
    assert listed == {field.name for field in fields(Status)}


def test_the_manual_has_every_cause_of_a_refresh():
    assert names_in_first_column("docs/drops.md", "Refreshes") == set(REFRESH_CAUSES)


def test_the_docs_have_every_command_that_we_send_to_redis():
    store = ROOT / "worker/unstale/store"
    source = "\n".join(path.read_text("utf-8") for path in [*store.glob("*.py"), *store.glob("lua/*.lua")])
    sent = set(re.findall(r"""(?:call\(|Call\(\()['"]([A-Z]+)""", source))
    assert len(sent) > 30
    assert sent <= set(re.findall(r"`([A-Z]+)`", PAGES["docs/internals.md"]))


def test_every_package_has_the_version_of_the_newest_release():
    def read(path):
        return (ROOT / path).read_text("utf-8")

    versions = {
        "the tool": tomllib.loads(read("pyproject.toml"))["project"]["version"],
        "the reader": tomllib.loads(read("sdk/python/pyproject.toml"))["project"]["version"],
        "the Node agent": json.loads(read("sdk/node/package.json"))["version"],
        "its lock file": json.loads(read("sdk/node/package-lock.json"))["version"],
        "the gem": re.search(r'spec.version = "(.*)"', read("sdk/ruby/unstale.gemspec"))[1],
    }
    for path in "deploy/kubernetes/install.yaml", "deploy/kubernetes/worker.yaml":
        versions[path] = re.search(r"image: unstale:(\S+)", read(path))[1]
    newest = re.search(r"^## (\d\S*)", read("CHANGELOG.md"), re.MULTILINE)[1]
    assert versions == dict.fromkeys(versions, newest)


def test_every_page_that_the_code_names_exists():
    sources = [
        "worker/**/*.py",
        "worker/**/*.toml",
        "sdk/*/lib/**/*.*",
        "sdk/*/README.md",
        "deploy/**/*.y*ml",
    ]
    text = "\n".join(path.read_text("utf-8") for pattern in sources for path in ROOT.glob(pattern))
    named = set(re.findall(r"docs/[a-z-]+\.md", text))
    assert named and named <= set(PAGES)


@pytest.mark.parametrize("page", [*sorted(PAGES), "CHANGELOG.md"])
def test_every_link_leads_somewhere(page):
    source = (ROOT / page).read_text("utf-8")
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", source):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
