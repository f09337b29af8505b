-- The sessions that hold a lock on a table or on its partitions: writers first, then the oldest.
with recursive tree(oid) as (
  select to_regclass({{table}})::oid
  union
  select inhrelid from pg_inherits join tree on inhparent = tree.oid
)
select coalesce('process ' || pid, 'a prepared transaction')
       || coalesce(' (' || nullif(concat_ws(', ', usename, nullif(application_name, ''),
                                            nullif(backend_type, 'client backend'), state,
                                            'open for ' || date_trunc('second', now() - xact_start)), '') || ')', '')
from pg_locks
left join pg_stat_activity using (pid)
where relation in (select oid from tree) and granted and pid is distinct from pg_backend_pid()
  and database = (select oid from pg_database where datname = current_database())
group by 1
order by bool_and(mode in ('AccessShareLock', 'RowShareLock')), min(xact_start)
limit 3
