-- Opens a batch and locks the worker's row. Returns no row if this worker no longer leads.
begin isolation level repeatable read, read write;
{{settings}}
set local synchronous_commit = off;  -- a commit lost in a crash only means that the batch is applied again
set local lock_timeout = '500ms';    -- below deadlock_timeout, so that we give way before anyone else must
set local statement_timeout = '10s';
-- These two end the batch when the worker freezes. Where the second has no effect, guard.sql does its job.
set local idle_in_transaction_session_timeout = {{term}};
set local tcp_user_timeout = {{term}};
-- All at the start. Taken later, one could deadlock with a TRUNCATE of every table.
lock {{schema}}.log, {{schema}}.canary, {{schema}}.worker in access share mode;
select now(), current_setting('tcp_user_timeout') = '0' from {{schema}}.worker
where leader = {{me}} and (select count(*) from {{schema}}.worker) = 1
for update
