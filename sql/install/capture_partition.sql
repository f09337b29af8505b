-- Version {{version}}
declare
  nothing boolean;
begin
  begin
    nothing := case when nothing then {{function}}({{function}}(old), null, null, null, null) end;
  exception when others then
    perform {{went_unlogged}};
    return nothing;
  end;
  if {{function}}({{function}}(old), {{function}}(new), tg_op, tg_relid, false) then
    perform {{function}}(old, new, tg_op, tg_relid, true);
  end if;
  return nothing;
end
