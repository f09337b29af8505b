"""Hits through `unstale proxy`, other servers and Varnish, by the CPU time that they take."""

import re
import sys
from functools import partial

from benchmarks.figures import Table
from benchmarks.hits import BODY, BROWSER, HEADERS, VISITORS, cookies
from benchmarks.lab import cpu_seconds, fetch, find, output, wait_for
from benchmarks.origin import Origin
from benchmarks.ours import BARE_PROXY, POST, Unstale
from unstale.demo.servers import free_port

PAGES = 100
# Many pages and visitors in turn: one alone would flatter whatever remembers the last request.
WRK_SCRIPT = """
local jars, requests, turn = {%s}, {}, 0
function init()
  for n, jar in ipairs(jars) do
    wrk.headers["cookie"] = jar
    requests[n] = wrk.format(nil, "/posts/" .. n %% PAGES + 1)
  end
end
function request() turn = turn %% #requests + 1 return requests[turn] end
""".replace("PAGES", str(PAGES))
# Varnish's built-in rules would pass every request that has a cookie.
VCL = 'vcl 4.1; backend site { .host = "127.0.0.1"; .port = "%d"; } sub vcl_recv { unset req.http.cookie; }'
APP = f"{__package__}.proxy_app:app"
SERVERS = {
    "unstale": "unstale proxy --listen 127.0.0.1:{}",
    "its ASGI app on uvicorn": f"uvicorn --no-access-log --no-proxy-headers --port {{}} {APP}",
    "its ASGI app on Granian": f"granian --interface asgi --loop uvloop --port {{}} {APP}",
}


class Load:
    """Browsers that ask for the posts, with wrk."""

    def __init__(self, lab):
        self._lab, self._script = lab, lab.folder / "wrk.lua"
        self._script.write_text(WRK_SCRIPT % ",".join(f'"{cookies(visitor)}"' for visitor in range(VISITORS)))
        self._browser = {name: value for name, value in BROWSER.items() if name != "host"}

    def warm(self, address, times):
        for id in [*range(1, PAGES + 1)] * times:
            wait_for(partial(fetch, f"http://{address}/posts/{id}", self._browser))

    def run(self, address, seconds, *pids):
        """How many requests were answered, and the CPU seconds that those processes took."""
        headers = [f"-H{name}: {value}" for name, value in self._browser.items()]
        options = "-t1", "-c32", f"-d{self._lab.size(seconds)}", f"-s{self._script}"
        before = sum(map(cpu_seconds, pids))
        report = output("wrk", *options, *headers, f"http://{address}")
        assert "Non-2xx" not in report, report
        return int(re.search(r"(\d+) requests in", report)[1]), sum(map(cpu_seconds, pids)) - before


def start_varnish(lab, address, vcl, env=None):
    folder = lab.folder / f"varnish-{address.rpartition(':')[2]}"
    (path := folder.with_suffix(".vcl")).write_text(vcl)
    options = "-F", "-jnone", "-Tnone", "-t3600", "-smalloc,100m", f"-n{folder}"
    return lab.enter_context(lab.process(find("varnishd"), *options, "-a", address, "-f", path, env=env))


def per_core(lab):
    origin = Origin(lab, HEADERS, BODY)
    # A page is sampled once in `max_staleness`, which is an hour here. So no refresh comes during a turn.
    settings = f'origin = "{origin.url}"\naudit_every = "off"\n{BARE_PROXY}'
    blog = Unstale(lab, lab.database(PAGES), settings + POST)
    lab.enter_context(blog.running())

    theirs, load = f"127.0.0.1:{free_port()}", Load(lab)
    varnish = start_varnish(lab, theirs, VCL % origin.port)

    def measure(address, *pids):
        load.warm(address, times=2)  # a new URL is stored by its second request
        renders = origin.renders
        requests, seconds = load.run(address, 2, *pids)
        assert origin.renders == renders
        return requests / seconds

    def start(command):
        port = free_port()
        server = lab.enter_context(
            lab.process(sys.executable, "-m", *command.format(port).split(), env=blog.env)
        )
        return partial(measure, f"127.0.0.1:{port}", server.pid, blog.redis.pid)

    contenders = {name: start(command) for name, command in SERVERS.items()}
    samples = lab.rounds(7, contenders | {"Varnish": partial(measure, theirs, varnish.pid)})
    table = Table("30 kB hits through a proxy for a second of CPU", samples)
    for name in SERVERS:
        table.ratio(name, "Varnish", least=0.35 if name == "unstale" else None)
    yield table
