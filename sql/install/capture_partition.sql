-- Version {{version}}
declare
  nothing boolean;
begin
  -- Checks that both functions may be called, and runs neither. Only damage that the worker can see in the
  -- catalog lets a write pass unlogged.
  begin
    nothing := case when nothing then {{function}}({{function}}(old), null, null, null, null) end;
  exception when syntax_error_or_access_rule_violation or invalid_schema_name then
    perform {{went_unlogged}};
    return nothing;
  end;
  if {{function}}({{function}}(old), {{function}}(new), tg_op, tg_relid, false) then
    perform {{function}}(old, new, tg_op, tg_relid, true);
  end if;
  return nothing;
end
