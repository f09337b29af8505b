-- Writes the canary if it is gone. A restored dump brings its value back, but in a table with a new oid.
insert into {{schema}}.canary select where not exists (select from {{schema}}.canary) on conflict do nothing;
select concat_ws('-', system_identifier, pg_database.oid, extract(epoch from pg_postmaster_start_time()),
                 canary.tableoid, canary.value)
from pg_control_system(), pg_database, {{schema}}.canary
where datname = current_database()
