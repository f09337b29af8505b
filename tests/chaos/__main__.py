"""Random faults under load. Exits with 1 if the cache breaks a promise."""

import argparse
import random
import re
import shutil
import signal
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from time import monotonic

from tests.chaos.run import Run


def main():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: a random one")
    parser.add_argument("--reads", type=int, default=1_000_000, help="at least this many (%(default)s)")
    parser.add_argument("--faults", type=int, default=200, help="at least this many (%(default)s)")
    parser.add_argument("--cluster", action="store_true", help="a Redis Cluster in place of Sentinel")
    parser.add_argument("--lives", action="store_true", help="let pages' lives end, as they do by default")
    parser.add_argument("--edge", action="store_true", help="visit through Varnish, and lose purges too")
    parser.add_argument("--only", metavar="WORD", default="", help="only the faults whose names hold this")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped

    folder, began = Path(tempfile.mkdtemp(prefix="unstale-chaos-")), monotonic()
    print(f"seed {options.seed}; the logs are in {folder}, and stay if the run fails")
    run = Run(folder, options.seed, options.cluster, options.lives, partial(print, flush=True), options.edge)
    checker = run.go(options.reads, options.faults, options.only)

    counts = checker.counts
    print(f"\n{run.injected.total()} faults in {monotonic() - began:.0f} s:")
    print(", ".join(f"{name} {count}" for name, count in sorted(run.injected.items())))
    print(f"{counts['reads']:,} reads, of which {counts['cache']:,} hits")
    print("hits by route:", ", ".join(f"{route} {hits:,}" for route, hits in sorted(run.hits().items())))
    print("hits by reader:", ", ".join(f"{name} {hits:,}" for name, hits in checker.hits_by_reader.items()))
    if options.edge:
        print(
            f"hits that Varnish had: {counts['from the edge']:,}, of which stale within the bound:", end=" "
        )
        print(f"{counts['stale at the edge']:,}; syncs that waited for it: {counts['syncs with the edge']:,}")
    print(f"hits on pages that depend on the visitor: {counts['hits with a greeting']:,}")
    print(f"renders because a page's life had ended: {counts['revalidations']:,}")
    print(f"pages served through an outage of the site: {counts['through an outage']:,}")
    stored = sorted(checker.stored_refreshes.items())
    print("stored by a refresh, at a middleware:", ", ".join(f"{cause} {pages:,}" for cause, pages in stored))
    print(f"{counts['commits']:,} commits and {counts['syncs']:,} syncs")
    print(f"stalest page: {checker.stalest:.3f} s, against a bound of {checker.bound} s")
    print(f"stale after a sync that Redis then lost, within the bound: {counts['rewound']:,}")
    print(f"slowest recovery: {run.slowest_recovery:.1f} s")
    logs = "".join(path.read_text() for path in folder.glob("worker-*.log"))
    notices = Counter(re.findall(r" warning /\S*, ([a-z-]+): ", logs))
    print("notices logged:", ", ".join(f"{reason} {count}" for reason, count in notices.items()) or "none")
    kinds = Counter(failure.partition(":")[0] for failure in checker.failures)
    for kind, count in kinds.items():
        print(f"FAILED {count} times, first with", next(f for f in checker.failures if f.startswith(kind)))
    if not kinds:
        print("no failure")
        shutil.rmtree(folder)
    return bool(kinds)


if __name__ == "__main__":
    sys.exit(main())
