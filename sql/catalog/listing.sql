select json_build_array(n.nspname, c.relname, not (n.nspname ~ '^pg_' or n.nspname = 'information_schema') and c.relkind <> 'S')
from pg_class c join pg_namespace n on n.oid = c.relnamespace
where c.relkind in ('r', 'p', 'v', 'm', 'f', 'S') and c.relpersistence <> 't'
