-- Opens a batch and locks the worker's row. Returns no row if another worker leads.
begin isolation level repeatable read, read write;
set local synchronous_commit = off;  -- a commit lost in a crash only means that the batch is applied again
set local lock_timeout = '1s';
set local statement_timeout = '10s';
set local jit = off;
-- These two free the row when its holder freezes.
set local idle_in_transaction_session_timeout = {{term}};
set local tcp_user_timeout = {{term}};
select now() from {{schema}}.worker where leader = {{me}} for update
