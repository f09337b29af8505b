"""The guide for a front end over an API works word for word."""

import json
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


def check_that_an_edit_drops_one_page(terminal, db, title):
    for page in ("/", "/blog/other"):
        eventually(lambda page=page: outcome(ask(terminal, f"{page}?{title}")) == "hit", 90)
    db.execute("update posts set title = %s where slug = 'hello'", [title])
    terminal.paste("unstale sync")
    assert title in ask(terminal, f"/?{title}").text
    assert outcome(ask(terminal, f"/blog/other?{title}")) == "hit"
    # So it was dropped, and did not just have the short life.
    assert "posts" in json.loads(terminal.paste(f"unstale explain --json '/?{title}'"))["last_drop"]["table"]


@pytest.mark.timeout(900)
def test_the_guide_leaves_pages_that_an_edit_drops(terminal, db):
    db.execute(SCHEMA)
    terminal.ports[8055] = free_port()
    terminal.examples["8055"] = str(terminal.ports[8055])
    terminal.write("server.js", (SOURCES / "headless/server.js").read_text())
    terminal.add_node_packages("express")
    assert "UNSTALE_FOLLOW" in terminal.paste(FIRST)
    terminal.adapt_map()
    terminal.paste(FRONT_END)  # before the API, so that it can serve for both

    front_end = terminal.folder
    for name, start_api in (("node", start_node_api), ("python", start_python_api)):
        terminal.folder = terminal.home / name
        start_api(terminal)
        terminal.folder = front_end
        eventually(lambda: all(map(terminal.listens, (3000, 8000, 8055, 9410))), 90)
        check_that_an_edit_drops_one_page(terminal, db, f"by={name}")
        terminal.stop_last()
        eventually(lambda: not terminal.listens(8055))
