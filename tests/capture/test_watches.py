"""Which triggers a map asks for."""

import pytest

from tests.capture.watching import (
    PARTITIONED,
    POSTS,
    POSTS_TABLE,
    SCHEMA,
    by_table,
    install,
    new_role,
    one,
    watch,
)
from unstale import capture
from unstale.capture.watches import left_out
from unstale.config import Record, parse_map
from unstale.errors import MapError


def recorded(db, tables=("public.*",), ignore=()):
    return capture.record_watches(db, Record(tables, ignore, ()))


def test_recording_watches_all_but_the_ignored_and_captures_what_is_searched_by(db):
    db.execute("""
        create table users (id int primary key, name text, seen date); create index on users (seen);
        create table hits (id int);
        create table posts (id int primary key, author int references users, slug text, title text,
                            data jsonb);
        create index on posts (slug) include (title); create index on posts using gin (data)""")
    assert recorded(db, ignore=("hits", "users.seen")) == by_table(
        watch(POSTS, None, ["id", "author", "slug"]), watch("public.users", None, ["id"], ["seen"])
    )


def test_secrets_never_reach_the_log_even_if_no_one_thought_to_ignore_them(db):
    db.execute("""
        create table django_session (session_key text primary key, session_data text);
        create table authtoken_token (key text primary key);
        create table "Session" (id text primary key);
        create table users (id int primary key, password text unique, "apiKey" text unique,
                            reset_code text unique, pw_hash text unique, monkey text unique)""")
    install(db, *recorded(db).values())
    db.execute("""
        insert into django_session values ('hunter2', 'hunter2');
        insert into authtoken_token values ('hunter2');
        insert into "Session" values ('hunter2');
        insert into users values (1, 'hunter2', 'hunter2', 'hunter2', 'hunter2', 'gibbon')""")
    assert capture.backlog(db, SCHEMA).rows == 4
    logged = one(db, "select string_agg(log::text, '') from unstale.log")
    assert "gibbon" in logged
    assert "hunter2" not in logged


def test_a_wildcard_passes_over_partitions_views_and_our_own_tables(db):
    db.execute(
        f"{PARTITIONED} create view latest as table events; create schema shop; create table shop.items ()"
    )
    install(db)
    assert set(recorded(db, ["*.*"])) == {"public.events", "shop.items"}
    assert set(recorded(db, ["*", "y2024"])) == {"public.events", "public.y2024"}
    assert install(db, *recorded(db, ["shop.*"]).values()) == ["installed triggers on shop.items"]
    with pytest.raises(MapError, match='no table "evnets"'):
        recorded(db, ["evnets"])


def test_recording_adds_to_the_declared_watches_only_when_a_route_records(db):
    db.execute(f"{POSTS_TABLE}; create table menu (label text)")
    declared = """
        [record]
        ignore = ["posts.views", "posts.title"]
        [routes."/{slug}"]
        reads = ["select title from posts where slug = :slug"]
    """
    assert set(capture.map_watches(db, parse_map(declared))) == {POSTS}
    assert capture.map_watches(db, parse_map(f'{declared}[routes."/"]\nrecord = true')) == by_table(
        watch(POSTS, None, ["id", "slug"], ["views"]), watch("public.menu", None, ())
    )


def test_a_wildcard_can_leave_out_the_tables_of_other_roles(db):
    site = new_role(db)
    db.execute(f"""
        create schema auth; create table auth.users (); create table named (); create table logs ();
        create table mine (); create table watched (); alter table mine owner to {site}""")
    install(db, watch("public.watched", None, ()))
    config = parse_map("""
        record = { tables = ["*.*", "named"], ignore = ["logs"] }
        routes."/".record = true""")
    assert left_out(db, config) == []
    db.execute(f"set role {site}")
    assert left_out(db, config) == ["auth.users"]
    assert set(capture.map_watches(db, config, ["auth.users"])) == {
        "public.mine",
        "public.named",
        "public.watched",
    }
