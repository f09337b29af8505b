"""python -m benchmarks [NAME...]"""

import argparse
import signal
import time
from pathlib import Path

from benchmarks import chart, edge, hits, lag, memory, ordinary, proxy, refresh_queue, scale, trigger, writes
from benchmarks.lab import Lab
from benchmarks.shield import crowd, outage
from benchmarks.sites import blog, magazine

MEASURES = {
    "wagtail": magazine.compare,
    "next": blog.compare,
    "crowd": crowd.compare,
    "outage": outage.compare,
    "tpc-b": ordinary.tpc_b,
    "publish": ordinary.publish,
    "writes": writes.one_row,
    "unwatched": writes.unwatched,
    "bulk": writes.bulk,
    "trigger": trigger.cpu,
    "wide-rows": trigger.wide,
    "partitions": trigger.partitions,
    "idle": lag.idle,
    "busy": lag.busy,
    "drain": lag.drain,
    "open-transaction": lag.open_transaction,
    "hits": hits.middleware,
    "proxy": proxy.per_core,
    "edge": edge.compare,
    "pages": scale.many_pages,
    "routes": scale.many_routes,
    "fan-out": scale.fan_out,
    "refresh-queue": refresh_queue.fan_out,
    "worker-memory": memory.worker,
    "redis-memory": memory.redis,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"all, or some of: {', '.join(MEASURES)}")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, whose figures mean nothing")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the comparisons as SVG")
    options = parser.parse_args()
    if unknown := set(options.names) - MEASURES.keys():
        parser.error(f"no measure is called {min(unknown)}. There are: {', '.join(MEASURES)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped

    tables = {}
    for number, name in enumerate(options.names or MEASURES):
        began = time.monotonic()
        with Lab(options.smoke) as lab:
            if not number:
                print(lab.describe())
            tables[name] = list(MEASURES[name](lab))
        print(f"\n== {name} ({time.monotonic() - began:.0f} s)", *tables[name], sep="\n", flush=True)
    if options.chart:
        options.chart.write_text(chart.draw(tables), encoding="utf-8")


main()
