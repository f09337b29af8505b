-- Whether our schema is there, whether this role has the worker's rights in it, and whether it has a ledger.
select count(c.oid) > 0,
       bool_and(has_schema_privilege(n.oid, 'usage') and has_table_privilege(c.oid, privilege)),
       bool_or(exists (select from pg_attribute
                       where attrelid = c.oid and attname = 'number' and atttypid = 'integer'::regtype))
from (values ('migrations', 'select'), ('worker', 'select'), ('worker', 'update'), ('canary', 'select'),
             ('canary', 'insert'), ('log', 'select'), ('log', 'delete')) as needed(name, privilege)
join pg_namespace n on nspname = {{schema_name}}
join pg_class c on relnamespace = n.oid and relname = name::name
