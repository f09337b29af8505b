"""The manual's examples run, and its names and links exist."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest

from tests.blog import MAP, SCHEMA
from tests.harness import Site, patient
from tests.waiting import eventually
from unstale.cli import COMMANDS, main
from unstale.compiler import compile_map
from unstale.config import load, parse_map
from unstale.demo.servers import free_port, postgres_folder
from unstale.errors import MapError

ROOT = Path(__file__).parents[1]
PAGES = {str(path.relative_to(ROOT)): path.read_text("utf-8") for path in ROOT.glob("docs/*.md")}
PAGES["README.md"] = (ROOT / "README.md").read_text("utf-8")
TABLES = """
create table menu (label text, url text);
create table settings (name text);
create table authors (id int primary key, name text);
create table posts (id int, slug text, title text, body text, author_id int, published_at timestamptz);
create table comments (post_id int, body text, approved boolean);
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", PAGES[page], re.MULTILINE | re.DOTALL)


def test_getting_started_works_as_written(tmp_path, database_url, redis_url):
    page, port = "docs/getting-started.md", free_port()

    def examples(language):
        return [block.replace(":8000", f":{port}") for block in blocks(page, language)]

    site = Site(tmp_path, database_url, patient(redis_url))
    site.execute(*examples("sql"))
    site.use_map(*examples("toml"))
    (tmp_path / "blog.py").write_text(*examples("python"))
    path = os.pathsep.join([str(Path(sys.executable).parent), str(postgres_folder()), os.environ["PATH"]])
    shell = {"env": site.environment(PATH=path, no_proxy="*"), "cwd": tmp_path}
    assert site.command("install").returncode == 0
    gunicorn = [sys.executable, "-m", "gunicorn", "--bind", f"127.0.0.1:{port}", "blog:app"]
    with site.daemon() as worker, subprocess.Popen(gunicorn, **shell) as server:
        try:
            eventually(lambda: worker.ready() == "caught up", 60)
            eventually(
                lambda: not subprocess.call(["curl", "-so", os.devnull, f"127.0.0.1:{port}"], **shell), 60
            )
            for step in re.split(r"^\$ ", "".join(examples("console")), flags=re.MULTILINE)[1:]:
                command, _, expected = step.partition("\n")
                done = subprocess.run(
                    command, shell=True, capture_output=True, text=True, check=True, **shell
                )
                assert done.stdout.strip() == expected.strip(), command
        finally:
            server.terminate()
            site.close()


def test_the_fragment_example_renders_once_and_refreshes(deploy, monkeypatch):
    site = deploy(SCHEMA, MAP + 'routes."/sidebar/news".reads = ["settings"]')
    monkeypatch.setenv("UNSTALE_CONFIG", str(site.path))
    monkeypatch.setenv("REDIS_URL", patient(site.redis_url))
    names = {
        "language": "en",
        "render_sidebar": lambda: site.execute("select motto from settings")[0][0],
        "save_post": lambda: site.execute("update settings set motto = 'new motto'"),
    }
    (example,) = blocks("docs/readers.md", "python")
    exec(example, names)
    assert names["html"] == "old motto"
    exec(example, names)
    assert names["html"] == "new motto"


def test_every_map_compiles(db):
    db.execute(TABLES)
    maps = [(page, text) for page in PAGES for text in blocks(page, "toml")]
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


@pytest.mark.parametrize("page", sorted(PAGES))
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
