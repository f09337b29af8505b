set local lock_timeout = '2s';
do $$ begin
  -- Where someone has closed the function to us, the catalog's word has to do.
  if has_function_privilege(to_regprocedure({{schema_text}} || '.try_logging()'), 'execute') then
    perform {{schema}}.try_logging();
  end if;
end $$;
select
