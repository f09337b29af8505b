-- A transaction that is still open, and whose triggers could not write the log. Its commit will leave no trace.
select coalesce('process ' || pid, 'a prepared transaction') from pg_locks
where locktype = 'advisory' and (classid, objid, objsubid) = (hashtext({{schema_name}})::oid, 1::oid, 2)
  and database = (select oid from pg_database where datname = current_database())
order by pid limit 1
