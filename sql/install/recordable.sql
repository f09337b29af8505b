-- The tables that a pattern in `[record] tables` can name.
select format('%I.%I', nspname, relname), nspname, relname, pg_table_is_visible(c.oid),
       relispartition or exists (select from pg_depend where classid = 'pg_class'::regclass and objid = c.oid
                                                         and deptype = 'e'),
       -- Whether this role may add triggers, or someone already has.
       pg_has_role(relowner, 'usage') and has_schema_privilege(n.oid, 'usage')
       or exists (select from pg_trigger where tgrelid = c.oid and starts_with(tgname, 'unstale_'))
from pg_class c
join pg_namespace n on n.oid = relnamespace
where relkind in ('r', 'p') and nspname !~ '^pg_|^information_schema$'
  and not exists (select from pg_class where relnamespace = n.oid and relname = 'canary' and nspname ~ '^unstale')
