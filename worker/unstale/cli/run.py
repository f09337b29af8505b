"""`unstale run`."""

import gc
import logging
import signal
import sys
from threading import Thread

import click

from unstale.cli.common import listen_option, map_option
from unstale.cli.logs import log_option
from unstale.config import Map, database_url, redis_url
from unstale.daemon.endpoints import serve_endpoints
from unstale.daemon.worker import Worker

log = logging.getLogger("unstale")

SIGNALS = (signal.SIGTERM, signal.SIGINT)


@click.command()
@map_option
@listen_option("127.0.0.1:9410", "Where to serve /metrics, /healthz and /readyz.")
@log_option
def run(config: Map, listen: tuple[str, int]) -> None:
    """Run the worker, which drops pages as their rows change.

    Run two for safety: one leads, and the other stands by.
    """
    worker = Worker(config, database_url(), redis_url())
    gc.freeze()  # or each full collection stops the worker to walk all that was imported
    # This is more than the objects in one chunk of the log, so a chunk sets off no collection.
    gc.set_threshold(50_000)
    sys.setswitchinterval(0.0001)  # or the thread that calls Redis waits 5 ms for its turn after each reply

    def stop_on_signal() -> None:
        signal.sigwait(SIGNALS)
        worker.stop()

    # A handler could interrupt the worker inside the very lock that stopping it takes.
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    Thread(target=stop_on_signal, daemon=True).start()
    with serve_endpoints(*listen, worker.metrics.registry, worker.readiness) as port:
        log.info("serving /metrics, /healthz and /readyz on %s:%d", listen[0], port)
        worker.run()
    log.info("stopped")
