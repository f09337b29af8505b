-- It fails as the real INSERT would, and its lock holds off any ALTER or DROP until we are done.
insert into {{schema}}.log (at, relation, version, changed, before, after)
select null::timestamp with time zone, null::pg_catalog.text, null::pg_catalog.text, null::boolean[],
       null::pg_catalog.text, null::pg_catalog.text
where false;
