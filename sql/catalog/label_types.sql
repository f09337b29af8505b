select json_build_array(name, format_type(t.oid, -1))
from pg_type t join pg_namespace n on n.oid = t.typnamespace,
     unnest(array[n.nspname || '.' || t.typname, case when pg_type_is_visible(t.oid) then t.typname end]) name
where (t.typtype = 'e' or (t.typname = 'citext' and t.typtype = 'b')) and name is not null
