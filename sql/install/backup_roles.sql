-- The roles that can read every table in the schemas that we watch, but not ours. And whether each only reads.
with tables as (
  select c.oid, relnamespace from pg_class c
  where relkind in ('r', 'p') and relnamespace in (
    select n.oid from unnest({{names}}) as name, parse_ident(name) as parts, pg_namespace n
    where nspname = parts[1]::name)
), ours as (
  select c.oid, relnamespace from pg_class c
  where relkind = 'r' and relnamespace = (select oid from pg_namespace where nspname = {{schema_name}})
)
select quote_ident(rolname), not exists (select from tables where has_table_privilege(r.oid, tables.oid, 'insert'))
from pg_roles r
where rolcanlogin and not rolsuper and not pg_has_role(r.oid, 'pg_read_all_data', 'usage')
  and (select bool_and(has_schema_privilege(r.oid, relnamespace, 'usage') and has_table_privilege(r.oid, oid, 'select'))
       from tables)
  and (select bool_and(has_schema_privilege(r.oid, relnamespace, 'usage') and has_table_privilege(r.oid, oid, 'select'))
       from ours) is not true
order by 1
