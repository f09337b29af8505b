-- What the catalog says of the given relations and of all that we watch. Names are resolved by joins:
-- regclass would look past the snapshot, and pg_partition_tree would lock the tables.
with recursive functions as (
  select p.oid, p.xmin, d.description, d.description::json ->> 'table' as name, shared.versions as shared_versions
  from pg_depend
  join pg_proc p on classid = 'pg_proc'::regclass and p.oid = objid
  join pg_description d on d.objoid = p.oid and d.classoid = 'pg_proc'::regclass
  cross join substring(d.description from '"version":"([0-9a-f]+)"') as version
  -- A partitioned table's trigger calls two more functions of the same name.
  cross join lateral (
    select count(*), string_agg(nullif(s.xmin::text, p.xmin::text), ' ' order by s.oid) as versions from pg_proc s
    where s.proname = p.proname and s.pronamespace = p.pronamespace and s.pronargs > 0 and not s.proisstrict
      and strpos(s.prosrc, version) > 0 and has_function_privilege(p.proowner, s.oid, 'execute')
  ) shared
  where refclassid = 'pg_namespace'::regclass and starts_with(p.proname, 'capture_')
    and starts_with(d.description, '{"table":')
    -- Our functions log their version, so one that lacks it has been replaced by hand.
    and strpos(p.prosrc, version) > 0 and (shared.count = 2 or strpos(d.description, '"shared":true') = 0)
    and refobjid = (select oid from pg_namespace where nspname = {{schema_name}})
), roots as (
  select name, f.oid as function, f.xmin as function_version, f.description, shared_versions,
         (select c.oid from parse_ident(name) as parts, pg_class c
          where c.relname = parts[2]::name
            and c.relnamespace = (select oid from pg_namespace where nspname = parts[1]::name)) as oid
  from unnest({{names}}::text[]) as name
  full join functions f using (name)
), tree(name, function, function_version, oid, link) as (
  select name, function, function_version::text, oid, null::text from roots
  union
  select name, function, function_version, inhrelid, pg_inherits.xmin::text
  from pg_inherits join tree on inhparent = tree.oid
), members as (
  select name,
         string_agg(concat_ws(' ',
           c.oid, c.relfilenode, c.xmin, link, triggers.versions,
           case when c.relhasrules then array(select xmin from pg_rewrite where ev_class = c.oid order by oid) end,
           case when c.relrowsecurity then array(select xmin from pg_policy where polrelid = c.oid order by oid) end,
           -- Whom the policies apply to: the members of their roles, but not of the owner's, nor those who bypass.
           case when c.relrowsecurity then (
             with recursive roles(oid, version) as (
               select unnest(array[c.relowner] || array(select unnest(polroles) from pg_policy where polrelid = c.oid)), ''
               union
               select member, memberships.xmin::text from roles join (
                 select roleid, member, xmin from pg_auth_members
                 union all
                 select 'pg_database_owner'::regrole, datdba, '0' from pg_database where datname = current_database()
               ) memberships on roleid = roles.oid
             )
             select string_agg(concat(oid, version, rolinherit, rolsuper, rolbypassrls), ' ' order by oid, version)
             from pg_roles left join roles using (oid) where version is not null or rolsuper or rolbypassrls
           ) end,
           -- A partition that came and went since the last look leaves no other trace.
           case when c.relhassubclass then pg_stat_get_tuples_deleted('pg_inherits'::regclass) end
         ), ',' order by c.oid, link) as versions,
         min(case
           when c.relkind = 'f' then c.relname || ' is a foreign table, whose changes no trigger sees'
           when triggers.row_state is null then c.relname || ' has no trigger'
           when triggers.row_state = 'D' then 'the trigger on ' || c.relname || ' is disabled'
           when triggers.row_state <> 'A' then 'the trigger on ' || c.relname || ' is not ENABLE ALWAYS'
         end) as fault
  from tree
  -- OFFSET 0 keeps this an index lookup, however large the catalog and however wrong the estimates.
  cross join lateral (select xmin, * from pg_class where oid = tree.oid and relpersistence <> 't' offset 0) c
  cross join lateral (
    -- `install` writes the function and its triggers together, and logs what a replacement may have missed.
    select string_agg(case when xmin::text = function_version then 'installed' else concat(xmin, '/', function_version) end,
                      ' ' order by oid) as versions,
           min(tgenabled::text) filter (where tgtype & 1 = 1) as row_state
    from pg_trigger where tgrelid = c.oid and tgfoid = function
  ) triggers
  group by name
)
select name,
       md5(concat_ws(';', function, shared_versions, members.versions, columns.versions, case when custom is not null then (
         -- Renaming an enum's label, or a composite's field, changes values and writes no row.
         with recursive types(oid) as (
           select unnest(custom)
           union
           select unnest(array[typelem, typbasetype]
                         || array(select atttypid from pg_attribute where attrelid = typrelid)
                         || array(select rngsubtype from pg_range where types.oid in (rngtypid, rngmultitypid)))
           from types join pg_type using (oid)
         )
         select string_agg(concat(
           array(select xmin from pg_enum where enumtypid = types.oid order by oid),
           array(select xmin from pg_attribute
                 where attrelid = (select typrelid from pg_type where oid = types.oid) order by attnum)
         ), '' order by oid) from types where oid >= 16384
       ) end)),
       (select relkind::text from pg_class where oid = roots.oid),
       description,
       fault
from roots
left join members using (name)
cross join lateral (
  select sum(hashint8extended(xmin::text::bigint, attnum)) as versions,
         array_agg(atttypid) filter (where atttypid >= 16384) as custom
  from pg_attribute where attrelid = roots.oid and attnum > 0
) columns
