declare
  root regclass := {{table_text}};
  body text := {{source}};
  previous text := substring(obj_description(to_regprocedure({{function_text}}), 'pg_proc') from '^[{]"table":.*');
  outdated boolean := previous is distinct from {{description}} or not exists (
    select from pg_proc where oid = to_regprocedure({{function_text}}) and prosrc = body
                          and cardinality(proconfig) = {{setting_count}});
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
      where p.oid = to_regprocedure({{function_text}}) and t.xmin = p.xmin and tgrelid = any (members::oid[])
    ) then
      insert into {{schema}}.log (at, relation, version) values (clock_timestamp(), {{table_text}}, {{unwatched}});
    else
      insert into {{schema}}.log (at, relation, version, before)
      select clock_timestamp(), {{table_text}}, {{unwatched}}, json_agg(name)
      from json_object_keys({{description}}::json -> 'compared') as name
      where not previous::jsonb -> 'compared' ? name
        and (previous::jsonb -> 'ignored' = 'null' or previous::jsonb -> 'ignored' ? name)
      having count(*) > 0;
    end if;
  end if;

  if outdated then
    execute format('create or replace function %s returns trigger language plpgsql security definer %s as %L',
                   {{function_text}}, {{settings}}, body);
    comment on function {{function}} is {{description}};
    -- Whoever adds a partition needs this right. Without USAGE on the schema it gives nothing else.
    grant execute on function {{function}} to public;
    -- It runs as its owner, who must be able to write the log whoever installs.
    execute format('alter function %s owner to %s', {{function_text}},
                   (select relowner::regrole from pg_class where oid = {{log_text}}::regclass));
  end if;

  -- Triggers are replaced along with their function, because only that waits for open writers.
  for item in
    select member, wanted.*
    from unnest(members) as member
    join pg_class on pg_class.oid = member
    cross join (values ({{row_trigger}}, 'insert or update or delete', 'row'),
                       ({{truncate_trigger}}, 'truncate', 'statement')) as wanted(name, events, level)
    left join pg_trigger on tgrelid = member and tgname = wanted.name
    where outdated or tgenabled is distinct from 'A' or tgfoid <> to_regprocedure({{function_text}})
    order by member <> root
  loop
    -- A partition gets its row trigger from its parent.
    if item.level = 'statement' or item.member = root
       or not (select relispartition from pg_class where oid = item.member) then
      execute format('create or replace trigger %I after %s on %s for each %s execute function %s',
                     item.name, item.events, item.member, item.level, {{function_text}});
    end if;
    -- ALWAYS also fires for logical replication and with session_replication_role = replica.
    execute format('alter table %s enable always trigger %I', item.member, item.name);
    touched := true;
  end loop;
  if touched then
    raise info 'installed triggers on %', {{table_text}};
  end if;

  -- Triggers stay on a table that is renamed or detached.
  for item in
    select tgname, tgrelid::regclass from pg_trigger
    where tgfoid = to_regprocedure({{function_text}}) and tgparentid = 0 and tgrelid <> all (members::oid[])
  loop
    execute format('drop trigger %I on %s', item.tgname, item.tgrelid);
    raise info 'removed trigger % from %', item.tgname, item.tgrelid;
  end loop;
end;
