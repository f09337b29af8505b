-- Objects that initdb did not make have OIDs from 16384 up.
select json_build_object(
  'symbol', hook.symbol,
  'schema', n.nspname,
  'function', p.proname,
  'scalar', not exists (select from pg_type where oid = any(p.proargtypes) and typtype = 'c'))
from (
  select oprname::text, oprcode::oid from pg_operator where oid >= 16384
  union
  select case castcontext when 'i' then '' else '::' end, castfunc from pg_cast where oid >= 16384
) hook(symbol, function)
join pg_proc p on p.oid = hook.function
join pg_namespace n on n.oid = p.pronamespace
where not exists (select from pg_depend where classid = 'pg_proc'::regclass and objid = p.oid and deptype = 'e')
order by hook.symbol, n.nspname, p.proname
