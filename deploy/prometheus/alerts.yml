# docs/monitoring.md has a remedy for each alert. Scrape each site's workers as a job of their own.
groups:
  - name: unstale
    rules:
      - alert: UnstaleNoLeader
        # By way of the past, so that a job whose workers have all vanished is still named.
        expr: |
          group by (job) (last_over_time(unstale_leader[1d])) unless on (job) unstale_leader == 1
          or absent_over_time(unstale_leader[1d])
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No worker is leading, so the site gets all requests and the change log grows.

      - alert: UnstaleCacheUnconfirmed
        expr: time() - max by (job) (unstale_last_confirmed_timestamp_seconds) > 15
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The workers are up, but none is confirming the cache to readers.

      - alert: UnstaleWorkerNotReady
        expr: unstale_ready == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Worker {{ $labels.instance }} is behind, or cannot show that a write is logged and reaches Redis."

      - alert: UnstaleBacklogOld
        expr: max by (job) (unstale_backlog_age_seconds) > 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The oldest change in the log has waited {{ $value | humanizeDuration }}."

      - alert: UnstaleSlowInvalidation
        expr: |
          histogram_quantile(0.9, sum by (job, le) (rate(unstale_invalidation_lag_seconds_bucket[5m]))) > 2.5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "One batch in ten takes over {{ $value | humanizeDuration }} from write to dropped page."

      - alert: UnstaleRouteDrift
        expr: max by (job, route) (unstale_route_drift) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.route }} is not cached, because its triggers or queries no longer fit the tables."

      - alert: UnstaleStalePages
        # A counter's series begins at its first event, which increase() cannot see.
        expr: |
          group by (job, route) (
            increase(unstale_notices_total{reason="missed-input"}[1h]) > 0
            or unstale_notices_total{reason="missed-input"} > 0 unless unstale_notices_total offset 1h
          )
        labels: { severity: critical }
        annotations:
          summary: "A page of {{ $labels.route }} changed with no commit to explain it. It reads something unseen, or differs on every render."

      - alert: UnstaleForgottenReads
        expr: |
          group by (job, route) (
            increase(unstale_forgotten_reads_total[1h]) > 0
            or unstale_forgotten_reads_total > 0 unless unstale_forgotten_reads_total offset 1h
          )
        labels: { severity: warning }
        annotations:
          summary: "A render of {{ $labels.route }} read something that its queries do not cover."

      - alert: UnstaleFrequentFlushes
        expr: sum by (job, cause) (increase(unstale_flushes_total[1h])) > 2
        # Longer than one flush of a Cluster's many shards takes to leave the window.
        for: 65m
        labels: { severity: warning }
        annotations:
          summary: "The cache keeps being emptied, with the cause {{ $labels.cause }}."

      - alert: UnstaleRedisFull
        expr: max by (job) (unstale_redis_full) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Redis has no room left, so no page is stored.

      - alert: UnstaleLookupsFailing
        expr: sum by (job, table) (rate(unstale_widenings_total{cause=~"timeout|error"}[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Changes to {{ $labels.table }} drop too many pages, because a lookup is slow or fails."

      - alert: UnstaleRefreshesFailing
        expr: |
          sum by (job) (rate(unstale_refreshes_total{outcome="failed"}[10m]))
          / sum by (job) (rate(unstale_refreshes_total[10m])) > 0.5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the worker's refreshes fail, so visitors wait for renders."

      - alert: UnstaleRefreshQueueOld
        # Refreshes are paid for with hits, so on a site that has none they rightly wait.
        expr: |
          max by (job) (unstale_refresh_queue_age_seconds) > 600
          and on (job) sum by (job) (rate(unstale_requests_total{result="hit"}[10m])) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The next refresh has waited {{ $value | humanizeDuration }}, so visitors wait for renders."

      - alert: UnstaleServingThroughOutage
        expr: sum by (job) (rate(unstale_requests_total{reason="outage"}[5m])) > 0
        for: 6m
        labels: { severity: critical }
        annotations:
          summary: The site is failing, and visitors are being given its last pages.

      - alert: UnstaleEdgeNotPurged
        expr: max by (job) (unstale_edge_wait_seconds) > 60
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: Purges are failing, so an edit takes up to max_staleness to show at the edge.

      - alert: UnstaleReplicaBehind
        expr: max by (job) (unstale_replica_wait_seconds) > 30
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: A read replica is behind, so pages that have changed are not stored again.

      - alert: UnstaleReadersWithoutRedis
        expr: |
          sum by (job) (rate(unstale_reader_requests_total{reason="unavailable"}[5m]))
          / sum by (job) (rate(unstale_reader_requests_total[5m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests go to the site because Redis does not answer."
