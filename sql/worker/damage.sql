-- How our schema differs from what the migrations made, in the order in which to repair it. It locks nothing.
-- `stops` is whether it may stop the worker or lose a change.
-- With no `repair`, run the last migration again.
with schema as (
  select oid from pg_namespace where nspname = {{schema_name}}
), wanted_columns(relname, attname, type, initial) as (
  values ('log', 'at', 'timestamp with time zone', null), ('log', 'relation', 'text', null),
         ('log', 'version', 'text', null), ('log', 'changed', 'boolean[]', null),
         ('log', 'before', 'text', null), ('log', 'after', 'text', null),
         ('canary', 'only_row', 'boolean', 'true'), ('canary', 'value', 'uuid', 'gen_random_uuid()'),
         ('canary', 'prepared', 'xid[]', null),
         ('worker', 'leader', 'text', null), ('worker', 'host', 'text', null),
         ('worker', 'expires', 'timestamp with time zone', null), ('worker', 'clock', 'timestamp with time zone', null),
         ('worker', 'positions', 'jsonb', '''{}'''), ('worker', 'report', 'jsonb', '''{}'''),
         ('migrations', 'number', 'integer', null), ('migrations', 'name', 'text', null),
         ('migrations', 'applied', 'timestamp with time zone', 'now()')
), tables as (
  select relname, format('%I.%I', {{schema_name}}, relname) as name, c.oid, relowner, relpersistence, reloptions,
         relrowsecurity, relforcerowsecurity, relname in ('log', 'canary') as stops
  from (values ('log'::name), ('canary'), ('worker'), ('migrations')) as wanted(relname)
  left join (select * from pg_class where relnamespace = (select oid from schema)) c using (relname)
), functions as (
  select p.oid, proname, proowner, prosecdef, proconfig, pronargs,
         format('%I.%I(%s)', {{schema_name}}, proname, oidvectortypes(proargtypes)) as name
  from pg_depend join pg_proc p on classid = 'pg_proc'::regclass and p.oid = objid
  where refclassid = 'pg_namespace'::regclass and refobjid = (select oid from schema)
    and (starts_with(proname, 'capture_') or proname in ('remove_canary', 'reset_worker', 'try_logging'))
), owner as (
  -- Our functions run as the log's owner. If the log is gone, they remember who that was.
  select coalesce((select relowner from tables where relname = 'log'), (select min(proowner) from functions),
                  (select oid from pg_roles where rolname = current_user))::regrole as role
), rights(relname, privilege) as (
  values ('log', 'insert'), ('canary', 'delete'), ('worker', 'select'), ('worker', 'insert'), ('worker', 'delete')
), lacking as (
  select role, format('usage on schema %I', {{schema_name}}) as privilege, true as stops
  from (select role::oid from owner union select proowner from functions) as roles, schema
  where not has_schema_privilege(role, schema.oid, 'usage')
  union all
  select role, privilege || ' on ' || name, stops
  from (select role::oid from owner union select proowner from functions) as roles, rights join tables using (relname)
  where not has_table_privilege(role, tables.oid, privilege)
), damage(rank, stops, problem, repair) as (
  select 1, true, name || ' is missing', format('create unlogged table %1$s (); alter table %1$s owner to %2$s', name, role)
  from tables, owner where oid is null
  union all
  select 2, true, format('column %s of %s is missing or altered', w.attname, name),
         format('alter table %1$s drop column if exists %2$I, add column %2$I %3$s default %4$s',
                name, w.attname, type, coalesce(initial, 'null'))
  from wanted_columns w join tables using (relname)
  left join pg_attribute a on attrelid = tables.oid and a.attname = w.attname
  where format_type(atttypid, atttypmod) is distinct from type
     or (initial is not null and not atthasdef) or (initial is null and attnotnull)
  union all
  -- Any of these could refuse a row, or swallow it.
  select 3, stops, format('%s has gained the %s %I', name, kind, added),
         case when kind in ('column', 'constraint') then format('alter table %s drop %s %I', name, kind, added)
              when kind = 'index' then format('drop index %I.%I', {{schema_name}}, added)
              else format('drop %s %I on %s', kind, added, name) end
  from tables, lateral (
    select 'column', attname from pg_attribute
    where attrelid = tables.oid and attnum > 0 and not attisdropped
      and attname not in (select attname from wanted_columns where relname = tables.relname)
    union all
    select 'constraint', conname from pg_constraint where conrelid = tables.oid and contype not in ('n', 't')
    union all
    select 'index', (select relname from pg_class where oid = indexrelid) from pg_index
    where indrelid = tables.oid and not indisexclusion and not exists (
      select from pg_constraint where conrelid = tables.oid and conindid = indexrelid)
    union all
    select 'rule', rulename from pg_rewrite where ev_class = tables.oid
    union all
    select 'trigger', tgname from pg_trigger where tgrelid = tables.oid and not tgisinternal and tgname <> 'changed_by_hand'
  ) as extra(kind, added)
  union all
  select 3, row_security_active(oid)
            or stops and (relforcerowsecurity or exists (select from functions where proowner <> relowner)),
         name || ' has row security', format('alter table %s disable row level security', name)
  from tables where relrowsecurity
  union all
  select 4, stops, format('role %s, which our triggers need, lacks %s', role::regrole, privilege),
         format('grant %s to %s', privilege, role::regrole)
  from lacking where role = (select role from owner)
  union all
  select 5, (select coalesce(bool_or(stops), false) from lacking where lacking.role = proowner),
         format('%s.log belongs to role %s, but our triggers run as %s', quote_ident({{schema_name}}), role, proowner::regrole),
         format('grant create on schema %I to %s; ', {{schema_name}}, role)
         || string_agg(format('alter function %s owner to %s', name, role), '; ')
  from functions, owner where proowner <> role group by proowner, role
  union all
  select 6, true, name || ' is not SECURITY DEFINER', format('alter function %s security definer', name)
  from functions where not prosecdef and pronargs = 0
  union all
  select 6, false, name || ' has another search path', format('alter function %s set search_path = pg_catalog, pg_temp', name)
  from functions where array_position(proconfig, 'search_path=pg_catalog, pg_temp') is null
                   and not starts_with(proname, 'capture_')
  union all
  -- Whoever adds a partition needs this right. Without USAGE on the schema it gives nothing else.
  select 6, false, 'PUBLIC may not execute our functions',
         format('grant execute on function %s to public', string_agg(name, ', '))
  from functions where not has_function_privilege('public', oid, 'execute') having count(*) > 0
  union all
  select 7, true, 'the trigger on ' || name || ' is missing or not ENABLE ALWAYS', null
  from tables where relname = 'log' and not exists (
    select from pg_trigger where tgrelid = tables.oid and tgname = 'changed_by_hand' and tgenabled = 'A')
  union all
  select 7, false, name || ' is not unlogged, or has lost its settings', null
  from tables where relpersistence <> 'u' or reloptions is null
  union all
  select 7, false, format('the function %s is missing', wanted), null
  from unnest(array['reset_worker', 'try_logging']) as wanted where wanted not in (select proname from functions)
  union all
  select 7, false, 'the sequence history is missing, or closed to PUBLIC', null
  where not exists (
    select from pg_class, aclexplode(relacl)
    where relname = 'history' and relnamespace = (select oid from schema)
      and grantee = 0 and privilege_type in ('SELECT', 'UPDATE')
    having count(distinct privilege_type) = 2)
)
select stops, problem, repair from damage order by rank, problem
