"""A Wagtail site with no queries in its map stays fresh, and drops few pages that have not changed."""

import json
import subprocess
import sys

import pytest


@pytest.mark.timeout(600)
def test_what_wagtail_is_excused_from_reading_never_reaches_a_page(tmp_path, database_url, pytestconfig):
    """Short enough for `make floors` to run it on the oldest Wagtail."""
    command = [sys.executable, "-m", "tests.recording.wagtail_site.brief_trial", tmp_path, database_url]
    subprocess.run(command, cwd=pytestconfig.rootpath, check=True)


@pytest.mark.timeout(900)
def test_no_page_rests_on_an_unused_value_and_none_is_stale_after_any_edit(
    tmp_path, database_url, redis_url, pytestconfig
):
    command = [sys.executable, "-m", "tests.recording.wagtail_site.trial", tmp_path, database_url, redis_url]
    pages, strangers, edits = json.loads(
        subprocess.run(command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE, check=True).stdout
    )

    assert len(pages) >= 50
    for page in pages:
        assert page["values"] >= 50, page
        assert page["same"], page
        assert page["noticed"], page  # so the false values do reach the page
        assert page["doubts"] == [], page  # so it needs no `accept` for its whole life

    # Wagtail looks for a redirect by the whole URL, so only its 404s and redirects read the query.
    found = [visit for visit in strangers if visit["status"] == 200]
    assert len(found) >= 50
    assert [visit for visit in found if "hit" not in visit["cache"]] == []

    assert len(edits) >= 30
    for edit in edits:
        assert edit["cached"] >= 50, edit
        assert edit["shortest_life"] > 3600, edit
        assert edit["stale"] == [], edit
    quiet = {edit["edit"]: edit["dropped"] for edit in edits if not edit["changed"]}
    names = ("save a draft", "save a snippet's draft", "submit the form", "lock a page", "sign in")
    assert quiet == dict.fromkeys(names, 0)
    assert sum(edit["dropped"] for edit in edits) <= 1.5 * sum(edit["changed"] for edit in edits)
