declare
  item record;
  first boolean := true;
begin
  for item in
    select to_regprocedure(format('%s.%I()', {{schema_text}}, proname))::oid as oid, watched
    from ({{functions}}) as functions where {{unwanted}}
  loop
    -- Holding one table while waiting for the next could deadlock the application.
    if not first then
      commit;
    end if;
    first := false;
{{transaction}}
  end loop;
end
