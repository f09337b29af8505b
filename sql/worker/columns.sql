-- The columns of the given relations, each with its type's output function. A domain has its base type's.
select name, c.relkind::text, a.attname, p.proname, a.attgenerated = 'v',
       -- Only B-trees: other kinds of index are for documents and long texts.
       exists (select from pg_index join pg_class i on i.oid = indexrelid join pg_am on pg_am.oid = i.relam
               where indrelid = c.oid and amname = 'btree' and a.attnum = any (indkey[0:indnkeyatts - 1]))
       or exists (select from pg_constraint where conrelid = c.oid and contype = 'f' and a.attnum = any (conkey))
from unnest({{names}}::text[]) as name
cross join parse_ident(name) as parts
join pg_namespace n on n.nspname = parts[1]::name
join pg_class c on c.relnamespace = n.oid and c.relname = parts[2]::name
left join pg_attribute a on a.attrelid = c.oid and a.attnum > 0 and not a.attisdropped
left join pg_type t on t.oid = a.atttypid
left join pg_proc p on p.oid = t.typoutput
order by a.attname
