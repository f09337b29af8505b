-- Opens a batch. lead.sql follows.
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
