"""The checks of tests/agent/test_adapters.py, on the oldest and the newest of each real framework."""

import shutil
import subprocess

import pytest

from tests.agent.running import RECORDED, ROWS, SITES, looked_up, once
from tests.agent.test_adapters import check_cookies, check_lookups, check_stream, check_sveltekit_data
from tests.agent.versions.check_versions import HERE, installed
from tests.waiting import eventually

pytestmark = pytest.mark.timeout(1800)

# The program that builds each, the arguments that start it, and what it looks up by itself.
FRAMEWORKS = {
    "react-router": (
        "react-router",
        ["../../node_modules/.bin/react-router-serve", "build/server/index.js"],
        {"header:user-agent", "header:x-react-router-prerender-data"},
    ),
    "sveltekit": (
        "vite",
        ["build"],
        {
            f"header:{name}"
            for name in ("origin", "content-type", "if-none-match", "authorization", "accept-language")
        },
    ),
    "astro": ("astro", ["dist/server/entry.mjs"], {"header:x-forwarded-port"}),
}


def built(versions, framework):
    """Node looks for packages above a file, so each set of versions needs its own copy of the sites."""
    folder = installed(versions)
    shutil.copytree(HERE / "adapters", folder / "sites", dirs_exist_ok=True)
    shutil.copy(SITES / "adapters/looks.js", folder / "sites")
    for settings in folder.glob("svelte.config.js"):
        shutil.copy(settings, folder / "sites/sveltekit")
    site = folder / "sites" / framework
    sources = ["../../package-lock.json", "../looks.js", "*.js", "app/**/*", "src/**/*"]
    once(".built", sources, f"../../node_modules/.bin/{FRAMEWORKS[framework][0]} build", folder=site)
    return site


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("versions", ["adapters-oldest", "adapters-newest"])
def test_a_framework_hides_no_lookup_and_keeps_its_streams(behind_proxy, versions, framework):
    needs_node_22 = versions == "adapters-newest" or framework == "astro"
    if needs_node_22 and subprocess.check_output(["node", "--version"]) < b"v22":
        pytest.skip("it needs Node 22 or later")
    _, start, own_lookups = FRAMEWORKS[framework]
    site = behind_proxy(ROWS, f"background_renders = 0\n{RECORDED}")
    site.start(start, cwd=built(versions, framework), HOST="127.0.0.1")
    looked_up(site.origin, "/look/nothing")  # Astro's first response shows the agent its cookies
    check_lookups(site.origin, framework, but_for=own_lookups)
    check_cookies(site, framework)
    check_stream(site)
    eventually(lambda: site.cached("/stream"))  # one that was held back until a time limit is not stored
    if framework == "sveltekit":
        check_sveltekit_data(site)
    if framework == "react-router":
        site.warm("/look/nothing.data", cookie="unlisted=1")
        site.write("update heads set text = 'edited' where id = 1")
        assert "edited" in site.get("/look/nothing.data").text
