"""What `init` tells each kind of site to do. The code is that of docs/getting-started.md."""

import json
import shlex
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from unstale.cli.site_finder import NodeSite, PythonSite, RailsSite, Site

SOME_CLONE = "/path/to/unstale"
PUBLIC_ADDRESS = "127.0.0.1:8000"  # of the reader, which is the site itself or the proxy
SITE_PORT = 3000
BEHIND_PROXY = f"127.0.0.1:{SITE_PORT}"
SERVERS = {
    "wsgi": ("gunicorn", f"--bind {PUBLIC_ADDRESS}"),
    "asgi": ("uvicorn", "--port 8000"),
}

_CACHED = """\
# cached.py
from {module} import {name}
from unstale.{interface} import CacheMiddleware

application = CacheMiddleware({application})"""
_DECLARED_MAP = f"""\
origin = "http://{BEHIND_PROXY}"

# The proxy cannot see what the site reads of a request, so without this line each browser gets its own copy.
# Take out any header that changes a page, such as accept-language, unless the site names it in Vary.
ignore_headers = ["user-agent", "accept", "accept-language", "referer", "dnt", "sec-gpc"]
# "..." stands for utm_source, gclid and other click ids. Take the line out if the server reads them.
ignore_query = ["..."]

[routes."/"]
reads = ["select slug, title from posts order by slug limit 10"]

[routes."/blog/{{slug}}"]
reads = ["select p.title, a.name from posts p join authors a on a.id = p.author_id where p.slug = :slug"]"""
_PROXY = f"unstale proxy --listen {PUBLIC_ADDRESS} &"


class Step(NamedTuple):
    text: str
    code: str


def next_steps(site: Site | None, clone: str) -> list[Step]:
    if isinstance(site, PythonSite):
        return _python_steps(site, shlex.quote(clone))
    if isinstance(site, RailsSite):
        return _rails_steps(shlex.quote(clone))
    return _node_steps(site, shlex.quote(clone)) if site else _declared_steps()


def find_clone() -> str:
    """The folder that unstale was installed from, if it is still there. The site needs its `sdk/`."""
    with suppress(PackageNotFoundError, KeyError):
        url = json.loads(distribution("unstale").read_text("direct_url.json") or "{}")["url"]
        if (folder := Path(unquote(url.removeprefix("file://")))).joinpath("sdk").is_dir():
            return str(folder)
    return SOME_CLONE


def _python_steps(site: PythonSite, clone: str) -> list[Step]:
    server, address = SERVERS[site.interface]
    cached = _CACHED.format(name=site.application.removesuffix("()"), **vars(site))
    steps = [Step("Save this as cached.py. It must import the application that you serve now", cached)]
    if site.production_settings:
        steps.append(
            Step(
                "Choose the production settings", f"export DJANGO_SETTINGS_MODULE={site.production_settings}"
            )
        )
    start = [
        f"pip install {clone}/sdk/python {server}",
        "unstale install",
        "unstale run &",
        f"{server} cached:application {address} &",
    ]
    return [*steps, Step("In the site's environment, start the worker and the site", "\n".join(start))]


def _node_steps(site: NodeSite, clone: str) -> list[Step]:
    is_next = site.framework == "Next.js"
    settings = "" if is_next else "NODE_ENV=production PORT=3000 "
    start = [
        f'npm install "$(npm pack --silent {clone}/sdk/node)"',
        *([site.build] if site.build else []),
        "export UNSTALE_AGENT_SECRET=$(openssl rand -hex 32)",
        "unstale install",
        "unstale run &",
        _PROXY,
        f'{settings}NODE_OPTIONS="--require unstale/register" {site.start} &',
    ]
    return [Step("Add the agent, and start the worker, the proxy and the site", "\n".join(start))]


def _rails_steps(clone: str) -> list[Step]:
    gem = [
        f"mkdir -p vendor && cp -R {clone}/sdk/ruby vendor/unstale",
        """echo 'gem "unstale", path: "vendor/unstale"' >> Gemfile""",
        "bundle install",
    ]
    start = [
        "export UNSTALE_AGENT_SECRET=$(openssl rand -hex 32)",
        "unstale install",
        "unstale run &",
        _PROXY,
        f"RAILS_ENV=production bin/rails server --binding 127.0.0.1 --port {SITE_PORT} &",
    ]
    return [
        Step("Add the agent", "\n".join(gem)),
        Step("Start the worker, the proxy and the site", "\n".join(start)),
    ]


def _declared_steps() -> list[Step]:
    start = ["export UNSTALE_RELEASE=$(git rev-parse HEAD)", "unstale install", "unstale run &", _PROXY]
    return [
        Step(
            "Replace the map with the site's address, its URLs and the queries of each, as in", _DECLARED_MAP
        ),
        Step("With the site running, start the worker and the proxy", "\n".join(start)),
    ]
