-- Takes the lead if no one has it, or the leader's term has run out. It never waits for a batch.
set local synchronous_commit = off;
update {{schema}}.worker set leader = {{me}}, host = {{host}}, expires = now() + {{term}}::interval
where ctid = (select ctid from {{schema}}.worker
              where leader = {{me}} or expires is null or expires < now()
                 -- The clock has been set back, or this is another server now.
                 or expires > clock_timestamp() + {{term}}::interval
              for update skip locked)
returning leader
