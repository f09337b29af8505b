select json_build_object(
  'name', p.proname,
  'schema', n.nspname,
  'visible', n.nspname = any(current_schemas(true)),
  'version', p.xmin::text,
  'language', case when p.prokind = 'a' then 'sql' else l.lanname end,
  'volatility', p.provolatile,
  'returns_set', p.proretset,
  'takes_row', exists (select from pg_type where oid = p.proargtypes[0] and typtype in ('c', 'p')),
  'extension', exists (select from pg_depend where classid = 'pg_proc'::regclass and objid = p.oid and deptype = 'e'),
  'own_path', exists (select from unnest(p.proconfig) setting where setting ~ '^search_path='),
  'body', case when n.nspname = 'pg_catalog' and p.oid < 16384 then '' else concat_ws(e'\n',
    pg_get_expr(p.proargdefaults, 0),
    case when p.prokind = 'a' then (
      select string_agg(part || '()', ' ')
      from pg_aggregate, unnest(array[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn,
                                      aggmfinalfn]) part
      where aggfnoid = p.oid and part >= 16384::oid)
    else coalesce(pg_get_function_sqlbody(p.oid), p.prosrc) end) end)
from pg_proc p join pg_namespace n on n.oid = p.pronamespace join pg_language l on l.oid = p.prolang
where p.proname = any({{names}}::name[]) and p.prokind <> 'p'
order by n.nspname, p.proname, pg_get_function_identity_arguments(p.oid)
