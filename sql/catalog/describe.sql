select name, to_json(array({{columns}}))::text
from unnest({{names}}) as name, parse_ident(name) as parts, pg_namespace n, pg_class c
where n.nspname = parts[1]::name and c.relnamespace = n.oid and c.relname = parts[2]::name
