declare
  root regclass := {{table_text}};
  qualified text := format('%s.%I', {{schema_text}}, {{name}});
  main regprocedure := to_regprocedure(qualified || '()');
  code text := {{code}};
  functions text[] := array(select array[arguments, result, body] from (values {{functions}}) as f(arguments, result, body));
  previous text := substring(obj_description(main, 'pg_proc') from '^[{]"table":.*');
  outdated boolean := previous is distinct from {{description}}
    or array(select prosrc from pg_proc where pronamespace = {{schema_text}}::regnamespace and proname = {{name}}
               and not proisstrict order by pronargs) <> array(select unnest(functions[:][3:3]))
    or not exists (select from pg_proc where oid = main and coalesce(cardinality(proconfig), 0) = {{setting_count}}
                   and ('search_path=pg_catalog, pg_temp' = any (proconfig) or not {{pinned}}));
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
  definition text[];
begin
  -- Replacing a trigger leaves the table's fingerprint alone, so a change of map drops no pages by itself.
  -- Instead we log what the old trigger may have missed: the columns that it did not watch, or the whole
  -- table if anyone has altered the trigger since it was installed.
  if outdated and previous is not null then
    execute format('lock table %s in share row exclusive mode', root);
    if 2 * cardinality(members) <> (
      select count(*) from pg_trigger t join pg_proc p on p.oid = tgfoid
      where p.oid = main and t.xmin = p.xmin and tgrelid = any (members::oid[])
    ) or previous::jsonb -> 'shared' = 'true' and 3 <> (
      select count(*) from pg_proc p join pg_proc others using (pronamespace, proname)
      where p.oid = main and others.xmin = p.xmin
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
    for item in
      select oid::regprocedure as signature from pg_proc
      where pronamespace = {{schema_text}}::regnamespace and proname = {{name}} and pronargs > 0
        and pg_get_function_arguments(oid) <> all (functions[:][1:1])
    loop
      execute format('drop function %s', item.signature);
    end loop;
    foreach definition slice 1 in array functions loop
      execute format('create or replace function %s(%s) returns %s language plpgsql %s as %L', qualified, definition[1],
                     definition[2], case definition[2] when 'trigger' then 'security definer ' || {{settings}} end,
                     definition[3]);
      -- Whoever adds a partition needs this right. Without USAGE on the schema it gives nothing else.
      execute format('grant execute on function %s(%s) to public', qualified, definition[1]);
      -- It runs as its owner, who must be able to write the log whoever installs.
      execute format('alter function %s(%s) owner to %s', qualified, definition[1],
                     (select relowner::regrole from pg_class where oid = {{log_text}}::regclass));
    end loop;
    main := qualified || '()';
    execute format('comment on function %s is %L', main, {{description}});
  end if;

  -- Triggers are replaced along with their function, because only that waits for open writers.
  for item in
    select member, wanted.*
    from unnest(members) as member
    join pg_class on pg_class.oid = member
    cross join (values ({{row_trigger}}, 'insert or update or delete', 'row'),
                       ({{truncate_trigger}}, 'truncate', 'statement')) as wanted(name, events, level)
    left join pg_trigger on tgrelid = member and tgname = wanted.name
    where outdated or tgenabled is distinct from 'A' or tgfoid <> main
    order by member <> root
  loop
    -- A partition gets its row trigger from its parent.
    if item.level = 'statement' or item.member = root
       or not (select relispartition from pg_class where oid = item.member) then
      execute format('create or replace trigger %I after %s on %s for each %s execute function %s',
                     item.name, item.events, item.member, item.level, main);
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
    where tgfoid = main and tgparentid = 0 and tgrelid <> all (members::oid[])
  loop
    execute format('drop trigger %I on %s', item.tgname, item.tgrelid);
    raise info 'removed trigger % from %', item.tgname, item.tgrelid;
  end loop;
end;
