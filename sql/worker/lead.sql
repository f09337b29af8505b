-- Locks the worker's row. Returns no row if this worker no longer leads.
select now(), current_setting('tcp_user_timeout') = '0' from {{schema}}.worker
where leader = {{me}} and (select count(*) from {{schema}}.worker) = 1
for update
