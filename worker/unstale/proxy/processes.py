"""Several processes that take visitors from one socket, and the parent that watches them."""

import multiprocessing
import os
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Self

from prometheus_client import REGISTRY, Metric

from unstale.errors import Problem
from unstale.proxy.limits import SHUTDOWN_SECONDS

_ANSWER_SECONDS = 5
_SUMMED_GAUGES = ("process_resident_memory_bytes", "process_open_fds")


class Processes:
    """If one process ends, all are stopped. Whatever started the proxy decides whether to restart it."""

    def __init__(self, count: int, serve: Callable[[], None]) -> None:
        self._count, self._serve = count, serve
        self._children: list[multiprocessing.context.ForkProcess] = []
        self._pipes: list[Connection] = []
        self._scraping, self._scrapes = threading.Lock(), 0

    def __enter__(self) -> Self:
        """Forks the processes. Call it before any thread is started."""
        for _ in range(self._count):
            ours, theirs = multiprocessing.Pipe()
            self._pipes.append(ours)
            child = multiprocessing.get_context("fork").Process(target=self._run, args=(theirs,), daemon=True)
            child.start()
            theirs.close()
            self._children.append(child)
        return self

    def __exit__(self, *_: object) -> None:
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, signal.SIG_IGN)
        for child in self._children:
            child.terminate()
        deadline = time.monotonic() + SHUTDOWN_SECONDS + _ANSWER_SECONDS
        for child in self._children:
            child.join(deadline - time.monotonic())
            child.kill()

    def watch(self, when_ready: Callable[[], None]) -> None:
        """Returns on SIGINT or SIGTERM. Raises Problem if one of the processes ends."""
        with suppress(KeyboardInterrupt):
            for stop in (signal.SIGINT, signal.SIGTERM):
                signal.signal(stop, signal.default_int_handler)
            when_ready()
            ended = wait([child.sentinel for child in self._children])
            child = next(child for child in self._children if child.sentinel in ended)
            child.join()
            code = child.exitcode or 0
            how = f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
            raise Problem(f"the proxy's process {child.pid} {how}, so the others were stopped")

    def collect(self) -> Iterator[Metric]:
        """The processes' metrics, added up.

        It fails if one is missing: a lower sum would read as a restart.
        """
        families: dict[str, Metric] = {}
        sums: defaultdict[tuple[str, str, tuple[tuple[str, str], ...]], float] = defaultdict(float)
        for family in self._ask_all():
            if family.type == "counter" or family.name in _SUMMED_GAUGES:
                families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                for sample in family.samples:
                    if not sample.name.endswith("_created"):
                        sums[family.name, sample.name, tuple(sample.labels.items())] += sample.value
        for (family_name, name, labels), value in sums.items():
            families[family_name].add_sample(name, dict(labels), value)
        return iter(families.values())

    def _ask_all(self) -> list[Metric]:
        with self._scraping:
            self._scrapes += 1
            for pipe in self._pipes:
                pipe.send(self._scrapes)
            return [family for pipe in self._pipes for family in self._answer_from(pipe)]

    def _answer_from(self, pipe: Connection) -> list[Metric]:
        while pipe.poll(_ANSWER_SECONDS):
            scrape, families = pipe.recv()
            if scrape == self._scrapes:  # skip a late answer to an earlier scrape
                return list(families)
        raise TimeoutError("one of the proxy's processes did not give its metrics")

    def _run(self, parent: Connection) -> None:
        for pipe in self._pipes:  # the parent's ends, which must close when it dies
            pipe.close()
        threading.Thread(target=_answer_until_orphaned, args=(parent,), daemon=True).start()
        self._serve()


def _answer_until_orphaned(parent: Connection) -> None:
    with suppress(EOFError, OSError):
        while True:
            parent.send((parent.recv(), list(REGISTRY.collect())))
    os.kill(os.getpid(), signal.SIGTERM)
