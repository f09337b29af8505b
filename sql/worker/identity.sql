select md5(concat_ws(' ',
  system_identifier, pg_database.oid, extract(epoch from pg_postmaster_start_time()),
  -- A restore brings the canary's value back, but in a new row.
  array(select concat(tableoid, xmin, value) from {{schema}}.canary order by 1),
  array(select transaction::text from pg_prepared_xacts, {{schema}}.canary
        where transaction = any (canary.prepared) order by 1),
  -- Our objects' versions. While one had another owner, name or grant, writes may have gone unlogged.
  (select concat(n.xmin, array(select m.xmin from pg_auth_members m join pg_class on relowner = member
                               where roleid = nspowner and pg_class.oid = {{log_text}}::regclass order by grantor))
   from pg_namespace n where nspname = {{schema_name}}),
  array(
    select concat(c.oid, c.xmin, pg_relation_filenode(c.oid),
                  array(select xmin from pg_attribute where attrelid = c.oid and attnum > 0 order by attnum),
                  array(select concat(t.xmin, p.xmin) from pg_trigger t join pg_proc p on p.oid = tgfoid
                        where tgrelid = c.oid order by t.oid))
    from pg_class c where c.oid in ({{log_text}}::regclass, ({{schema_text}} || '.canary')::regclass) order by c.oid),
  -- The defaults, of the database and of roles, that decide what a query reads or how its values look.
  array(select concat(setrole, setting) from pg_db_role_setting, unnest(setconfig) as setting
        where setdatabase in (0, pg_database.oid) and setting ~* ('^(search_path|role|timezone|datestyle|intervalstyle'
          '|extra_float_digits|bytea_output|lc_monetary|lc_numeric|lc_time|default_text_search_config)=')
        order by 1)))
from pg_control_system(), pg_database
where datname = current_database()
