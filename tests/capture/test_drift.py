"""Noticing what no trigger sees, and triggers that can no longer be trusted."""

import pytest

from tests.capture.watching import (
    PARTITIONED,
    POSTS,
    POSTS_TABLE,
    drained,
    inspect,
    install,
    new_role,
    one,
    watch,
)
from tests.waiting import eventually

EVENTS = watch("public.events", ["name"])


def fingerprint(db, name):
    return inspect(db, name).fingerprints[name]


def assert_each_moves(db, name, *statements):
    for statement in statements:
        before = fingerprint(db, name)
        db.execute(statement)
        assert fingerprint(db, name) != before, statement


def test_the_installed_watches_are_read_back(db, posts):
    db.execute("create table users (id int, name text, seen date)")
    install(db, watch(), everything := watch("public.users", None, ["id"], ["seen"]))
    assert inspect(db).watches == {POSTS: watch(watched=["id", "title"]), "public.users": everything}


def test_routine_work_moves_no_fingerprint(db, posts, session):
    db.execute(f"{PARTITIONED} create table tags (like posts); insert into events values (1, 2024)")
    install(db, watch(), EVENTS)
    before = inspect(db)
    for statement in ("update posts set title = 'x'", "analyze", "vacuum freeze posts, events, pg_class"):
        db.execute(statement)
    install(db, watch(), EVENTS, watch("public.tags"))
    install(db, watch(), EVENTS)
    other = session(options="-c search_path= -c timezone=Asia/Tokyo")
    assert inspect(other).fingerprints[POSTS] == before.fingerprints[POSTS]
    assert inspect(db).seen[POSTS] == before.seen[POSTS]
    assert inspect(db).watches == before.watches


def test_a_change_that_fires_no_trigger_moves_the_fingerprint(db, posts):
    assert_each_moves(
        db,
        POSTS,
        "alter table posts alter title type text using upper(title)",
        "alter table posts add rating int default 5",
        "alter table posts rename slug to path",
        "alter table posts drop rating",
        "alter table posts disable trigger all; alter table posts enable trigger all",
        "alter table posts enable row level security",
        "create policy hide on posts using (id > 1)",
        "alter policy hide on posts using (id > 2)",
        "drop policy hide on posts",
        "create table fresh (like posts); alter table posts rename to old; alter table fresh rename to posts",
        "drop table posts",
        POSTS_TABLE,
    )


def test_whom_a_policy_applies_to_is_part_of_the_fingerprint(db, posts):
    staff, editors, site, owner, stranger = (new_role(db) for _ in range(5))
    db.execute(f"""create table open (id int); alter table posts owner to {owner}, enable row level security;
        create policy drafts on posts to {staff} using (true); grant {staff} to {editors}""")
    unprotected = fingerprint(db, "public.open")
    assert_each_moves(
        db,
        POSTS,
        f"grant {editors} to {site}",
        f"alter role {site} noinherit",
        f"revoke {staff} from {editors}",
        f"grant {owner} to {site}",
        f"alter role {editors} bypassrls",
    )
    before = fingerprint(db, POSTS)
    db.execute(f"grant {new_role(db)} to {stranger}")
    assert (fingerprint(db, POSTS), fingerprint(db, "public.open")) == (before, unprotected)


@pytest.mark.parametrize("kind", ["mood", "mood[]", "feeling", "feeling[]", "diary"])
def test_renaming_an_enum_label_moves_the_fingerprint(db, kind):
    db.execute(f"""create type mood as enum ('sad'); create domain feeling as mood;
        create type diary as (moods mood[]); create table posts (id {kind})""")
    assert_each_moves(db, POSTS, "alter type mood rename value 'sad' to 'blue'")


def test_views_and_materialized_views_have_fingerprints(db, posts):
    db.execute("create view latest as select id from posts")
    db.execute("create materialized view ids as select id from posts; create unique index on ids (id)")
    assert_each_moves(db, "public.latest", "create or replace view latest as select id from posts limit 1")
    refreshes = ["refresh materialized view ids", *["refresh materialized view concurrently ids"] * 2]
    assert_each_moves(db, "public.ids", *refreshes)
    assert inspect(db, "public.ids").drift(watch("public.ids")) is None


def test_work_on_partitions_moves_the_roots_fingerprint(db):
    db.execute(PARTITIONED)
    install(db, EVENTS)
    assert_each_moves(
        db,
        "public.events",
        "create table rest partition of events default",
        "truncate rest",
        "alter table recent detach partition y2024",
        "alter table recent attach partition y2024 for values in (2024)",
        "drop table y2025",
    )


def test_a_partition_that_comes_and_goes_between_two_looks_is_noticed(db, session):
    db.execute(f"{PARTITIONED} create table guest (like events); insert into guest values (1, 1999)")
    install(db, EVENTS)
    before = fingerprint(db, "public.events")
    with session() as migration:
        migration.execute("alter table events attach partition guest for values in (1999)")
        migration.execute("alter table events detach partition guest")
    eventually(lambda: fingerprint(db, "public.events") != before)


def test_inspecting_waits_for_no_lock(db, session):
    db.execute(f"{PARTITIONED} create view everything as table events; set lock_timeout = '1s'")
    install(db, EVENTS)
    session().execute("begin; lock events, everything")
    assert inspect(db, "public.everything").drift(EVENTS) is None


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        ("alter table events disable trigger all", "is disabled"),
        ("alter table y2025 disable trigger all", "the trigger on y2025 is disabled"),
        ("alter table y2025 enable trigger all", "the trigger on y2025 is not ENABLE ALWAYS"),
        (f"drop table events; {PARTITIONED}", "has no trigger"),
        ("alter table events alter name type json using to_json(name)", 'column "name" has changed its type'),
        ("alter table events alter id type date using null", 'column "id" has changed its type'),
    ],
)
def test_damage_is_named_and_install_repairs_it(db, damage, reason):
    db.execute(PARTITIONED)
    install(db, EVENTS)
    db.execute(damage)
    assert reason in inspect(db).drift(EVENTS)
    assert install(db, EVENTS) == ["installed triggers on public.events"]
    assert inspect(db).drift(EVENTS) is None


def test_a_new_inheritance_child_needs_an_install(db, posts):
    db.execute("create table drafts () inherits (posts)")
    assert inspect(db).drift(watch()) == "public.posts: drafts has no trigger"
    install(db, watch())
    assert inspect(db).drift(watch()) is None


def test_a_foreign_partition_is_never_trusted(db):
    db.execute(f"""{PARTITIONED} create foreign data wrapper nothing;
        create server far foreign data wrapper nothing;
        create foreign table archive partition of events default server far""")
    install(db, EVENTS)
    assert "archive is a foreign table" in inspect(db).drift(EVENTS)


def test_a_table_that_is_missing_or_unwatched_has_drifted(db):
    assert inspect(db, POSTS).drift(watch()) == "public.posts does not exist"
    db.execute(POSTS_TABLE)
    assert inspect(db, POSTS).drift(watch()) == "public.posts has no trigger"


def test_a_renamed_column_has_drifted(db, posts):
    db.execute("alter table posts rename id to key")
    assert inspect(db).drift(watch(captured=())) == 'public.posts: column "id" was renamed or dropped'


def test_the_trigger_must_watch_all_that_is_needed_but_need_not_capture_it(db, posts):
    assert inspect(db).drift(watch(captured=["title"])) is None
    assert 'does not watch column "slug"' in inspect(db).drift(watch(watched=["slug"]))
    assert 'does not watch column "slug"' in inspect(db).drift(watch(captured=["slug"]))
    assert "only some columns" in inspect(db).drift(watch(watched=None))
    install(db, watch(watched=None, ignored=["views"]))
    assert inspect(db).drift(watch(captured=["slug"])) is None
    assert inspect(db).drift(watch(watched=None, ignored=["views", "slug"])) is None
    assert 'does not watch column "views"' in inspect(db).drift(watch(watched=None))
    assert 'does not watch column "views"' in inspect(db).drift(watch(watched=["views"]))


def test_a_swapped_table_gets_the_triggers_and_the_old_one_loses_them(db, posts):
    db.execute("alter table posts rename to old; create table posts (like old including all)")
    assert "has no trigger" in inspect(db).drift(watch())
    install(db, watch())
    assert inspect(db).drift(watch()) is None
    assert one(db, "select count(*) from pg_trigger where tgrelid = 'old'::regclass") == 0


def test_a_table_that_becomes_a_partition_of_its_successor_is_logged_once(db, posts):
    db.execute("""alter table posts rename to old; create table posts (like old) partition by range (id);
        alter table posts attach partition old default""")
    install(db, watch())
    assert inspect(db).drift(watch()) is None
    drained(db)
    db.execute("update posts set title = 'x'")
    assert one(db, "select count(*) from unstale.log") == 1
    assert install(db) == ["removed triggers from public.posts"]
