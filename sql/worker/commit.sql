-- Ends a batch and renews the leader's term. Only a tick moves the clock.
update {{schema}}.worker
set expires = clock_timestamp() + {{term}}::interval, positions = {{positions}},
    report = coalesce({{report}}, report), clock = case when {{tick}} then now() else clock end;
commit
