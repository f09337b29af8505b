-- The rows written to each table since the statistics were reset, the most first. Partitions count for their root.
select format('%I.%I', nspname, relname), written
from (select coalesce(pg_partition_root(relid), relid) as root, sum(n_tup_ins + n_tup_upd + n_tup_del)::bigint as written
      from pg_stat_user_tables group by 1) counts
join pg_class c on c.oid = root
join pg_namespace n on n.oid = relnamespace
order by written desc, 1
