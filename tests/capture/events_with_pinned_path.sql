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
  root regclass := 'public.events';
  body text := $capture$
-- Appends a change to the log, in the writer's transaction. It must never fail the write.
declare
  changed boolean[];
  before text;
  after text;
begin
  -- This transaction has already logged "any row may have changed".
  if current_setting('unstale.capture_bbcace9a9f13', true) = '500' then
    return null;
  end if;

  -- A migration can break whatever names a column, so that is all guarded. The guard only reads:
  -- a write in it would take a transaction id for each row.
  begin
    if tg_op = 'UPDATE' then
      if record_image_eq(old, new) then
        return null;
      end if;
      changed := array[old."id" is distinct from new."id", old."name" is distinct from new."name" collate "C", record_image_ne(row(old."tags"), row(new."tags")), old."year" is distinct from new."year"]::boolean[];
      before := row(old."id", old."tags")::text;
      after := row(new."id", new."tags")::text;
    elsif tg_op = 'INSERT' then
      after := row(new."id", new."tags")::text;
    elsif tg_op = 'DELETE' then
      before := row(old."id", old."tags")::text;
    end if;
    -- convert_to also refuses bytes that the worker could not read.
    if octet_length(convert_to(concat(before, after), 'UTF8')) > 16000 then
      before := null;
      after := null;
    end if;
  exception when others then
    -- A session keeps the plans that it made before a column's type changed. EXECUTE plans afresh.
    begin
      execute 'select case when $3 = ''UPDATE'' then array[old."id" is distinct from new."id", old."name" is distinct from new."name" collate "C", record_image_ne(row(old."tags"), row(new."tags")), old."year" is distinct from new."year"]::boolean[] end, case when $3 <> ''INSERT'' then row(old."id", old."tags")::text end, case when $3 <> ''DELETE'' then row(new."id", new."tags")::text end from (select ($1).*) as old, (select ($2).*) as new' into changed, before, after using old, new, tg_op;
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
    if set_config('unstale.capture_bbcace9a9f13', (concat(0, current_setting('unstale.capture_bbcace9a9f13', true))::integer + 1)::text,
                  true) = '500' then
      before := null;
      after := null;
    end if;
  end if;

  -- If the log is gone or closed to us, let the write pass: the worker sees that in the catalog, and caches
  -- nothing. We try with no row, since guarding the real INSERT would take a transaction id for each. The
  -- lock that this takes holds off any ALTER or DROP until we are done.
  begin
    insert into "unstale".log (at, relation, version, changed, before, after)
    select clock_timestamp(), 'public.events', 'e539f2432995', changed, before, after where false;
    if row_security_active('"unstale"."log"'::regclass) then
      raise insufficient_privilege;
    end if;
  exception when syntax_error_or_access_rule_violation or invalid_schema_name then
    -- The log may be repaired before this commits. The lock tells the worker to wait: see unlogged.sql.
    perform pg_try_advisory_xact_lock_shared(hashtext('unstale'), 1);
    return null;
  end;
  insert into "unstale".log (at, relation, version, changed, before, after)
  values (clock_timestamp(), 'public.events', 'e539f2432995', changed, before, after);

  -- The worker holds this lock while it sleeps. NOTIFY would make PREPARE TRANSACTION fail.
  if not pg_try_advisory_xact_lock_shared(174097129189339) then
    if current_setting('max_prepared_transactions') = '0' then
      notify "unstale";
    end if;
  end if;
  return null;
end
$capture$;
  previous text := substring(obj_description(to_regprocedure('"unstale".capture_bbcace9a9f13()'), 'pg_proc') from '^[{]"table":.*');
  outdated boolean := previous is distinct from '{"table":"public.events","compared":{"id":"value","name":"text","tags":"bytes","year":"value"},"captured":["id","tags"],"ignored":[],"settings":["set bytea_output = hex","set datestyle = ''ISO, YMD''","set extra_float_digits = 1","set intervalstyle = postgres","set lc_monetary from current","set timezone = ''UTC''"],"version":"e539f2432995","digested":[],"null_tested":[]}' or not exists (
    select from pg_proc where oid = to_regprocedure('"unstale".capture_bbcace9a9f13()') and prosrc = body
                          and cardinality(proconfig) = 7);
  members regclass[] := array(
    with recursive tree(oid) as (
      select root::oid
      union
      select inhrelid from pg_inherits join tree on inhparent = tree.oid
    )
    select oid from tree join pg_class using (oid) where relkind in ('r', 'p') and relpersistence <> 't'
  );
  touched boolean := outdated;
  item record;
begin
  -- Replacing a trigger leaves the table's fingerprint alone, so a change of map drops no pages by itself.
  -- Instead we log what the old trigger may have missed: the columns that it did not watch, or the whole
  -- table if anyone has altered the trigger since it was installed.
  if outdated and previous is not null then
    execute format('lock table %s in share row exclusive mode', root);
    if 2 * cardinality(members) <> (
      select count(*) from pg_trigger t join pg_proc p on p.oid = tgfoid
      where p.oid = to_regprocedure('"unstale".capture_bbcace9a9f13()') and t.xmin = p.xmin and tgrelid = any (members::oid[])
    ) then
      insert into "unstale".log (at, relation, version) values (clock_timestamp(), 'public.events', 'unwatched');
    else
      insert into "unstale".log (at, relation, version, before)
      select clock_timestamp(), 'public.events', 'unwatched', json_agg(name)
      from json_object_keys('{"table":"public.events","compared":{"id":"value","name":"text","tags":"bytes","year":"value"},"captured":["id","tags"],"ignored":[],"settings":["set bytea_output = hex","set datestyle = ''ISO, YMD''","set extra_float_digits = 1","set intervalstyle = postgres","set lc_monetary from current","set timezone = ''UTC''"],"version":"e539f2432995","digested":[],"null_tested":[]}'::json -> 'compared') as name
      where not previous::jsonb -> 'compared' ? name
        and (previous::jsonb -> 'ignored' = 'null' or previous::jsonb -> 'ignored' ? name)
      having count(*) > 0;
    end if;
  end if;

  if outdated then
    execute format('create or replace function %s returns trigger language plpgsql security definer %s as %L',
                   '"unstale".capture_bbcace9a9f13()', 'set search_path = pg_catalog, pg_temp set bytea_output = hex set datestyle = ''ISO, YMD'' set extra_float_digits = 1 set intervalstyle = postgres set lc_monetary from current set timezone = ''UTC''', body);
    comment on function "unstale".capture_bbcace9a9f13() is '{"table":"public.events","compared":{"id":"value","name":"text","tags":"bytes","year":"value"},"captured":["id","tags"],"ignored":[],"settings":["set bytea_output = hex","set datestyle = ''ISO, YMD''","set extra_float_digits = 1","set intervalstyle = postgres","set lc_monetary from current","set timezone = ''UTC''"],"version":"e539f2432995","digested":[],"null_tested":[]}';
    -- Whoever adds a partition needs this right. Without USAGE on the schema it gives nothing else.
    grant execute on function "unstale".capture_bbcace9a9f13() to public;
    -- It runs as its owner, who must be able to write the log whoever installs.
    execute format('alter function %s owner to %s', '"unstale".capture_bbcace9a9f13()',
                   (select relowner::regrole from pg_class where oid = '"unstale"."log"'::regclass));
  end if;

  -- Triggers are replaced along with their function, because only that waits for open writers.
  for item in
    select member, wanted.*
    from unnest(members) as member
    join pg_class on pg_class.oid = member
    cross join (values ('unstale_bbcace9a9f13_rows', 'insert or update or delete', 'row'),
                       ('unstale_bbcace9a9f13_truncate', 'truncate', 'statement')) as wanted(name, events, level)
    left join pg_trigger on tgrelid = member and tgname = wanted.name
    where outdated or tgenabled is distinct from 'A' or tgfoid <> to_regprocedure('"unstale".capture_bbcace9a9f13()')
    order by member <> root
  loop
    -- A partition gets its row trigger from its parent.
    if item.level = 'statement' or item.member = root
       or not (select relispartition from pg_class where oid = item.member) then
      execute format('create or replace trigger %I after %s on %s for each %s execute function %s',
                     item.name, item.events, item.member, item.level, '"unstale".capture_bbcace9a9f13()');
    end if;
    -- ALWAYS also fires for logical replication and with session_replication_role = replica.
    execute format('alter table %s enable always trigger %I', item.member, item.name);
    touched := true;
  end loop;
  if touched then
    raise info 'installed triggers on %', 'public.events';
  end if;

  -- Triggers stay on a table that is renamed or detached.
  for item in
    select tgname, tgrelid::regclass from pg_trigger
    where tgfoid = to_regprocedure('"unstale".capture_bbcace9a9f13()') and tgparentid = 0 and tgrelid <> all (members::oid[])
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
