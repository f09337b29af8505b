-- Installers take turns.
perform pg_advisory_xact_lock({{install_lock}});
-- While we wait for a table, the application waits behind us. So wait briefly, let go, and try again.
perform set_config('lock_timeout', '100ms', true);
for attempt in 1..{{attempts}} loop
  begin
{{work}}
    exit;
  exception when lock_not_available or deadlock_detected then
    if attempt = {{attempts}} then
      raise;
    end if;
    perform pg_sleep(0.1 + random() * 0.4);
  end;
end loop;
