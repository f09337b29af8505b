-- After a failover or a restore, a replica can be far ahead in a history that was abandoned. So its position
-- counts only if it has the mark that we set on the primary. Recovery from a backend's crash keeps the start
-- time, but resets the statistics.
select pg_is_in_recovery(), last_value, coalesce(pg_last_wal_replay_lsn() - '0/0', 0),
       concat(extract(epoch from pg_postmaster_start_time()), '/',
              (select extract(epoch from stats_reset) from pg_stat_archiver))
from {{schema}}.history
