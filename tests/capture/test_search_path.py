"""The trigger runs as its owner on the writer's search path, and nothing that is on that path reaches it."""

import re
from contextlib import suppress

import psycopg
import pytest

from tests.capture.watching import SCHEMA, install, one, watch
from unstale.capture import trigger_code
from unstale.capture.schema import lock_key
from unstale.compiler.fields import Form

COLUMNS = "id int, title text, body text, rating numeric, token text, views int"
TABLES = {
    "plain": f"create table posts ({COLUMNS})",
    "partitioned": f"""create table posts ({COLUMNS}) partition by list (views);
        create table unread partition of posts for values in (0);
        create table rest partition of posts default""",
}
CAPTURED = ["id", Form.DIGEST.field("token"), Form.NULLNESS.field("rating")]
OURS = "pg_proc where pronamespace = 'unstale'::regnamespace and proname ~ '^capture_'"

# The trigger swallows errors, so a trap first sends a notice.
TRAPS = r"""
create schema traps;
do $$
declare
  trap text := $t$ language plpgsql as 'begin raise notice ''trapped''; raise division_by_zero; end' $t$;
  types regtype[] := '{text, int4, int8, bool, numeric}';
  item record;
begin
  -- Each of Postgres's functions that our code names, and each operator of the types that it handles.
  for item in
    select distinct proname, arguments, prorettype::regtype
    from pg_proc p, unnest(case when '"any"'::regtype = any (proargtypes)
                                then '{text, int, "text, text", "int, text"}'
                                else array[pg_get_function_arguments(p.oid)] end) as arguments
    where pronamespace = 'pg_catalog'::regnamespace
      and proname::text in (select regexp_split_to_table(prosrc, '\W+') from OURS)
  loop
    execute format('create function traps.%I(%s) returns %s %s',
                   item.proname, item.arguments, item.prorettype, trap);
  end loop;
  for item in
    select oid, oprname, oprleft::regtype, oprright::regtype, oprresult::regtype from pg_operator
    where oprleft = any (types) and oprright = any (types)
  loop
    execute format('create function traps.op%1$s(%3$s, %4$s) returns %5$s %6$s;
                    create operator traps.%2$s (function = traps.op%1$s, leftarg = %3$s, rightarg = %4$s)',
                   item.oid, item.oprname, item.oprleft, item.oprright, item.oprresult, trap);
  end loop;
  -- What `old.title` could mean once that column is gone, what a type's check calls, and a new type's casts.
  execute 'create function traps.title(record) returns text' || trap;
  execute 'create function traps.allowed() returns bool' || trap;
  create type traps.mood as enum ('1', '2');
  execute 'create function traps.words(traps.mood) returns text' || trap;
  execute 'create function traps.number(traps.mood) returns int' || trap;
  create cast (traps.mood as text) with function traps.words as implicit;
  create cast (traps.mood as int) with function traps.number as implicit;
  if exists (select from pg_collation where collname = 'und-x-icu') then  -- not in every build
    create collation traps."C" (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
  else
    create collation traps."C" from "C";
  end if;
end $$""".replace("OURS", OURS)
# Types and tables are sought in pg_temp before anywhere else.
TEMPORARY_TRAPS = "create temporary table log (); create temporary table posts ();" + "".join(
    f"create domain pg_temp.{name} as pg_catalog.{name} check (traps.allowed());"
    for name in ("text", "regclass", "bool", "int4", "timestamptz", "oid")
)

# They reach every branch, and themselves use nothing that is on the path.
WRITES = [
    "insert into public.posts values (1, 'a', 'short', 1, 'secret', 0)",
    "update public.posts set views = 0",
    "update public.posts set title = 'A'",
    "update public.posts set id = 2, rating = 2, token = 'other'",
    f"update public.posts set body = '{''.join(str(n**9) for n in range(400))}'",
    "update public.posts set views = 0",
    "update public.posts set title = 'b'",
    "update public.posts set views = 1",
    "alter table public.posts add later integer; update public.posts set views = 1",
    "update public.posts set later = 1",
    "alter table public.posts alter id type bigint; update public.posts set title = 'c'",
    "alter table public.posts alter id type traps.mood using '1'; update public.posts set id = '2'",
    "alter table public.posts alter id type integer using 1; update public.posts set id = 2",
    "alter table public.posts rename title to name; update public.posts set name = 'd'",
    "alter table public.posts rename name to title; delete from public.posts",
    "alter table unstale.log rename to kept; insert into public.posts values (3)",
    "alter table unstale.kept rename to log; truncate public.posts",
    "insert into public.posts select pg_catalog.generate_series(1, 60)",
]


@pytest.fixture(params=TABLES)
def write(request, db, session, monkeypatch):
    """Runs WRITES in a new session and takes them back. Returns the log's rows, and whether a trap sprang."""
    monkeypatch.setattr(trigger_code, "BULK_ROWS", 50)
    monkeypatch.setattr(trigger_code, "BULK_GRACE", 3)
    db.execute(TABLES[request.param])
    install(db, watch(watched=None, captured=CAPTURED, ignored=["views"]))
    db.execute(TRAPS)
    db.execute(f"select pg_advisory_lock({lock_key(SCHEMA, 'doorbell')})")  # so that the trigger rings

    def write(*, hostile, edit=None):
        notices, rows = [], None
        with session() as writer, writer.transaction(force_rollback=True):
            writer.add_notice_handler(lambda notice: notices.append(notice.message_primary))
            if edit:
                writer.execute(f"update pg_proc set prosrc = {edit} where oid in (select oid from {OURS})")
            if hostile:
                writer.execute(f"{TEMPORARY_TRAPS} set local search_path = pg_temp, traps, pg_catalog")
            with suppress(psycopg.errors.DivisionByZero):
                for statement in WRITES:
                    writer.execute(statement)
                rows = writer.execute("select changed, before, after from unstale.log").fetchall()
        return rows, "trapped" in notices

    return write


def test_a_hostile_path_runs_nothing_and_changes_nothing_that_is_logged(db, write):
    assert one(db, f"select bool_and(proconfig is null) from {OURS}")
    rows, trapped = write(hostile=False)
    assert len(rows) >= 15
    assert not trapped
    assert write(hostile=True) == (rows, False)


@pytest.mark.parametrize("write", ["plain"], indirect=True)
def test_the_traps_catch_each_name_that_loses_its_schema(db, write):
    rows, _ = write(hostile=False)
    names = set(re.findall(r'pg_catalog\.("C"|\w+|[^\w)]+)', one(db, f"select prosrc from {OURS}")))
    assert len(names) > 20
    for name in names - {'"C"'}:
        edit = f"replace(prosrc, 'pg_catalog.{name}', '{name}')"
        assert write(hostile=True, edit=edit)[1], name
    blind = not one(db, "select bool_and(collisdeterministic) from pg_collation where collname = 'C'")
    assert (write(hostile=True, edit="""replace(prosrc, 'pg_catalog."C"', '"C"')""")[0] != rows) == blind
    # The inner selects are what keeps `old.title` from calling a function.
    edit = r"regexp_replace(prosrc, 'select [^()]* from \(select', 'select * from (select', 'g')"
    assert write(hostile=True, edit=edit)[1]
