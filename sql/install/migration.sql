if applied < {{number}} then
{{source}}
  done := done || {{name}}::text;
end if;
