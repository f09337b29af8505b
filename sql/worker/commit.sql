-- The last statement of a batch. It renews the leader's term. Only a tick, $3, moves the clock.
update {{schema}}.worker
set expires = clock_timestamp() + {{term}}::interval, positions = $1::jsonb,
    report = coalesce($2::jsonb, report), clock = case when $3::boolean then now() else clock end
