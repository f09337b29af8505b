"""The daemon as a process, several at once, and changes of the map."""

import json
import re
import signal
from pathlib import Path

import httpx
import psycopg
import pytest

from tests.blog import ABOUT, LIST, MAP, PAGES, RETITLE_A, SCHEMA, A, B
from tests.waiting import eventually
from unstale.demo.servers import free_port


def test_the_daemon_answers_probes_and_stops_cleanly(deploy):
    site = deploy(SCHEMA, MAP, worker=False)
    with site.daemon("--log-format", "json") as daemon, httpx.Client(trust_env=False) as client:
        assert eventually(daemon.ready) in ("caught up", "standing by")
        assert client.get(f"{daemon.url}/healthz").status_code == 200
        assert "unstale_leader 1.0" in client.get(f"{daemon.url}/metrics").text
        site.warm(A)
        site.execute(RETITLE_A)
        assert site.command("sync").returncode == 0
        assert not site.cached(A)
        daemon.terminate()
        assert daemon.wait(30) == 0
    assert [json.loads(line)["message"] for line in daemon.log.read_text().splitlines()][-1] == "stopped"
    assert site.execute("select expires from unstale.worker") == [(None,)]
    assert site.command("sync", "--timeout", "0.1").returncode == 1


@pytest.mark.parametrize("server", ["DATABASE_URL", "REDIS_URL"])
def test_the_daemon_waits_for_a_server_that_is_down_and_keeps_its_password(deploy, server):
    site = deploy(SCHEMA, MAP, worker=False)
    scheme = "postgresql" if server == "DATABASE_URL" else "redis"
    with site.daemon(**{server: f"{scheme}://user:hunter2@127.0.0.1:{free_port()}"}) as daemon:
        eventually(lambda: "retrying" in daemon.log.read_text())
        assert daemon.ready() == ""
        daemon.terminate()
        assert daemon.wait(30) == 0
    assert "hunter2" not in daemon.log.read_text()
    assert "Traceback" not in daemon.log.read_text()


def test_the_daemon_stops_at_once_on_a_bad_set_up(deploy):
    site = deploy(SCHEMA, MAP, worker=False)

    def run(**env):
        done = site.command("run", "--listen", "127.0.0.1:0", **env)
        return done.returncode, done.stderr.splitlines()[-1]

    code, message = run(DATABASE_URL=f"{site.database_url}_typo")
    assert (code, "does not exist" in message) == (1, True)
    site.use_map(MAP.replace("select title", "select titel"))
    code, message = run()
    assert (code, "/posts/{slug}" in message, "titel" in message) == (2, True, True)
    site.use_map('namespace = "new"\n' + MAP)
    code, message = run()
    assert (code, "unstale install" in message) == (1, True)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_standby_takes_over_and_keeps_the_cache(deploy, how):
    site = deploy(SCHEMA, MAP, worker=False)
    with site.daemon() as first:
        eventually(lambda: first.ready() == "caught up")
        with site.daemon() as second:
            eventually(lambda: second.ready() == "standing by")
            site.warm(A, B)
            first.send_signal(how)
            site.write(RETITLE_A)
            assert site.cached(A, B) == [B]
            if how == signal.SIGSTOP:
                first.send_signal(signal.SIGCONT)
                eventually(lambda: first.ready() == "standing by")
                site.sync()
                assert site.cached(B)


def test_a_leader_that_freezes_inside_a_batch_loses_the_batch_to_the_standby(deploy):
    site = deploy(SCHEMA, MAP, worker=False)
    waiting = (
        "select 1 from pg_locks where not granted and relation = 'unstale.log'::regclass and mode ~ '^Row'"
    )
    with site.daemon() as first:
        eventually(lambda: first.ready() == "caught up")
        site.warm(A, B)
        with psycopg.connect(site.database_url) as blocker:
            blocker.execute(f"lock unstale.log in share mode; {RETITLE_A}")
            eventually(lambda: site.execute(waiting))
            first.send_signal(signal.SIGSTOP)
        site.start_worker()
        assert site.cached(A, B) == [B]


def test_a_term_from_a_clock_that_was_ahead_does_not_keep_a_standby_waiting(deploy):
    site = deploy(SCHEMA, MAP, worker=False)
    site.execute("update unstale.worker set leader = 'dead', expires = now() + interval '1 day'")
    site.start_worker()
    site.warm(A)


def test_a_new_map_keeps_the_pages_of_its_unchanged_routes(blog):
    site = blog()
    site.stop_worker()
    site.use_map(MAP.replace("select title", "select title, views") + 'routes."/new".reads = ["authors"]')
    site.install()
    site.start_worker()
    assert site.cached(*PAGES) == [LIST, ABOUT]
    site.warm(A)
    site.write("update posts set views = 7")
    assert site.cached(*PAGES) == [LIST, ABOUT]


@pytest.mark.parametrize("worker_running", [True, False])
def test_a_column_that_went_unwatched_between_two_installs_drops_its_pages(blog, worker_running):
    site = blog()
    if not worker_running:
        site.stop_worker()
    site.use_map(MAP.replace("select title", "select views"))
    site.install()
    site.execute(RETITLE_A)
    site.use_map(MAP)
    if worker_running:
        site.sync()
        assert [site.answer(A) for _ in range(4)] == ["untracked"] * 4
    site.install()
    site.sync() if worker_running else site.start_worker()
    assert site.cached(*PAGES) == [LIST, ABOUT]
    site.warm(A)


def test_replacing_a_trigger_does_not_hide_that_it_was_disabled(blog):
    site = blog()
    site.stop_worker()
    site.execute(f"alter table posts disable trigger all; {RETITLE_A}")
    site.use_map(MAP + 'routes."/new".reads = ["select views from posts"]')
    site.install()
    site.start_worker()
    assert site.cached(*PAGES) == [ABOUT]


def test_a_map_that_is_rolled_back_revives_nothing(blog):
    site = blog()
    for text, sql in (
        (MAP.replace("/about", "/other"), "update settings set motto = 'new'"),
        (MAP, "select"),
    ):
        site.stop_worker()
        site.use_map(text)
        site.start_worker()
        site.write(sql)
    assert site.cached(*PAGES) == [A, B, LIST]


def test_a_reader_with_another_map_than_the_workers_stores_only_what_they_agree_on(blog):
    site = blog()
    site.use_map(MAP.replace("select title", "select title, views"))
    assert [site.answer(A) for _ in range(4)] == ["unknown-route"] * 4
    assert site.hit(LIST)
    status = site.command("status")
    assert (status.returncode, "/posts/{slug}: not cached" in status.stdout) == (1, True)


def test_a_worker_with_the_documented_privileges_does_its_whole_job(deploy):
    byline = "select a.name from posts p join authors a on a.id = p.author_id where p.slug = :slug"
    site = deploy(SCHEMA, f'routes."/by/{{slug}}".reads = ["{byline}"]', worker=False)
    manual = (Path(__file__).parents[2] / "docs/production.md").read_text("utf-8")
    grants = re.findall(r"^grant .* to unstale_worker;$", manual, re.MULTILINE)
    site.execute("create role unstale_worker login;" + "".join(grants))
    site.start_worker(site.database_url.replace("postgres@", "unstale_worker@"))
    site.write("update posts set author_id = null where slug = 'b'")
    site.warm("/by/a", "/by/b")
    site.write("update authors set name = 'renamed'")
    assert site.cached("/by/a", "/by/b") == ["/by/b"]
    assert [site.metric("reconnects_total", task=task) for task in ("cycle", "backlog", "vacuum")] == [
        0,
        0,
        0,
    ]
