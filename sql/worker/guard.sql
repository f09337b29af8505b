-- Waits for unstale's batch to end, and ends it if its worker has stopped reading an answer.
set transaction isolation level read committed;
{{settings}}
set local lock_timeout = '500ms';
do $$
declare
  stuck_on timestamptz;  -- the start of the statement whose answer is not being read
  seen timestamptz;
  since timestamptz;
begin
  loop
    begin
      perform pg_advisory_xact_lock_shared({{key}});
      return;
    exception when lock_not_available then
      perform pg_stat_clear_snapshot();
      select query_start into seen from pg_stat_activity where pid = {{pid}} and wait_event = 'ClientWrite';
      if (seen = stuck_on) is not true then
        stuck_on := seen;
        since := clock_timestamp();
      elsif clock_timestamp() > since + {{term}}::interval then
        perform pg_terminate_backend({{pid}});
      end if;
    end;
  end loop;
end
$$
