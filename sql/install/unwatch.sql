declare
  item record;
  first boolean := true;
begin
  for item in
    select oid, obj_description(oid, 'pg_proc')::json ->> 'table' as watched from pg_proc
    where pronamespace = to_regnamespace({{schema_text}}) and starts_with(proname, 'capture_')
      and {{unwanted}}
  loop
    -- Holding one table while waiting for the next could deadlock the application.
    if not first then
      commit;
    end if;
    first := false;
{{transaction}}
  end loop;
end
