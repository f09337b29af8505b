-- The names of our triggers' functions, each with the table that its comment names.
select proname, coalesce(min(case when starts_with(description, '{"table":') then description::json ->> 'table' end),
                         proname) as watched
from pg_proc, obj_description(oid, 'pg_proc') as description
where pronamespace = to_regnamespace({{schema_text}}) and starts_with(proname, 'capture_')
group by proname
order by watched
