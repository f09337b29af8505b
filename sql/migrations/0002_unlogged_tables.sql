-- A crash or a failover flushes the cache, so nothing in our tables has to outlive one. Unlogged tables are
-- in no publication, and their dead rows cancel no query on a standby. Those that ANALYZE leaves in
-- pg_statistic would.
declare
  item record;
  owner regrole := (select relowner from pg_class where oid = {{log_text}}::regclass);
begin
  for item in
    select c.oid::regclass as name,
           array(select pubname from pg_publication_rel join pg_publication p on p.oid = prpubid
                 where prrelid = c.oid) as publications
    from pg_class c
    where relnamespace = {{schema_text}}::regnamespace and relname in ('migrations', 'worker', 'canary', 'log')
    order by relname = 'log'  -- last, since writers wait for it
  loop
    for n in 1..cardinality(item.publications) loop
      execute format('alter publication %I drop table %s', item.publications[n], item.name);
    end loop;
    execute format('alter table %s set unlogged, set (autovacuum_analyze_threshold = 2000000000)', item.name);
  end loop;
  -- The lock that VACUUM takes to shrink a table reaches standbys, where it would cancel a pg_dump.
  alter table {{schema}}.worker set (vacuum_truncate = false);
  alter table {{schema}}.canary set (vacuum_truncate = false);

  -- With no key, a restore can add its row to ours. `prepared` lists the two-phase transactions that were
  -- open when the row was written: a crash keeps them, but not what they had logged.
  alter table {{schema}}.canary
    drop constraint if exists canary_pkey,
    drop constraint if exists canary_only_row_check,
    add column if not exists prepared xid[];

  -- The worker sets it to a random number, which shows that a standby follows this server. Standbys cannot
  -- read unlogged tables, and a logged one would be published.
  if to_regclass({{schema_text}} || '.history') is null then
    create sequence {{schema}}.history;
    execute format('alter sequence %s.history owner to %s', {{schema_text}}, owner);
  end if;
  grant select, update on sequence {{schema}}.history to public;

  -- Changes that anyone but the worker takes from the log are lost. Losing the canary too causes a flush.
  create or replace function {{schema}}.remove_canary() returns trigger language plpgsql security definer
    set search_path = pg_catalog, pg_temp
  as $function$
  begin
    delete from {{schema}}.canary;
    return null;
  exception when syntax_error_or_access_rule_violation then
    return null;  -- the worker sees in the catalog that we may not, and caches nothing
  end
  $function$;
  create or replace trigger changed_by_hand after update or delete on {{schema}}.log for each statement
    when (current_setting('unstale.draining', true) is distinct from 'on')
    execute function {{schema}}.remove_canary();
  alter table {{schema}}.log enable always trigger changed_by_hand;

  -- After a crash the table has no row, and after a restore two. The worker's role may only update it.
  create or replace function {{schema}}.reset_worker() returns void language plpgsql security definer
    set search_path = pg_catalog, pg_temp
  as $function$
  begin
    if pg_try_advisory_xact_lock(hashtext({{schema_name}}), 0) then
      if (select count(*) from {{schema}}.worker) <> 1 then
        delete from {{schema}}.worker;
        insert into {{schema}}.worker default values;
      end if;
    end if;
  end
  $function$;

  -- Writes to the log as a trigger would, and takes that back. It fails where the site's writes would.
  create or replace function {{schema}}.try_logging() returns void language plpgsql security definer
    set search_path = pg_catalog, pg_temp
  as $function$
  begin
    insert into {{schema}}.log (at) values (clock_timestamp());
    raise sqlstate 'UNDO0';
  exception when sqlstate 'UNDO0' then
  end
  $function$;
  grant execute on function {{schema}}.remove_canary(), {{schema}}.reset_worker(), {{schema}}.try_logging() to public;
end;
