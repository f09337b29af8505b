-- Takes the lead if no one has it, or the leader's term has run out.
set local synchronous_commit = off;
set local lock_timeout = '500ms';
-- A crash or a TRUNCATE leaves no row, and a restored dump adds one. A new row has no positions, and that
-- flushes the cache.
do $$ begin
  if (select count(*) from {{schema}}.worker) <> 1 then perform {{schema}}.reset_worker(); end if;
end $$;

update {{schema}}.worker set leader = {{me}}, host = {{host}}, expires = now() + {{term}}::interval
where ctid = (select ctid from {{schema}}.worker
              where leader = {{me}} or expires is null or expires < now()
                 -- The clock has been set back, or this is another server now.
                 or expires > clock_timestamp() + {{term}}::interval
              limit 1 for update skip locked)
returning leader
