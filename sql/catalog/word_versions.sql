-- Words whose meaning rests on something other than a table or a function, each with a version of that.
select word, version
from (
  -- The configuration may be a default, or a value in a row, so any of them counts.
  select md5(concat(array(select concat(oid, xmin) from pg_ts_config order by oid),
                    array(select concat(oid, xmin) from pg_ts_dict order by oid),
                    (select concat(count(*), ' ', sum(hashtext(concat(mapcfg, ' ', xmin)))) from pg_ts_config_map)))
) as text_search(version),
unnest(array['@@', '@@@', 'to_tsvector', 'json_to_tsvector', 'jsonb_to_tsvector', 'to_tsquery', 'plainto_tsquery',
             'phraseto_tsquery', 'websearch_to_tsquery', 'ts_headline', 'ts_lexize', 'unaccent']) as word
union all
select collname::text, concat(oid, ' ', xmin) from pg_collation where oid >= 16384
