"""The guide for a front end over an API works word for word."""

import shutil

import pytest

from tests.guides.stock_sites import SCHEMA, SOURCES
from tests.guides.test_guides import ask, outcome
from tests.manual import PAGES, blocks
from tests.waiting import eventually
from unstale.demo.servers import free_port

FIRST, NODE_API, WRAPPER, PYTHON_API, FRONT_END = blocks(PAGES["docs/apis.md"].partition("## Follow")[2])


def start_node_api(terminal):
    shutil.copytree(SOURCES / "express", terminal.folder)
    terminal.add_node_packages("express", "cookie-parser", "pg")
    terminal.paste(NODE_API)


def start_python_api(terminal):
    shutil.copytree(SOURCES / "flask", terminal.folder)
    terminal.write("followed.py", WRAPPER)
    terminal.paste(PYTHON_API)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("start_api", [start_node_api, start_python_api])
def test_the_guide_leaves_pages_that_an_edit_drops(start_api, terminal, db):
    db.execute(SCHEMA)
    terminal.ports[8055] = free_port()
    terminal.examples["8055"] = str(terminal.ports[8055])
    terminal.write("server.js", (SOURCES / "headless/server.js").read_text())
    terminal.add_node_packages("express")
    assert "UNSTALE_FOLLOW" in terminal.paste(FIRST)
    terminal.write("unstale.toml", (terminal.folder / "unstale.toml").read_text())  # with our port as origin

    front_end, terminal.folder = terminal.folder, terminal.home / "api"
    start_api(terminal)
    terminal.folder = front_end
    terminal.paste(FRONT_END)
    eventually(lambda: all(map(terminal.listens, (3000, 8000, 8055, 9410))), 90)
    for page in ("/", "/blog/other"):
        eventually(lambda page=page: outcome(ask(terminal, page)) == "hit", 90)

    db.execute("update posts set title = 'Edited' where slug = 'hello'")
    terminal.paste("unstale sync")
    assert "Edited" in ask(terminal, "/").text
    assert outcome(ask(terminal, "/blog/other")) in ("hit", "stale")
    assert '"posts"' in terminal.paste("unstale explain --json /").partition('"last_drop"')[2].replace(
        "public.", ""
    )
