import socket
from time import monotonic, sleep

import psycopg
import redis

from unstale.errors import Problem

PATIENCE = 90  # seconds. It only ends a hang


def insist(attempt):
    """Repeats it, through the errors that faults cause, until it gives something true."""
    deadline, failure = monotonic() + PATIENCE, None
    while monotonic() < deadline:
        try:
            if result := attempt():
                return result
        except (psycopg.Error, redis.RedisError, Problem) as error:
            failure = error
        sleep(0.05)
    raise TimeoutError(f"still false after {PATIENCE} s: {attempt.__code__}") from failure


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
