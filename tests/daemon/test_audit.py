"""The audit finds what the map forgot, and blames nothing else."""

import itertools
import json
from contextlib import ExitStack

import pytest

from tests.blog import MAP, RETITLE_A, SCHEMA, A, B
from tests.reader.rig import AsgiServer
from tests.waiting import eventually
from unstale.reader.comparison import pieces, staleness
from unstale.reader.page import Page
from unstale.store import pages


@pytest.fixture
def served(deploy):
    """The blog at an `origin`. Post A ends with whatever `extra` gives, which no query covers."""

    # By default, only the command finds or replaces a page.
    def served(settings="background_renders = 0", routes=MAP):
        origin = cleanup.enter_context(AsgiServer())
        site = deploy(SCHEMA, f'origin = "http://127.0.0.1:{origin.port}"\n{settings}\n{routes}')
        origin.app, render = site.app, site._render
        site.extra = lambda: (200, "old footer")

        def with_extra(path, query):
            status, body = render(path, query)
            status, extra = site.extra() if path == A else (status, "")
            return status, f"{body}<p>{extra}</p>"

        site._render = with_extra
        site.warm(A, B)
        return site

    with ExitStack() as cleanup:
        yield served


def audit(site):
    done = site.command("audit", "--json")
    counts = json.loads(done.stdout)["counts"]
    return done.returncode, {outcome: count for outcome, count in counts.items() if count}


def test_a_stale_page_is_named_shown_and_dropped(served):
    site = served()
    assert audit(site) == (0, {"fresh": 2})
    site.extra = lambda: (200, "new footer")
    done = site.command("audit")
    assert done.returncode == 1
    assert "http://site.test/posts/a   /posts/{slug}\n  - old footer\n  + new footer\n" in done.stdout
    assert site.cached(A, B) == [B]


def test_a_page_that_the_site_now_forbids_is_stale_and_one_that_fails_is_kept(served):
    site = served()
    site.extra = lambda: (500, "")
    assert audit(site) == (1, {"fresh": 1, "error": 1})
    assert site.cached(A)
    site.extra = lambda: (403, "")
    assert audit(site) == (1, {"fresh": 1, "stale": 1})
    assert not site.cached(A)


def test_a_page_that_differs_on_every_render_is_kept(served):
    site, counter = served(), itertools.count()
    site.extra = lambda: (200, f"render {next(counter)}")
    assert audit(site) == (0, {"fresh": 1, "unstable": 1})
    assert site.cached(A)


def test_a_page_that_changes_during_the_audit_is_not_blamed(served):
    site = served()
    site.after_select = lambda: site.extra is changed and site.execute(RETITLE_A)
    site.extra = changed = lambda: (200, "new footer")
    assert audit(site)[0] == 0


def test_the_worker_audits_in_the_background(served, caplog):
    routes = MAP.replace('"unseen"', "")  # the worker does not audit a route that accepts unseen inputs
    site = served('max_staleness = "5s"\naudit_every = "1s"', routes)

    def has_a_life_that_outlasts_this_test():
        site.get(A)  # the worker refreshes only pages that are read
        stored = [site.link.run(pages.get(address)) for address in site.copies(A)]
        return any(page and page.life > 300 for page in stored)

    eventually(has_a_life_that_outlasts_this_test, 120)
    site.extra = lambda: (200, "new footer")
    eventually(lambda: "new footer" in site.get(A).text, 60)
    eventually(lambda: "- old footer + new footer" in caplog.text)
    site.settle()
    assert "+ new footer" in site.command("status").stdout


@pytest.mark.parametrize(
    ("cached", "renders", "difference"),
    [
        ("<b>a</b><i>9:00:00</i>", ["<b>a</b><i>9:30:01</i>", "<b>a</b><i>9:30:02</i>"], []),
        ("<b>a</b><i>1</i>", ["<b>b</b><i>2</i>", "<b>b</b><i>3</i>"], ["- a", "- 1", "+ b"]),
        ("<b>a</b><i>1</i>", ["<b></b><i>2</i>", "<b></b><i>3</i>"], ["- a", "- 1"]),
        ('{"a":1,"at":1}', ['{"a":2,"at":2}', '{"a":2,"at":3}'], ['- {"a":1,', '- "at":1}', '+ {"a":2,']),
        ("a\nb\n", ["b\na\n", "b\na\n"], ["- a", "- b", "+ b", "+ a"]),
        ("x" * 200 + "a", ["x" * 200 + "\x1b"] * 2, [f"- …{'x' * 80}a", f"+ …{'x' * 80}\\x1b"]),
    ],
)
def test_what_varies_on_every_render_neither_counts_nor_hides_the_rest(cached, renders, difference):
    def split(text):
        return pieces(Page(200, [], digest="", time=0, gzipped=False, content=text.encode()))

    assert staleness(split(cached), [split(render) for render in renders]) == difference
