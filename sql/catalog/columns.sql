-- The columns of the relation `c` in the query around this one.
select json_build_object(
  'name', a.attname,
  'type', format_type(t.oid, -1),
  'base', case when t.typtype = 'e' then 'enum'
               when t.typnamespace = 'pg_catalog'::regnamespace or (t.typname = 'citext' and t.typtype = 'b') then t.typname
               else '' end,
  'collation', case when l.collname <> 'default'
               then l.collnamespace::regnamespace || '.' || quote_ident(l.collname) end,
  'deterministic', coalesce(l.collisdeterministic, true),
  'bytewise', coalesce(case l.collprovider
    when 'c' then l.collcollate in ('C', 'POSIX')
    when 'd' then (select datcollate in ('C', 'POSIX')
                     and to_jsonb(d) ->> 'datlocprovider' is distinct from 'i'
                   from pg_database d where datname = current_database()) end, false),
  'output', (select proname from pg_proc where oid = t.typoutput),
  -- Only B-trees: other kinds of index are for documents and long texts.
  'keyed', exists (select from pg_index join pg_class i on i.oid = indexrelid join pg_am on pg_am.oid = i.relam
                   where indrelid = c.oid and amname = 'btree' and a.attnum = any (indkey[0:indnkeyatts - 1]))
        or exists (select from pg_constraint where conrelid = c.oid and contype = 'f' and a.attnum = any (conkey)),
  'virtual', (select pg_get_expr(adbin, adrelid) from pg_attrdef
              where adrelid = c.oid and adnum = a.attnum and a.attgenerated = 'v'))
from pg_attribute a
left join pg_collation l on l.oid = a.attcollation
cross join lateral (
  with recursive under as (
    select oid, typname, typtype, typnamespace, typbasetype, typoutput from pg_type where oid = a.atttypid
    union all
    select b.oid, b.typname, b.typtype, b.typnamespace, b.typbasetype, b.typoutput
    from pg_type b join under on b.oid = under.typbasetype)
  select * from under where typtype <> 'd') t
where a.attrelid = c.oid and a.attnum > 0 and not a.attisdropped
order by a.attnum
