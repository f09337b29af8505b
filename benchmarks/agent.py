"""What the Node agent costs the tests' Next.js blog, in the CPU time of the site's process.

python -m benchmarks.agent [--driver postgres] [--starts 8]

Two copies of the site, with the agent and without, take turns. Two processes never run at quite the same
speed, so they are started afresh several times, and the range is given.
"""

import argparse
import os
from collections import Counter, defaultdict
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

import psycopg

from tests.agent.running import NEXT, SECRET, build, node
from tests.agent.test_next import SCHEMA
from unstale.demo.servers import Postgres, free_port
from unstale.recording.protocol import AGENT_HEADER, REPORTS_HEADER, ask

PAGES = ("/", "/posts/post-1")
KINDS = ("Not recorded", "Recorded")
WARM_UP_TURNS, TURNS, REQUESTS = 10, 20, 20


def cpu_seconds(process):
    """Of all its threads. Linux counts these in nanoseconds."""
    return (
        sum(
            int(path.read_text().split()[0]) for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat")
        )
        / 1e9
    )


def turn(process, port, *, record):
    before = cpu_seconds(process)
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        for number in range(REQUESTS):
            page = PAGES[number % len(PAGES)]
            headers = {"via": "1.1 unstale", "x-forwarded-for": "192.0.2.1"}
            if record:
                headers[REPORTS_HEADER], headers[AGENT_HEADER] = ask(SECRET, page)
            connection.request("GET", page, headers=headers)
            response = connection.getresponse()
            assert (response.status, b'"queries"' in response.read()) == (200, record)
    return cpu_seconds(process) - before


def one_start(env):
    """For each kind of request: the seconds that one takes without the agent, and with it."""
    ports, spent = (free_port(), free_port()), Counter()
    with node(NEXT, ports[0], agent=None, **env) as bare, node(NEXT, ports[1], **env) as watched:
        for number in range(-WARM_UP_TURNS, TURNS):
            for kind in KINDS[:: 1 if number % 2 else -1]:
                for has_agent in (number % 4 < 2, number % 4 >= 2):
                    process = watched if has_agent else bare
                    seconds = turn(process, ports[has_agent], record=has_agent and kind == "Recorded")
                    spent[kind, has_agent] += (number >= 0) * seconds / TURNS / REQUESTS
    return {kind: (spent[kind, False], spent[kind, True]) for kind in KINDS}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.agent")
    parser.add_argument("--driver", choices=["pg", "postgres", "prisma"], default="pg")
    parser.add_argument("--starts", type=int, default=5)
    options, results = parser.parse_args(), defaultdict(list)
    build()
    with Postgres() as server:
        with psycopg.connect(server.url()) as connection:
            connection.execute(SCHEMA)
        for _ in range(options.starts):
            for kind, pair in one_start({"DATABASE_URL": server.url(), "DRIVER": options.driver}).items():
                results[kind].append(pair)
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[1]:.1f}")
    for kind, pairs in results.items():
        added = [watched / bare - 1 for bare, watched in pairs]
        base = median(bare for bare, _ in pairs) * 1000
        print(f"{kind}: {base:.2f} ms, and {median(added):+.1%} ({min(added):+.1%} to {max(added):+.1%})")


main()
