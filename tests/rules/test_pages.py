"""The rules end to end: a real worker, and a site behind the middleware."""

import time

import pytest

from tests.rules.conftest import BLOG
from tests.waiting import eventually


def test_a_table_read_through_a_subquery_a_view_or_a_function_refreshes_the_page(deploy):
    site = deploy(
        BLOG
        + """create view replies as select post_id, body from comments where approved;
             create function first_reply(int) returns text immutable language sql as
               'select min(body) from comments where post_id = $1';""",
        """
        routes."/sub/{id}".reads = [
          "select (select min(body) from comments where post_id = p.id) from posts p where id = :id"]
        routes."/view/{id}".reads = ["select body from replies where post_id = :id"]
        routes."/call/{id}".reads = ["select first_reply(:id)"]
        """,
    )
    pages = [f"/{way}/{id}" for id in (1, 2) for way in ("sub", "view", "call")]
    site.warm(*pages)
    site.write("update comments set body = 'edited' where id = 1")
    assert site.cached(*pages) == ["/sub/2", "/view/2"]
    assert all("edited" in site.get(page).text for page in pages[:3])


def test_every_page_of_a_list_is_right_after_a_row_moves_up(deploy):
    site = deploy(
        "create table items as select n as id, n * 10 as rank from generate_series(1, 9) n",
        """[routes."/items"]
        query = { page = 1 }
        reads = ["select id from items order by rank limit 3 offset (:page - 1) * 3"]""",
    )
    pages = ["/items", "/items?page=2", "/items?page=3"]
    site.warm(*pages)
    site.write("update items set rank = 15 where id = 8")
    assert [site.get(page).text for page in pages] == [
        repr([[(id,) for id in ids]]) for ids in ((1, 8, 2), (3, 4, 5), (6, 7, 9))
    ]
    site.write("update items set rank = 100 where id = 7")
    assert site.cached(*pages) == pages[:2]


@pytest.mark.parametrize("restart", [False, True])
def test_a_post_appears_and_another_expires_with_no_write(deploy, restart):
    site = deploy(
        "create table news (title text, starts timestamptz, ends timestamptz)",
        """routes."/news/{title}".reads = [
             "select title from news where title = :title and starts <= now() and ends > now()"]""",
    )
    pages = ["/news/next", "/news/last", "/news/steady"]
    for delay in (1.5, 6, 24):  # on a loaded machine, the moment may pass before the pages are cached
        moment = time.time() + delay
        site.write(
            f"""delete from news; insert into news values ('next', to_timestamp({moment}), 'infinity'),
                ('last', '2020-01-01', to_timestamp({moment})), ('steady', '2020-01-01', 'infinity')"""
        )
        for page in pages:  # a new URL's first response is not stored
            site.get(page)
        statuses = [site.get(page).status_code for page in pages]
        cached = site.cached(*pages)
        if restart:
            site.stop_worker()
        if time.time() < moment:
            break
        if restart:
            site.start_worker()
    assert (statuses, cached) == ([404, 200, 200], pages)
    if restart:
        eventually(lambda: time.time() > moment)
        site.start_worker()
    eventually(lambda: site.cached(*pages) == ["/news/steady"])
    assert [site.get(page).status_code for page in pages] == [200, 404, 200]


def test_a_page_that_rests_on_finding_no_row_goes_when_the_row_comes(deploy):
    site = deploy(
        BLOG + "create table restrictions (post_id int)",
        """routes."/posts/{slug}".reads = ['''select title from posts p where slug = :slug
             and not exists (select from restrictions r where r.post_id = p.id)''']""",
    )
    site.warm("/posts/p1", "/posts/p2")
    site.write("insert into restrictions values (1)")
    assert site.get("/posts/p1").status_code == 404
    assert site.hit("/posts/p2")


def test_pages_go_when_children_and_their_parent_are_deleted_together(deploy):
    site = deploy(
        BLOG,
        """routes."/{author}/{comment}".reads = ['''
             select c.body from comments c join posts p on p.id = c.post_id
             join authors a on a.id = p.author_id where a.name = :author and c.body = :comment''']
           routes."/{slug}".reads = [
             "select c.body from comments c join posts p on p.id = post_id where slug = :slug"]
        """,
    )
    pages = ["/author%202/first", "/author%202/second", "/p1", "/p2"]
    site.warm(*pages, "/p30")
    site.write(
        "delete from comments; delete from posts where author_id = 2; delete from authors where id = 2"
    )
    assert [site.get(page).status_code for page in pages] == [404] * 4
    assert site.hit("/p30")
