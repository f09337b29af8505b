signatures := (select string_agg(oid::regprocedure::text, ', ') from pg_proc
               where pronamespace = to_regnamespace({{schema_text}}) and proname = item.proname);
if signatures is not null then
  execute format('drop function %s cascade', signatures);
  raise info 'removed triggers from %', item.watched;
end if;
