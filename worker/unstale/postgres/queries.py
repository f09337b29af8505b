"""The catalog's SQL. Each row is one value, most often JSON in the shape of a class in `objects`."""

from typing import Final

_SYSTEM: Final = "(n.nspname ~ '^pg_' or n.nspname = 'information_schema')"
_READABLE: Final = "c.relkind in ('r', 'p', 'v', 'm', 'f', 'S') and c.relpersistence <> 't'"
_IS_CITEXT: Final = "(t.typname = 'citext' and t.typtype = 'b')"

LISTING: Final = f"""
select json_build_array(n.nspname, c.relname, not {_SYSTEM} and c.relkind <> 'S')
from pg_class c join pg_namespace n on n.oid = c.relnamespace
where {_READABLE}
"""

RELATIONS: Final = f"""
select json_build_object(
  'name', quote_ident(n.nspname) || '.' || quote_ident(c.relname),
  'schema', n.nspname,
  'short', c.relname,
  'visible', pg_table_is_visible(c.oid),
  'kind', case
    when {_SYSTEM} then 'system catalog'
    when c.relkind = 'v' then 'view'
    when c.relkind = 'm' then 'materialized view'
    when c.relkind = 'S' then 'sequence'
    when exists (
      with recursive family(oid) as (
        select c.oid union select inhrelid from pg_inherits join family on inhparent = family.oid)
      select from family join pg_foreign_table on ftrelid = family.oid) then 'foreign table'
    else 'table' end,
  'columns', array(
    select json_build_object(
      'name', a.attname,
      'type', format_type(t.oid, -1),
      'base', case when t.typtype = 'e' then 'enum'
                   when t.typnamespace = 'pg_catalog'::regnamespace or {_IS_CITEXT} then t.typname
                   else '' end,
      'collation', case when l.collname <> 'default'
                   then l.collnamespace::regnamespace || '.' || quote_ident(l.collname) end,
      'deterministic', coalesce(l.collisdeterministic, true),
      'bytewise', coalesce(case l.collprovider
        when 'c' then l.collcollate in ('C', 'POSIX')
        when 'd' then (select datcollate in ('C', 'POSIX')
                         and to_jsonb(d) ->> 'datlocprovider' is distinct from 'i'
                       from pg_database d where datname = current_database()) end, false),
      'virtual', (select pg_get_expr(adbin, adrelid) from pg_attrdef
                  where adrelid = c.oid and adnum = a.attnum and a.attgenerated = 'v'))
    from pg_attribute a
    left join pg_collation l on l.oid = a.attcollation
    cross join lateral (
      with recursive under as (
        select oid, typname, typtype, typnamespace, typbasetype from pg_type where oid = a.atttypid
        union all
        select b.oid, b.typname, b.typtype, b.typnamespace, b.typbasetype
        from pg_type b join under on b.oid = under.typbasetype)
      select * from under where typtype <> 'd') t
    where a.attrelid = c.oid and a.attnum > 0 and not a.attisdropped
    order by a.attnum),
  'definition', case when c.relkind = 'v' then pg_get_viewdef(c.oid) end,
  'row_security', c.relrowsecurity,
  'policies', array(
    select pg_get_expr(polqual, polrelid) from pg_policy
    where polrelid = c.oid and c.relrowsecurity and polcmd in ('r', '*') and polqual is not null
    order by polname),
  'unique', array(
    select to_json(array(
      select attname from pg_attribute
      where attrelid = c.oid and attnum = any((i.indkey::int2[])[0:i.indnkeyatts - 1])))
    from pg_index i
    where i.indrelid = c.oid and i.indisunique and i.indexprs is null and i.indpred is null),
  'indexed', array(
    select a.attname from pg_index i join pg_attribute a on a.attrelid = c.oid
    where i.indrelid = c.oid and i.indisvalid and (a.attnum = i.indkey[0] or i.indkey[0] = 0
      and a.attname::text = any(regexp_split_to_array(pg_get_indexdef(i.indexrelid, 1, true), '\\W+')))))
from pg_class c join pg_namespace n on n.oid = c.relnamespace
where c.relname = %s and {_READABLE}
order by n.nspname
"""

_FROM_EXTENSION: Final = (
    "exists (select from pg_depend where classid = 'pg_proc'::regclass and objid = p.oid and deptype = 'e')"
)

FUNCTIONS: Final = f"""
select json_build_object(
  'name', p.proname,
  'schema', n.nspname,
  'visible', n.nspname = any(current_schemas(true)),
  'version', p.xmin::text,
  'language', case when p.prokind = 'a' then 'sql' else l.lanname end,
  'volatility', p.provolatile,
  'returns_set', p.proretset,
  'takes_row', exists (select from pg_type where oid = p.proargtypes[0] and typtype in ('c', 'p')),
  'extension', {_FROM_EXTENSION},
  'own_path', exists (select from unnest(p.proconfig) setting where setting ~ '^search_path='),
  'body', case when n.nspname = 'pg_catalog' and p.oid < 16384 then '' else concat_ws(e'\\n',
    pg_get_expr(p.proargdefaults, 0),
    case when p.prokind = 'a' then (
      select string_agg(part || '()', ' ')
      from pg_aggregate, unnest(array[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn,
                                      aggmfinalfn]) part
      where aggfnoid = p.oid and part >= 16384::oid)
    else coalesce(pg_get_function_sqlbody(p.oid), p.prosrc) end) end)
from pg_proc p join pg_namespace n on n.oid = p.pronamespace join pg_language l on l.oid = p.prolang
where p.proname = any(%s::name[]) and p.prokind <> 'p'
order by n.nspname, p.proname, pg_get_function_identity_arguments(p.oid)
"""

# Objects that initdb did not make have OIDs from 16384 up.
HOOKS: Final = f"""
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
where not {_FROM_EXTENSION}
order by hook.symbol, n.nspname, p.proname
"""

# No query can call a trigger function, such as ours.
CODE_FINGERPRINT: Final = """
select proname::text, concat(oid, ' ', xmin) from pg_proc
where oid >= 16384 and prorettype <> 'trigger'::regtype
union all
select '', concat(oid, ' ', xmin) from pg_operator where oid >= 16384
union all
select '', concat(oid, ' ', xmin) from pg_cast where oid >= 16384
union all
select relname::text, array_agg(c.oid order by c.oid)::text
from pg_class c join pg_namespace n on n.oid = c.relnamespace
where cardinality(current_schemas(false)) > 1 and n.nspname = any(current_schemas(false))
group by relname having count(*) > 1
"""

LABEL_TYPES: Final = f"""
select json_build_array(name, format_type(t.oid, -1))
from pg_type t join pg_namespace n on n.oid = t.typnamespace,
     unnest(array[n.nspname || '.' || t.typname, case when pg_type_is_visible(t.oid) then t.typname end]) name
where (t.typtype = 'e' or {_IS_CITEXT}) and name is not null
"""
