-- Our trigger functions, each with the table that its comment names.
select proname, case when starts_with(description, '{"table":') then description::json ->> 'table'
                     else proname end as watched
from pg_proc, obj_description(oid, 'pg_proc') as description
where pronamespace = to_regnamespace({{schema_text}}) and starts_with(proname, 'capture_')
order by watched
