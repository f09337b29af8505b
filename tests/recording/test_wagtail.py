"""A Wagtail site with no queries in its map stays fresh, and drops far less than whole tables would."""

import json
import subprocess
import sys

import pytest


@pytest.mark.timeout(600)
def test_every_cached_page_equals_a_fresh_render_after_each_edit(
    tmp_path, database_url, redis_url, pytestconfig
):
    command = [sys.executable, "-m", "tests.recording.wagtail_site.trial", tmp_path, database_url, redis_url]
    edits = json.loads(
        subprocess.run(command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE, check=True).stdout
    )

    assert len(edits) >= 20
    for edit in edits:
        assert edit["cached"] >= 40, edit
        assert edit["stale"] == [], edit
    quiet = [edit for edit in edits if not edit["changed"]]
    assert [(edit["edit"], edit["dropped"]) for edit in quiet] == [("save a draft", 0), ("sign in", 0)]
    assert sum(edit["dropped"] for edit in edits) <= 0.4 * sum(edit["whole_table"] for edit in edits)
