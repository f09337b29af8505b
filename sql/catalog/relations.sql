select json_build_object(
  'name', quote_ident(n.nspname) || '.' || quote_ident(c.relname),
  'schema', n.nspname,
  'short', c.relname,
  'visible', pg_table_is_visible(c.oid),
  'kind', case
    when (n.nspname ~ '^pg_' or n.nspname = 'information_schema') then 'system catalog'
    when c.relkind = 'v' then 'view'
    when c.relkind = 'm' then 'materialized view'
    when c.relkind = 'S' then 'sequence'
    when exists (
      with recursive family(oid) as (
        select c.oid union select inhrelid from pg_inherits join family on inhparent = family.oid)
      select from family join pg_foreign_table on ftrelid = family.oid) then 'foreign table'
    else 'table' end,
  'columns', array({{columns}}),
  'definition', case when c.relkind = 'v' then pg_get_viewdef(c.oid) end,
  'row_security', c.relrowsecurity,
  'policies', array(
    select pg_get_expr(polqual, polrelid) from pg_policy
    where polrelid = c.oid and c.relrowsecurity and polcmd in ('r', '*') and polqual is not null
    order by polname),
  'unique', array(
    select to_json(array(
      select attname from pg_attribute
      where attrelid = c.oid and attnum = any((i.indkey::int2[])[0:i.indnkeyatts - 1])))
    from pg_index i
    where i.indrelid = c.oid and i.indisunique and i.indexprs is null and i.indpred is null),
  'indexed', array(
    select a.attname from pg_index i join pg_attribute a on a.attrelid = c.oid
    where i.indrelid = c.oid and i.indisvalid and (a.attnum = i.indkey[0] or i.indkey[0] = 0
      and a.attname::text = any(regexp_split_to_array(pg_get_indexdef(i.indexrelid, 1, true), '[^[:alnum:]_]+')))))
from pg_class c join pg_namespace n on n.oid = c.relnamespace
where c.relname = {{name}} and c.relkind in ('r', 'p', 'v', 'm', 'f', 'S') and c.relpersistence <> 't'
order by n.nspname
