-- Made by `unstale install --sql`. It is safe to run again.
-- Run it with `psql -v ON_ERROR_STOP=1 -f FILE`, or one step at a time. Do not wrap it in a transaction:
-- holding several tables at once can deadlock the application.

-- step
do $step$
begin
-- Installers take turns.
perform pg_advisory_xact_lock(130065231965667);
-- While we wait for a table, the application waits behind us. So wait briefly, let go, and try again.
perform set_config('lock_timeout', '100ms', true);
for attempt in 1..8 loop
  begin
-- Not IF NOT EXISTS, which demands the right to create schemas even when this one is there.
if to_regnamespace('"unstale"') is null then
  create schema "unstale";
end if;
if to_regclass('"unstale"' || '.migrations') is null then
  create table "unstale".migrations (number integer, name text, applied timestamptz default now());
  alter table "unstale".migrations replica identity full;
end if;
if exists (select from "unstale".migrations where number > 1) then
  raise 'schema % was installed by a newer unstale. Upgrade this one', '"unstale"';
end if;
-- A schema-only dump has the tables and an empty ledger, so each migration must bear running again.
if not exists (select from "unstale".migrations where number = 1) then
  -- Every watched write inserts here, so nothing about this table may refuse a row or make writers wait
  -- for each other: no key, no index, no constraint. No sequence either, which would move lastval().
  create table if not exists "unstale".log (
    at timestamptz,
    relation text,      -- the watched table's qualified name
    version text,       -- of the trigger function, which decides what the next three columns mean
    changed boolean[],  -- for an update: a flag for each watched column
    before text,        -- the captured values, as a row literal; with neither, any row may have changed
    after text
  ) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
  -- Without a replica identity, a publication of all tables would forbid DELETE and UPDATE.
  alter table "unstale".log replica identity full;

  -- A crash, a promotion or a restored base backup empties an unlogged table. That is how we notice them.
  create unlogged table if not exists "unstale".canary (
    only_row boolean primary key default true check (only_row),
    value uuid not null default gen_random_uuid()
  );

  create table if not exists "unstale".worker (
    leader text,
    host text,
    expires timestamptz,
    clock timestamptz,
    positions jsonb not null default '{}',
    report jsonb not null default '{}'
  );
  alter table "unstale".worker replica identity full;
  insert into "unstale".worker select where not exists (select from "unstale".worker);
  insert into "unstale".migrations (number, name) values (1, '0001_change_log');
  raise info 'applied migration %', '0001_change_log';
end if;
    exit;
  exception when lock_not_available or deadlock_detected then
    if attempt = 8 then
      raise;
    end if;
    perform pg_sleep(0.1 + random() * 0.4);
  end;
end loop;
end
$step$;

-- step
do $step$
begin
-- Installers take turns.
perform pg_advisory_xact_lock(130065231965667);
-- While we wait for a table, the application waits behind us. So wait briefly, let go, and try again.
perform set_config('lock_timeout', '100ms', true);
for attempt in 1..8 loop
  begin
declare
  previous text := obj_description(to_regprocedure('"unstale".capture_a47376d0995f()'), 'pg_proc');
  outdated boolean := previous is distinct from '{"table":"public.posts","compared":{"slug":"text","title":"text"},"captured":["slug"],"ignored":null,"settings":[],"version":"e5eeb562e542"}';
  members regclass[] := array(
    with recursive tree(oid) as (
      select 'public.posts'::regclass::oid
      union
      select inhrelid from pg_inherits join tree on inhparent = tree.oid
    )
    select oid from tree join pg_class using (oid) where relkind in ('r', 'p') and relpersistence <> 't'
  );
  touched boolean := outdated;
  item record;
begin
  -- Replacing a trigger moves no fingerprint, so that routes keep their pages when the map changes. What
  -- the old one may have missed is logged instead: anything, if it was tampered with; else the columns
  -- that it did not watch.
  if outdated and previous is not null then
    execute format('lock table %s in share row exclusive mode', members[1]);
    if 2 * cardinality(members) <> (
      select count(*) from pg_trigger t join pg_proc p on p.oid = tgfoid
      where p.oid = to_regprocedure('"unstale".capture_a47376d0995f()') and t.xmin = p.xmin and tgrelid = any (members::oid[])
    ) then
      insert into "unstale".log values (clock_timestamp(), 'public.posts', 'unwatched');
    else
      insert into "unstale".log (at, relation, version, before)
      select clock_timestamp(), 'public.posts', 'unwatched', json_agg(name)
      from json_object_keys('{"table":"public.posts","compared":{"slug":"text","title":"text"},"captured":["slug"],"ignored":null,"settings":[],"version":"e5eeb562e542"}'::json -> 'compared') as name
      where not previous::jsonb -> 'compared' ? name
        and (previous::jsonb -> 'ignored' = 'null' or previous::jsonb -> 'ignored' ? name)
      having count(*) > 0;
    end if;
  end if;

  if outdated then
    create or replace function "unstale".capture_a47376d0995f() returns trigger language plpgsql security definer
      set search_path = pg_catalog, pg_temp
    as $capture$
-- Appends a change to the log, in the writer's transaction. It must never fail the write.
declare
  changed boolean[];
  before text;
  after text;
begin
  -- This transaction has already logged "any row may have changed".
  if current_setting('unstale.capture_a47376d0995f', true) = '500' then
    return null;
  end if;

  -- A migration can break whatever names a column, so that is all guarded. The guard only reads:
  -- a write in it would take a transaction id for each row.
  begin
    if tg_op = 'UPDATE' then
      changed := array[old."slug" is distinct from new."slug" collate "C", old."title" is distinct from new."title" collate "C"]::boolean[];
      if false = all (changed) then
        return null;
      end if;
      before := row(old."slug")::text;
      after := row(new."slug")::text;
    elsif tg_op = 'INSERT' then
      after := row(new."slug")::text;
    elsif tg_op = 'DELETE' then
      before := row(old."slug")::text;
    end if;
    -- convert_to also refuses bytes that the worker could not read.
    if octet_length(convert_to(concat(before, after), 'UTF8')) > 16000 then
      before := null;
      after := null;
    end if;
  exception when others then
    -- A session keeps the plans that it made before a column's type changed. EXECUTE plans afresh.
    begin
      execute 'select case when $3 = ''UPDATE'' then array[old."slug" is distinct from new."slug" collate "C", old."title" is distinct from new."title" collate "C"]::boolean[] end, case when $3 <> ''INSERT'' then row(old."slug")::text end, case when $3 <> ''DELETE'' then row(new."slug")::text end from (select ($1).*) as old, (select ($2).*) as new' into changed, before, after using old, new, tg_op;
      if false = all (changed) and true then
        return null;
      end if;
      if octet_length(convert_to(concat(before, after), 'UTF8')) > 16000 then
        raise program_limit_exceeded;
      end if;
    exception when others then
      before := null;
      after := null;
    end;
  end;

  -- Row triggers fire once their statement is over, so its size is known from the first row on. These
  -- counts can include the session's last few transactions, so the first rows are logged regardless.
  if greatest(pg_stat_get_xact_tuples_inserted(tg_relid), pg_stat_get_xact_tuples_updated(tg_relid),
              pg_stat_get_xact_tuples_deleted(tg_relid)) > 60000 then
    if set_config('unstale.capture_a47376d0995f', (concat(0, current_setting('unstale.capture_a47376d0995f', true))::integer + 1)::text,
                  true) = '500' then
      before := null;
      after := null;
    end if;
  end if;

  insert into "unstale".log values (clock_timestamp(), 'public.posts', 'e5eeb562e542', changed, before, after);

  -- The worker holds this lock while it sleeps. NOTIFY would make PREPARE TRANSACTION fail.
  if not pg_try_advisory_xact_lock_shared(174097129189339) then
    if current_setting('max_prepared_transactions') = '0' then
      notify "unstale";
    end if;
  end if;
  return null;
end
$capture$;
    comment on function "unstale".capture_a47376d0995f() is '{"table":"public.posts","compared":{"slug":"text","title":"text"},"captured":["slug"],"ignored":null,"settings":[],"version":"e5eeb562e542"}';
    -- Whoever adds a partition needs this right. Without USAGE on the schema it gives nothing else.
    grant execute on function "unstale".capture_a47376d0995f() to public;
    -- It runs as its owner, who must be able to write the log whoever installs.
    execute format('alter function %s owner to %s', '"unstale".capture_a47376d0995f()',
                   (select relowner::regrole from pg_class where oid = '"unstale".log'::regclass));
  end if;

  -- Triggers are replaced along with their function, because only that waits for open writers.
  for item in
    select member, wanted.*
    from unnest(members) with ordinality as tree(member, position)
    join pg_class on pg_class.oid = member
    cross join (values ('unstale_a47376d0995f_rows', 'insert or update or delete', 'row'),
                       ('unstale_a47376d0995f_truncate', 'truncate', 'statement')) as wanted(name, events, level)
    left join pg_trigger on tgrelid = member and tgname = wanted.name
    where outdated or tgenabled is distinct from 'A'
    order by position
  loop
    -- A partition gets its row trigger from its parent.
    if item.level = 'statement' or item.member = members[1]
       or not (select relispartition from pg_class where oid = item.member) then
      execute format('create or replace trigger %I after %s on %s for each %s execute function %s',
                     item.name, item.events, item.member, item.level, '"unstale".capture_a47376d0995f()');
    end if;
    -- ALWAYS also fires for logical replication and with session_replication_role = replica.
    execute format('alter table %s enable always trigger %I', item.member, item.name);
    touched := true;
  end loop;
  if touched then
    raise info 'installed triggers on %', 'public.posts';
  end if;

  -- Triggers stay on a table that is renamed or detached.
  for item in
    select tgname, tgrelid::regclass from pg_trigger
    where tgfoid = to_regprocedure('"unstale".capture_a47376d0995f()') and tgparentid = 0 and tgrelid <> all (members::oid[])
  loop
    execute format('drop trigger %I on %s', item.tgname, item.tgrelid);
    raise info 'removed trigger % from %', item.tgname, item.tgrelid;
  end loop;
end;
    exit;
  exception when lock_not_available or deadlock_detected then
    if attempt = 8 then
      raise;
    end if;
    perform pg_sleep(0.1 + random() * 0.4);
  end;
end loop;
end
$step$;

-- step
do $step$
begin
-- Installers take turns.
perform pg_advisory_xact_lock(130065231965667);
-- While we wait for a table, the application waits behind us. So wait briefly, let go, and try again.
perform set_config('lock_timeout', '100ms', true);
for attempt in 1..8 loop
  begin
declare
  previous text := obj_description(to_regprocedure('"unstale".capture_dd980a12f1ba()'), 'pg_proc');
  outdated boolean := previous is distinct from '{"table":"public.settings","compared":{"motto":"text"},"captured":[],"ignored":[],"settings":[],"version":"6d2b3b34ff51"}';
  members regclass[] := array(
    with recursive tree(oid) as (
      select 'public.settings'::regclass::oid
      union
      select inhrelid from pg_inherits join tree on inhparent = tree.oid
    )
    select oid from tree join pg_class using (oid) where relkind in ('r', 'p') and relpersistence <> 't'
  );
  touched boolean := outdated;
  item record;
begin
  -- Replacing a trigger moves no fingerprint, so that routes keep their pages when the map changes. What
  -- the old one may have missed is logged instead: anything, if it was tampered with; else the columns
  -- that it did not watch.
  if outdated and previous is not null then
    execute format('lock table %s in share row exclusive mode', members[1]);
    if 2 * cardinality(members) <> (
      select count(*) from pg_trigger t join pg_proc p on p.oid = tgfoid
      where p.oid = to_regprocedure('"unstale".capture_dd980a12f1ba()') and t.xmin = p.xmin and tgrelid = any (members::oid[])
    ) then
      insert into "unstale".log values (clock_timestamp(), 'public.settings', 'unwatched');
    else
      insert into "unstale".log (at, relation, version, before)
      select clock_timestamp(), 'public.settings', 'unwatched', json_agg(name)
      from json_object_keys('{"table":"public.settings","compared":{"motto":"text"},"captured":[],"ignored":[],"settings":[],"version":"6d2b3b34ff51"}'::json -> 'compared') as name
      where not previous::jsonb -> 'compared' ? name
        and (previous::jsonb -> 'ignored' = 'null' or previous::jsonb -> 'ignored' ? name)
      having count(*) > 0;
    end if;
  end if;

  if outdated then
    create or replace function "unstale".capture_dd980a12f1ba() returns trigger language plpgsql security definer
      set search_path = pg_catalog, pg_temp
    as $capture$
-- Appends a change to the log, in the writer's transaction. It must never fail the write.
declare
  changed boolean[];
  before text;
  after text;
begin
  -- This transaction has already logged "any row may have changed".
  if current_setting('unstale.capture_dd980a12f1ba', true) = '500' then
    return null;
  end if;

  -- A migration can break whatever names a column, so that is all guarded. The guard only reads:
  -- a write in it would take a transaction id for each row.
  begin
    if tg_op = 'UPDATE' then
      if record_image_eq(old, new) then
        return null;
      end if;
      changed := array[old."motto" is distinct from new."motto" collate "C"]::boolean[];
      before := row()::text;
      after := row()::text;
    elsif tg_op = 'INSERT' then
      after := row()::text;
    elsif tg_op = 'DELETE' then
      before := row()::text;
    end if;
    -- convert_to also refuses bytes that the worker could not read.
    if octet_length(convert_to(concat(before, after), 'UTF8')) > 16000 then
      before := null;
      after := null;
    end if;
  exception when others then
    -- A session keeps the plans that it made before a column's type changed. EXECUTE plans afresh.
    begin
      execute 'select case when $3 = ''UPDATE'' then array[old."motto" is distinct from new."motto" collate "C"]::boolean[] end, case when $3 <> ''INSERT'' then row()::text end, case when $3 <> ''DELETE'' then row()::text end from (select ($1).*) as old, (select ($2).*) as new' into changed, before, after using old, new, tg_op;
      if false = all (changed) and false then
        return null;
      end if;
      if octet_length(convert_to(concat(before, after), 'UTF8')) > 16000 then
        raise program_limit_exceeded;
      end if;
    exception when others then
      before := null;
      after := null;
    end;
  end;

  -- Row triggers fire once their statement is over, so its size is known from the first row on. These
  -- counts can include the session's last few transactions, so the first rows are logged regardless.
  if greatest(pg_stat_get_xact_tuples_inserted(tg_relid), pg_stat_get_xact_tuples_updated(tg_relid),
              pg_stat_get_xact_tuples_deleted(tg_relid)) > 60000 then
    if set_config('unstale.capture_dd980a12f1ba', (concat(0, current_setting('unstale.capture_dd980a12f1ba', true))::integer + 1)::text,
                  true) = '500' then
      before := null;
      after := null;
    end if;
  end if;

  insert into "unstale".log values (clock_timestamp(), 'public.settings', '6d2b3b34ff51', changed, before, after);

  -- The worker holds this lock while it sleeps. NOTIFY would make PREPARE TRANSACTION fail.
  if not pg_try_advisory_xact_lock_shared(174097129189339) then
    if current_setting('max_prepared_transactions') = '0' then
      notify "unstale";
    end if;
  end if;
  return null;
end
$capture$;
    comment on function "unstale".capture_dd980a12f1ba() is '{"table":"public.settings","compared":{"motto":"text"},"captured":[],"ignored":[],"settings":[],"version":"6d2b3b34ff51"}';
    -- Whoever adds a partition needs this right. Without USAGE on the schema it gives nothing else.
    grant execute on function "unstale".capture_dd980a12f1ba() to public;
    -- It runs as its owner, who must be able to write the log whoever installs.
    execute format('alter function %s owner to %s', '"unstale".capture_dd980a12f1ba()',
                   (select relowner::regrole from pg_class where oid = '"unstale".log'::regclass));
  end if;

  -- Triggers are replaced along with their function, because only that waits for open writers.
  for item in
    select member, wanted.*
    from unnest(members) with ordinality as tree(member, position)
    join pg_class on pg_class.oid = member
    cross join (values ('unstale_dd980a12f1ba_rows', 'insert or update or delete', 'row'),
                       ('unstale_dd980a12f1ba_truncate', 'truncate', 'statement')) as wanted(name, events, level)
    left join pg_trigger on tgrelid = member and tgname = wanted.name
    where outdated or tgenabled is distinct from 'A'
    order by position
  loop
    -- A partition gets its row trigger from its parent.
    if item.level = 'statement' or item.member = members[1]
       or not (select relispartition from pg_class where oid = item.member) then
      execute format('create or replace trigger %I after %s on %s for each %s execute function %s',
                     item.name, item.events, item.member, item.level, '"unstale".capture_dd980a12f1ba()');
    end if;
    -- ALWAYS also fires for logical replication and with session_replication_role = replica.
    execute format('alter table %s enable always trigger %I', item.member, item.name);
    touched := true;
  end loop;
  if touched then
    raise info 'installed triggers on %', 'public.settings';
  end if;

  -- Triggers stay on a table that is renamed or detached.
  for item in
    select tgname, tgrelid::regclass from pg_trigger
    where tgfoid = to_regprocedure('"unstale".capture_dd980a12f1ba()') and tgparentid = 0 and tgrelid <> all (members::oid[])
  loop
    execute format('drop trigger %I on %s', item.tgname, item.tgrelid);
    raise info 'removed trigger % from %', item.tgname, item.tgrelid;
  end loop;
end;
    exit;
  exception when lock_not_available or deadlock_detected then
    if attempt = 8 then
      raise;
    end if;
    perform pg_sleep(0.1 + random() * 0.4);
  end;
end loop;
end
$step$;

-- step
do $step$
declare
  item record;
  first boolean := true;
begin
  for item in
    select oid, obj_description(oid, 'pg_proc')::json ->> 'table' as watched from pg_proc
    where pronamespace = to_regnamespace('"unstale"') and starts_with(proname, 'capture_')
      and proname <> all (array['capture_a47376d0995f', 'capture_dd980a12f1ba']::text[])
  loop
    -- Holding one table while waiting for the next could deadlock the application.
    if not first then
      commit;
    end if;
    first := false;
    -- Installers take turns.
    perform pg_advisory_xact_lock(130065231965667);
    -- While we wait for a table, the application waits behind us. So wait briefly, let go, and try again.
    perform set_config('lock_timeout', '100ms', true);
    for attempt in 1..8 loop
      begin
        if exists (select from pg_proc where oid = item.oid) then
          execute format('drop function %s cascade', item.oid::regprocedure);
          raise info 'removed triggers from %', item.watched;
        end if;
        exit;
      exception when lock_not_available or deadlock_detected then
        if attempt = 8 then
          raise;
        end if;
        perform pg_sleep(0.1 + random() * 0.4);
      end;
    end loop;
  end loop;
end
$step$;
