"""What a render reads beside its rows and its request: files, and signatures that expire."""

import pytest

from tests.agent.running import ROWS, install, node, recorded
from unstale.demo.servers import free_port


@pytest.fixture
def log_of(db, database_url, tmp_path):
    install()
    db.execute(ROWS)
    (tmp_path / "post.md").write_text("# Hello")

    def render(name):
        response, log = recorded(port, f"/{name}")
        assert (response.status, log["refusals"]) == (200, {}), name
        return log

    with node(["inputs.js"], port := free_port(), DATABASE_URL=database_url, CONTENT=str(tmp_path)):
        yield render


def test_a_file_that_is_read_listed_or_tested_for_gives_the_short_life(log_of):
    reads = ("read", "read-callback", "read-import", "stream", "html")
    for name in (*reads, "list", "exists", "exists-callback", "stat"):
        assert list(log_of(name)["doubts"]) == ["file"], name


def test_code_templates_static_folders_and_lasting_signatures_cost_nothing(log_of):
    for name in ("nothing", "template", "code", "manifest", "write", "lasting-token", "digest"):
        log = log_of(name)
        assert (log["doubts"], log["expires"]) == ({}, None), name


def test_a_page_ends_well_before_a_token_that_it_made_or_checked(log_of):
    for name in ("sign", "verify", "sign-pair", "verify-pair", "jose-sign", "jose-verify"):
        log = log_of(name)
        assert list(log["doubts"]) == ["signature"], name
        assert log["expires"] == pytest.approx(log["began"] + 3600, abs=600), name
    assert list(log_of("signed-url")["doubts"]) == ["signature"]
