-- A column that was added since `install` has no flag. Comparing whole rows reads every long value, so first
-- count the columns, in a row of NULLs. The regclass has Postgres count again after each change to the table.
if pg_catalog.has_schema_privilege((pg_catalog.parse_ident({{table_text}}))[1], 'usage') then
  if {{table_text}}::pg_catalog.regclass is not null
     and (row(0, (case when false then old end).*)::pg_catalog.text operator(pg_catalog.=) '(0{{commas}})') then
    return nothing;
  end if;
end if;
{{need_row_type}}
{{undo_ignored}}
if pg_catalog.record_image_eq(old, new) then
  return nothing;
end if;
