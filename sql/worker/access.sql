-- How many of our tables are there, whether this role has the worker's rights on them, and whether row
-- security would hide their rows from it.
select count(distinct c.oid),
       bool_and(has_schema_privilege(n.oid, 'usage') and has_table_privilege(c.oid, privilege)),
       bool_or(row_security_active(c.oid))
from (values ('migrations', 'select'), ('worker', 'select'), ('worker', 'update'), ('canary', 'select'),
             ('canary', 'insert'), ('log', 'select'), ('log', 'delete')) as needed(name, privilege)
join pg_namespace n on nspname = {{schema_name}}
join pg_class c on relnamespace = n.oid and relname = name::name
