"""Varnish with our VCL, before `unstale proxy`: what a hit costs, and how soon an edit shows."""

import secrets
import time
from collections import Counter
from functools import partial
from http.client import HTTPConnection
from statistics import median

import psycopg

from benchmarks.figures import Table
from benchmarks.hits import BODY, BROWSER, HEADERS
from benchmarks.lab import fetch, wait_for
from benchmarks.origin import Origin
from benchmarks.ours import BARE_PROXY, POST, UNSTALE, Unstale
from benchmarks.proxy import PAGES, VCL, Load, start_varnish
from unstale.daemon.edge import varnish
from unstale.demo.servers import free_port
from unstale.store import edge, queue

TURN_SECONDS = 2
ROUNDS = 15  # a minute, in which each copy ends twice
EDITS = 10  # in a turn, each of another post


def compare(lab):
    origin, url = Origin(lab, HEADERS, BODY), lab.database(PAGES)
    reader, ours, theirs = (f"127.0.0.1:{free_port()}" for _ in range(3))
    settings = f'origin = "{origin.url}"\nedge = {{ kind = "varnish", url = "http://{ours}" }}\n{BARE_PROXY}'
    blog = Unstale(lab, url, settings + POST, max_staleness="30s")
    blog.env["UNSTALE_EDGE_TOKEN"] = secrets.token_hex()

    host, _, port = reader.partition(":")
    proxy = lab.enter_context(lab.process(*UNSTALE, "proxy", "--listen", reader, env=blog.env))
    our_varnish = start_varnish(lab, ours, varnish.configuration(blog.config, (host, int(port))), blog.env)
    their_varnish = start_varnish(lab, theirs, VCL % origin.port)
    for address in (reader, ours, theirs):
        wait_for(partial(fetch, f"http://{address}/"))
    lab.enter_context(blog.running())
    assert blog.link.run(edge.wait_until_purged(120))

    load = Load(lab)
    for address in (ours, theirs):
        load.warm(address, times=3)
    pids = {ours: (our_varnish.pid, proxy.pid, blog.redis.pid), theirs: (their_varnish.pid,)}
    requests, spent, before = Counter(), Counter(), _requests_at_reader(blog)

    def turn(address):
        """Nothing is warmed again, so our turns pay for every copy that has ended since the last."""
        count, cpu_seconds = load.run(address, TURN_SECONDS, *pids[address])
        requests[address] += count
        spent[address] += cpu_seconds
        return count / cpu_seconds

    samples = lab.rounds(ROUNDS, {"with unstale": partial(turn, ours), "alone": partial(turn, theirs)})
    yield Table("30 kB hits through Varnish for a second of CPU", samples).ratio("with unstale", "alone")
    # A median leaves out the few turns in which the copies were fetched again.
    overall = {"with unstale": [requests[ours] / spent[ours]], "alone": [requests[theirs] / spent[theirs]]}
    yield Table("The same, over all turns", overall).ratio("with unstale", "alone", least=0.95)
    share = 100 * (_requests_at_reader(blog) - before) / requests[ours]
    yield Table("Of a hundred of those", {"reached a reader": [share]}).limit("reached a reader", most=1)

    with psycopg.connect(url, autocommit=True) as site, psycopg.connect(url, autocommit=True) as writer:
        origin.prefix = partial(_title, site)
        posts = iter(range(1, PAGES + 1))

        def edits(address):
            return median(_time_edit(writer, address, next(posts), ours) for _ in range(lab.size(EDITS)))

        samples = lab.rounds(5, {"at Varnish": partial(edits, ours), "at the reader": partial(edits, reader)})
    yield Table("Milliseconds from a commit to a fresh page, median", samples).ratio(
        "at Varnish", "at the reader", most=3
    )


def _requests_at_reader(blog):
    time.sleep(1.5)  # it reports its counts once a second
    demand = blog.link.run(queue.demand())
    return demand.hits + demand.trips


def _title(conn, path):
    return (
        conn.execute("select title from posts where id = %s", [path.rpartition("/")[2]])
        .fetchone()[0]
        .encode()
    )


def _time_edit(writer, address, id, edge_address):
    """Of a post that both Varnish and the reader have. The time includes its new render."""
    asked, varnish = HTTPConnection(address), HTTPConnection(edge_address)

    def get(connection):
        connection.request("GET", f"/posts/{id}", headers=BROWSER | {"host": edge_address})
        response = connection.getresponse()
        return response.headers, response.read()

    wait_for(lambda: len(get(varnish)[0]["x-varnish"].split()) == 2)
    get(asked)
    time.sleep(0.02)  # for the worker to fall asleep, as on a quiet site
    title = secrets.token_hex()
    writer.execute("update posts set title = %s where id = %s", [title, id])
    committed = time.perf_counter()
    wait_for(lambda: get(asked)[1].startswith(title.encode()), pause=0.0002)
    return (time.perf_counter() - committed) * 1000
