import json
import re

import redis

from tests.blog import MAP, PAGES, RETITLE_A, SCHEMA
from unstale.demo.servers import free_port
from unstale.store.keys import FORMAT


def test_status_counts_pages_and_ranks_what_drops_them(deploy):
    site = deploy(SCHEMA, MAP)
    site.warm(*PAGES)
    site.write("update posts set title = 'new'; update settings set motto = 'new'")
    site.sync()
    found = json.loads(site.command("status", "--json").stdout)
    assert (found["healthy"], found["backlog_rows"]) == (True, 0)
    assert [route["pages"] for route in found["routes"].values()] == [0, 1, 0]
    assert [(drop["table"], drop["columns"], drop["pages"]) for drop in found["drops"]] == [
        ("public.posts", ["title"], 2),
        ("public.settings", ["motto"], 1),
    ]
    assert site.command("status").stdout.startswith("Healthy")


def test_the_column_that_emptied_the_site_is_blamed_and_not_those_that_changed_with_it(deploy):
    site = deploy(
        "create table posts (id int primary key, title text, body text, menu text);"
        "insert into posts select n, 't', 'b', 'm' from generate_series(1, 4) n",
        'routes."/{id}".reads = ["select title, body from posts where id = :id", "select menu from posts"]',
    )
    site.warm("/1", "/2", "/3", "/4")
    site.write("update posts set title = 'new', body = 'hunter2', menu = 'new' where id = 1")
    status, explain = site.command("status").stdout, site.command("explain", "/3").stdout
    assert re.search(r"last hour\n +[34]  by an update of posts \(menu\)\n", status)
    assert re.search(r"\nLast dropped .* ago, by an update of posts \(menu\)\n", explain)
    for output in (status, explain):
        assert "Read by   select menu from posts\n" in output
        assert "hunter2" not in output


def test_status_says_what_to_run(deploy):
    site = deploy(SCHEMA, MAP, worker=False)
    site.execute(RETITLE_A)
    done = site.command("status", REDIS_URL=f"redis://:hunter2@127.0.0.1:{free_port()}")
    assert done.returncode == 1
    for part in ("`unstale run`", "Redis: ", "1 change"):
        assert part in done.stdout
    assert "hunter2" not in done.stdout + done.stderr


def test_status_names_a_reader_of_another_format(deploy, redis_url):
    site = deploy(SCHEMA, MAP)
    with redis.Redis.from_url(redis_url) as client:  # the mark that a later release's miss leaves
        client.hset("unstale:{0}#state", f"reader:{FORMAT + 1}", client.time()[0] * 10**6)
    done = site.command("status")
    assert (done.returncode, f"reader of format {FORMAT + 1}" in done.stdout) == (1, True)
