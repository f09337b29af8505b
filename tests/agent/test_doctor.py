"""`doctor` on a Node site. tests/cli/doctor has more of what it finds."""

import json

from click.testing import CliRunner

from tests.agent.running import ROWS, SITES
from tests.cli.doctor.pasting import line_of
from tests.waiting import eventually
from unstale.cli import main

SCHEMA = f"""{ROWS}
create table visits (id int);
create table captchas (key text);
create table releases as select 'one' as version;
"""
MAP = """
background_renders = 0
routes."/{rest:path}".record = true
record.ignore = ["releases"]
"""


def test_it_names_the_line_of_each_obstacle(behind_proxy, tmp_path):
    (notice := tmp_path / "notice.txt").write_text("Open")
    site = behind_proxy(SCHEMA, MAP).start(["obstacles.js"], NOTICE=str(notice))
    site.warm("/")
    # The agent finds postgres.js's Query with its first answer.
    eventually(lambda: site.get("/served").text == "one")

    arguments = ["doctor", f"http://127.0.0.1:{site.port}", "--rate", "1000", "--json"]
    found = json.loads(CliRunner().invoke(main, arguments, env=site.site.environment()).stdout)
    # The captcha's page shows the key that it wrote, so no line may have visitors share it.
    captcha = [each for each in found["obstacles"] if each["urls"] == ["/captcha"]]
    assert [each["is_in_map"] for each in captcha] == [False, False]
    places = {each["reason"]: each["places"] for each in found["obstacles"] if each not in captcha}
    expected = {
        "writes": "insert into visits",
        "ignored-table": "select version",
        "file": "process.env.NOTICE",
        "address": "request.ip",
        "set-cookie": "response.cookie",
        "new-url": "user-agent",
    }
    lines = {reason: [line_of(SITES / "obstacles.js", text)] for reason, text in expected.items()}
    assert (places, found["problems"]) == (lines | {"missed-input": []}, [])
    assert {section["heading"]: section["lines"] for section in found["map"]} == {
        "": ['ignore_headers = ["user-agent"]'],
        "[record]": ['ignore = ["public.visits"]'],
        '[routes."/counted"]': [
            "record = true",
            r"ignore_text = ['<p>Rendered at [\w-]+:[\w-]+:[\w-]+\.[\w-]+']",
        ],
        '[routes."/notice"]': ["record = true", 'accept = ["late-changes"]', 'ttl = "10m"'],
    }
