-- Deletes and returns a chunk of the log, from a range of its pages. The chunk ends at a number of rows or of bytes.
-- The setting tells the log's own trigger that this is the worker, and not someone deleting by hand.
set local unstale.draining = on;
with waiting as (
  select ctid as place, sum(size) over (rows unbounded preceding) - size as bytes_before
  from (
    select ctid, coalesce(octet_length(before), 0) + coalesce(octet_length(after), 0)
                 + coalesce(cardinality(changed), 0) as size
    from {{schema}}.log where {{pages}} limit {{rows}}
  ) as sized
), taken as (
  delete from {{schema}}.log
  where ctid = any (array(select place from waiting where bytes_before < {{bytes}}))
  returning *
)
select pg_relation_size({{log_text}}) / current_setting('block_size')::integer,
       count(*) = {{rows}} or count(*) between 1 and (select count(*) - 1 from waiting),  -- whether there may be more
       {{oldest}},
       json_agg(json_build_array(relation, version, array_to_string(changed, ''), before, after))
         filter (where relation is not null)::text
from taken
