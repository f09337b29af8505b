if exists (select from pg_proc where oid = item.oid) then
  execute format('drop function %s cascade', item.oid::regprocedure);
  raise info 'removed triggers from %', item.watched;
end if;
