-- What `connect` must know to make this session behave like any other.
with path as (
  select entry, position, case when name = '$user' then current_user::text else name end as name
  from unnest(string_to_array(current_setting('search_path'), ',')) with ordinality as path(entry, position),
       btrim(entry, ' "') as name
), kept as (
  -- A role that is named like our schema has it on its path, where our tables would hide the site's.
  select * from path
  where name !~ '^unstale(_|$)' or exists (
    select from pg_namespace n
    where nspname = name and not exists (select from pg_class where relnamespace = n.oid and relname = 'canary'))
)
select pg_backend_pid(),
       current_setting('default_transaction_read_only')::boolean and not pg_is_in_recovery(),
       case
         -- No query of the map's could be understood with an empty path, so take the database's.
         when not exists (select from kept where name not in ('', 'pg_catalog', 'pg_temp')) then coalesce((
           select substring(setting from '^search_path=(.*[^"].*)') from pg_db_role_setting, unnest(setconfig) as setting
           where setrole = 0 and setdatabase = (select oid from pg_database where datname = current_database())
             and starts_with(setting, 'search_path=')), 'public')
         when (select count(*) from kept) < (select count(*) from path) then
           (select string_agg(entry, ',' order by position) from kept)
       end
