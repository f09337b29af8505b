-- Comes before identity.sql, which needs a canary.
insert into {{schema}}.canary (prepared)
select array(select transaction from pg_prepared_xacts where database = current_database())
where not exists (select from {{schema}}.canary);
-- This waits for a TRUNCATE, which a snapshot cannot hide, and holds off the next until we have drained.
select from {{schema}}.log limit 0;
