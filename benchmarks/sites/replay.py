"""Gives each contender the same schedule. One request is in flight at a time, so none waits for another.

Background renders go on meanwhile, as they would on a real site.
"""

import time
from collections import Counter
from dataclasses import dataclass, field
from random import Random
from statistics import mean, median

from benchmarks.figures import Table, counts_table, p99
from benchmarks.sites.contender import NO_CACHE, NO_REFRESHES, OURS, Response
from benchmarks.sites.oracle import BOUND, Answer, stale_ages

MOST_RENDERS_A_READ = 0.35


@dataclass
class Trace:
    """What one contender did."""

    responses: list[Response] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)
    renders: int = 0
    refreshes: Counter = field(default_factory=Counter)  # by cause and outcome
    edited: float = 0  # when its last edit was committed

    @property
    def second_half(self):
        return self.responses[len(self.responses) // 2 :]


def replay(site, contenders, schedule, *, least_hits, most_p99=None):
    """The tables. The first contender has no cache, and is the oracle.

    Our targets are for the second half: hits in 100 reads, and the p99 as a share of the oracle's.
    """
    oracle, traces = contenders[0], {c: Trace(renders=-c.renders()) for c in contenders}
    earlier_refreshes = {contender: contender.refreshes() for contender in contenders}
    random, edits, began = Random(0), 0, time.monotonic()
    for second, edit, read in schedule:
        time.sleep(max(0, began + second - time.monotonic()))
        if edit:
            before = oracle.read(read)
            traces[oracle].renders -= 1
        for contender in random.sample(contenders, len(contenders)):
            trace = traces[contender]
            if edit:  # its page is read at once, so that the others' turns give no cache time to catch up
                edit.make(contender)
                trace.edited = time.monotonic()
            trace.responses.append(response := contender.read(read))
            trace.answers.append(Answer(read.url, response.shows, time.monotonic(), trace.edited))
        if edit:
            changed = before.shows != traces[oracle].answers[-1].shows
            assert changed == edit.shown, f"the oracle misjudges the edit of {read.url} at {second:.0f} s"
            edits += 1
    for contender, trace in traces.items():
        trace.refreshes = contender.refreshes() - earlier_refreshes[contender]
        trace.renders += contender.renders()
        _check_renders(contender.name, trace)
    summary = f"{len(traces[oracle].answers):,} reads and {edits} edits in {time.monotonic() - began:.0f} s"
    by_name = {contender.name: trace for contender, trace in traces.items()}
    return _tables(site, summary, by_name, least_hits, most_p99)


def _check_renders(name, trace):
    """The site's own count must cover the visitors' misses, and the worker's refreshes too."""
    # An overtaken page may come from a refresh that the visitor waited for, and so cost no render.
    misses = [
        r for r in trace.responses if not r.hit and "overtaken" not in r.headers.get("cache-status", "")
    ]
    refreshed = sum(count for (_, outcome), count in trace.refreshes.items() if outcome == "stored")
    assert trace.renders >= len(misses) + refreshed, (
        f"{name} counted {trace.renders} renders, for {len(misses)} misses and {refreshed} refreshes"
    )


def _tables(site, summary, traces, least_hits, most_p99):
    def table(title, figure):
        return Table(f"{site}: {title}", {name: [figure(trace)] for name, trace in traces.items()})

    def ages(trace):
        return list(stale_ages(trace.answers, traces[NO_CACHE].answers))

    def rate(responses):
        return 100 * mean(response.hit for response in responses)

    def milliseconds(responses):
        return [1000 * response.seconds for response in responses]

    def statuses(title, responses):
        counts = Counter(response.headers["cache-status"] for response in responses)
        return counts_table(f"{site}: {title}, by Cache-Status", counts)

    hits = table("hits in 100 reads", lambda trace: rate(trace.responses))
    late = table(f"responses stale for over {BOUND} s", lambda trace: sum(age > BOUND for age in ages(trace)))
    fresh = [name for name in traces if late.samples[name] == [0] and name != NO_REFRESHES]
    best = max(fresh, key=hits.samples.get)
    verdict = "met" if best == OURS else "MISSED"
    hits.verdicts += [summary, f"best with nothing stale for over {BOUND} s = {best}; {OURS}: {verdict}"]
    later_hits = table("the second half's hits in 100", lambda trace: rate(trace.second_half))
    renders = table("renders for each read, background ones too", lambda t: t.renders / len(t.responses))
    later_p99 = table("the second half's p99 latency, in ms", lambda t: p99(milliseconds(t.second_half)))
    return [
        hits,
        late.limit(OURS, most=0),
        later_hits.limit(OURS, least=least_hits),
        table("renders", lambda trace: trace.renders),
        renders.limit(OURS, most=MOST_RENDERS_A_READ),
        table("all stale responses", lambda trace: len(ages(trace))),
        table("the stalest, in seconds", lambda trace: max(ages(trace), default=0)),
        table("median latency, in ms", lambda trace: median(milliseconds(trace.responses))),
        table("p99 latency, in ms", lambda trace: p99(milliseconds(trace.responses))),
        later_p99.ratio(OURS, NO_CACHE, most=most_p99),
        statuses("our reads", traces[OURS].responses),
        statuses("our reads in the second half", traces[OURS].second_half),
        counts_table(f"{site}: our refreshes, by cause and outcome", traces[OURS].refreshes),
    ]
