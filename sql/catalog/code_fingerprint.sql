-- No query can call a trigger function, such as ours.
select proname::text, concat(oid, ' ', xmin) from pg_proc
where oid >= 16384 and prorettype <> 'trigger'::regtype
union all
select '', concat(oid, ' ', xmin) from pg_operator where oid >= 16384
union all
select '', concat(oid, ' ', xmin) from pg_cast where oid >= 16384
union all
select relname::text, array_agg(c.oid order by c.oid)::text
from pg_class c join pg_namespace n on n.oid = c.relnamespace
where cardinality(current_schemas(false)) > 1 and n.nspname = any(current_schemas(false))
group by relname having count(*) > 1
union all
({{words}})
