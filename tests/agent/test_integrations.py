"""An integration that does not fit, or is off, costs only the renders that use its library."""

import json
import subprocess

import pytest

from tests.agent.running import PACKAGE, RECORDED, ROWS, SITES, agent_without, node, recorded
from tests.reader.rig import fetch
from unstale.config.integrations import NODE_INTEGRATIONS
from unstale.demo.servers import free_port

MIXED = ("mixed.js",)


def refusals(port, target):
    response, log = recorded(port, target)
    assert response.text == "head1"
    return log["refusals"]


@pytest.mark.parametrize(
    ("file", "oldest", "page", "other"),
    [
        ("pg", "8.7.1", "/pg", "/postgres"),
        ("postgres-js", "3.4", "/postgres", "/pg"),
        ("express", "4.17.1", "/express", "/pg"),
    ],
)
def test_a_library_that_does_not_fit_costs_only_its_own_pages_and_is_named_once(
    db, database_url, tmp_path, capfd, file, oldest, page, other
):
    db.execute(ROWS)
    agent = agent_without(tmp_path, f"lib/integrations/{file}.js", f'oldest: "{oldest}"', 'oldest: "99"')
    with node(MIXED, port := free_port(), agent=agent, DATABASE_URL=database_url):
        for _ in range(2):
            detail = refusals(port, page)["unfit-library"]
            assert refusals(port, other) == {}
    assert "; the agent fits 99 to " in detail
    assert capfd.readouterr().err.count(detail) == 1


def test_a_library_with_no_place_for_a_hook_costs_only_its_own_pages(db, database_url, tmp_path):
    db.execute(ROWS)
    agent = agent_without(tmp_path, "lib/integrations/pg.js", '"query", watchFailure', '"gone", watchFailure')
    with node(MIXED, port := free_port(), agent=agent, DATABASE_URL=database_url):
        assert list(refusals(port, "/pg")) == ["unfit-library"]
        assert refusals(port, "/postgres") == {}


def test_the_map_turns_an_integration_off(behind_proxy):
    site = behind_proxy(ROWS, RECORDED + 'record.off = ["postgres-js", "express"]').start(MIXED)
    site.warm("/pg")
    for page in ("/postgres", "/express"):
        assert site.until(page, "unfit-library").text == "head1"


def test_no_one_but_the_proxy_turns_an_integration_off(behind_proxy):
    site = behind_proxy(ROWS, RECORDED).start(MIXED)
    fetch(site.origin, "/pg", unstale_off="undefined pg")
    recorded(site.origin, "/pg", unstale_off="0123456789abcdef0123456789abcdef pg")
    site.warm("/pg", unstale_off="pg")
    assert refusals(site.origin, "/pg") == {}


def declared():
    script = "console.log(JSON.stringify(require('./lib/integrations').INTEGRATIONS))"
    return json.loads(subprocess.check_output(["node", "--eval", script], cwd=PACKAGE))


def test_both_ends_of_each_range_are_versions_that_the_tests_run():
    for end, folder in (("oldest", SITES.parent / "versions/oldest"), ("newest", SITES)):
        installed = {}
        for each in (SITES.parent / f"versions/adapters-{end}", folder):
            installed |= json.loads((each / "package.json").read_text())["dependencies"]
        for library in (each["library"] for each in declared() if "library" in each):
            if library["name"] == "@directus/api":  # it brings a thousand packages, and has to be compiled
                continue
            assert f"{installed[library['name']]}.".startswith(f"{library[end]}."), library


def test_the_map_can_name_every_integration():
    assert {each["name"] for each in declared()} == set(NODE_INTEGRATIONS)


def test_the_manual_has_the_versions_that_the_code_declares():
    rows = ["| Name | Fits | Patches | While it is absent |", "|---|---|---|---|"]
    for each in declared():
        fits = "{name} {oldest} to {newest}".format(**each["library"]) if "library" in each else "Any Node"
        rows.append(f"| `{each['name']}` | {fits} | {each['patches']} | {each['without']['says']} |")
    table = "\n".join(rows)
    assert f"\n\n{table}\n\n" in (PACKAGE.parents[1] / "docs/integrations.md").read_text(), table
