declare
  item record;
  signatures text;
  first boolean := true;
begin
  for item in select * from ({{functions}}) as functions where {{unwanted}} loop
    -- Holding one table while waiting for the next could deadlock the application.
    if not first then
      commit;
    end if;
    first := false;
{{transaction}}
  end loop;
end
