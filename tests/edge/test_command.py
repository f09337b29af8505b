"""`unstale edge`. test_varnish.py runs what it prints for Varnish."""

import re

import pytest
from click.testing import CliRunner

from tests.edge.maps import edge_line
from tests.edge.servers import TOKEN
from unstale.cli import main
from unstale.config import load_map
from unstale.reader.edge_rules import edge_rules


@pytest.fixture
def run(tmp_path):
    def run(lines, reader="web.test:8000"):
        (path := tmp_path / "unstale.toml").write_text(f'{lines}routes."/".reads = []')
        done = CliRunner().invoke(main, ["edge", "--config", str(path), "--reader", reader])
        done.config = load_map(path)
        return done

    return run


@pytest.mark.parametrize("kind", ["varnish", "fastly", "cloudflare"])
def test_it_prints_the_maps_rules_with_their_name_and_no_secret(run, kind):
    done = run(
        edge_line(kind, more='cookies = ["sessionid"]') + 'ignore_headers = ["x-ours", "authorization"]\n'
    )
    assert done.exit_code == 0 and TOKEN not in done.output
    for word in ("web.test", "sessionid", "x-ours", edge_rules(done.config).id):
        assert word in done.output
    assert not re.search(r'req\.http\.authorization\)|"authorization"', done.output)  # as a known header
    assert edge_rules(run(edge_line(kind)).config).id not in done.output


def test_cloudflares_rule_fits_in_an_expression(run):
    rule = run(edge_line("cloudflare")).output.partition("Bypass cache\n")[2].partition("\n3.")[0]
    assert 'http.cookie ne ""' in rule and len(rule) < 4096


def test_it_refuses_a_map_with_no_edge_and_an_address_that_is_none(run):
    assert (run("").exit_code, "has no [edge]" in run("").output) == (2, True)
    done = run(edge_line(), reader='a";}:80')
    assert (done.exit_code, "is not HOST:PORT" in done.output) == (2, True)
