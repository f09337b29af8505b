-- Deletes and returns a chunk of the log, from a range of its pages.
with taken as (
  delete from {{schema}}.log
  where ctid = any (array(select ctid from {{schema}}.log where {{pages}} limit {{limit}}))
  returning *
)
select pg_relation_size({{log_text}}) / current_setting('block_size')::integer,
       extract(epoch from min(at))::float8,
       json_agg(json_build_array(relation, version, array_to_string(changed, ''), before, after))::text
from taken
