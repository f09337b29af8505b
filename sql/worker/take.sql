-- Deletes and returns a chunk of the log, from a range of its pages. The chunk ends at a number of rows or of bytes.
-- It comes as one JSON array for each column, which is quicker both to make and to read than rows are.
with waiting as (
  select ctid as place, sum(size) over (rows unbounded preceding) - size as bytes_before
  from (
    select ctid, coalesce(octet_length(before), 0) + coalesce(octet_length(after), 0)
                 + 2 * coalesce(cardinality(changed), 0) as size
    from {{schema}}.log where {{pages}} limit {{rows}}
  ) as sized
), taken as (
  delete from {{schema}}.log
  where ctid = any (array(select place from waiting where bytes_before < {{bytes}}))
  returning *
)
select set_config('enable_seqscan', null, true),  -- back to its default, now that this has been planned
       pg_relation_size({{log_text}}) / current_setting('block_size')::integer,
       count(*) = {{rows}} or count(*) between 1 and (select count(*) - 1 from waiting),  -- whether there may be more
       {{oldest}},
       json_agg(relation)::text, json_agg(version)::text, json_agg(changed::text)::text,
       json_agg(before)::text, json_agg(after)::text
from taken
