"""A hook leaves the site's code as it was, and follows it through proxies, copies and threads."""

import asyncio
import inspect
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import psycopg
import pytest

from tests.recording.reading import recorded
from unstale.recording.python.other_drivers import check_driver
from unstale.recording.python.recorder import running
from unstale.recording.python.request import watch_environ


def test_a_frozen_exception_passes_through():
    @dataclass(frozen=True)
    class Refused(Exception):
        code: int

    def fail():
        raise Refused(1)

    with ThreadPoolExecutor(1) as pool:
        assert recorded(lambda: pool.submit(fail).exception().code)[0] == "1"
    with pytest.raises(Refused):
        recorded(fail)


def test_a_coroutine_function_is_still_one():
    recorded(lambda: None)
    assert all(map(inspect.iscoroutinefunction, (asyncio.StreamReader.read, psycopg.AsyncConnection.commit)))


def test_a_connection_is_known_behind_a_tracers_proxy(conn):
    class Proxy:
        __class__ = type(conn)

    assert not recorded(lambda: check_driver(running(), Proxy()))[1].refusals
    assert recorded(lambda: check_driver(running(), object()))[1].refusals


def test_a_copy_of_the_address_counts_when_it_is_sent_to_postgres(conn):
    def view(sql, values):
        copy = dict(watch_environ({"REMOTE_ADDR": "10.1.2.3", "PATH_INFO": "/"}, running().log))
        return conn.execute(sql, values(copy)).fetchone()

    assert not recorded(lambda: view("select %s", lambda copy: [copy["PATH_INFO"]]))[1].address
    assert recorded(lambda: view("select %s", lambda copy: list(copy.values())[:1]))[1].address


def test_gevent_s_own_threads_are_part_of_the_render():
    code = """
from gevent import get_hub, monkey, threadpool
monkey.patch_all()
from unstale.recording.python import recorder
from tests.recording.reading import install_all
install_all()
with recorder.recording_to(recorder.Recorder(keeps_values=True)):
    assert get_hub().threadpool.apply(recorder.running)
assert not get_hub().threadpool.apply(recorder.running)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_queues_and_json_have_no_hook_while_no_render_runs():
    code = """
import asyncio, json, queue
from tests.recording.reading import recorded

def methods():
    return {json.JSONEncoder.encode, queue.Queue.put, queue.SimpleQueue.get, asyncio.Queue.put_nowait}

def render():
    recorded(lambda: None)  # another render, which ends first
    return methods().isdisjoint(plain)

plain = methods()
for _ in range(2):
    assert recorded(render)[0] == "True"
    assert methods() == plain

def trace():
    put = queue.Queue.put
    queue.Queue.put = lambda *args: put(*args) or "traced"

recorded(trace)
assert queue.Queue().put(1) == "traced"
"""
    subprocess.run([sys.executable, "-c", code], check=True)
