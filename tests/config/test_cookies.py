import re
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from unstale.config import parse_map

IGNORED = parse_map('routes."/".reads = []').ignore_cookies


def test_the_manual_lists_the_cookies_that_are_ignored_by_default():
    page = (Path(__file__).parents[2] / "docs/reference.md").read_text("utf-8")
    table = page.partition("| Kind | Names |")[2].partition("\n\n")[0]
    assert tuple(re.findall("`(.+?)`", table)) == IGNORED


@pytest.mark.parametrize(
    "name",
    ["sessionid", "AWSELBAuthSessionCookie-0", "CF_Authorization", "cookie_consent", "usprivacy"],
)
def test_no_sign_in_or_opt_out_is_ignored_by_default(name):
    assert not [pattern for pattern in IGNORED if fnmatchcase(name, pattern)]
