"""promtool runs the alert rules over made-up series, one sample a minute."""

import subprocess
from pathlib import Path

import pytest
import yaml

RULES = Path(__file__).parents[2] / "deploy/prometheus/alerts.yml"

HEALTHY = {
    "unstale_leader": "1x120",
    "unstale_ready": "1x120",
    "unstale_last_confirmed_timestamp_seconds": "0+60x120",
    "unstale_backlog_age_seconds": "0x120",
    "unstale_replica_wait_seconds": "0x120",
    'unstale_invalidation_lag_seconds_bucket{le="2.5"}': "0+100x120",
    'unstale_invalidation_lag_seconds_bucket{le="5"}': "0+100x120",
    'unstale_invalidation_lag_seconds_bucket{le="+Inf"}': "0+100x120",
    'unstale_route_drift{route="/"}': "0x120",
    "unstale_refresh_queue_age_seconds": "0x120",
    'unstale_requests_total{route="/", result="hit"}': "0+100x120",
    # Long over.
    'unstale_requests_total{route="/", reason="outage"}': "1x120",
    'unstale_forgotten_reads_total{route="/"}': "1x120",
    'unstale_notices_total{route="/", reason="missed-input"}': "1x120",
    'unstale_notices_total{route="/", reason="no-agent"}': "0+1x120",
    "unstale_redis_full": "0x120",
    "unstale_edge_wait_seconds": "12x120",  # for a rate limit
    # One restart of a Cluster.
    'unstale_flushes_total{cause="lost"}': "16x70 32x50",
    'unstale_widenings_total{table="t", cause="bulk"}': "0+1x120",
    'unstale_refreshes_total{route="/", outcome="stored"}': "0+10x120",
    'unstale_refreshes_total{route="/", outcome="failed"}': "0+1x120",
    'unstale_reader_requests_total{route="/", result="hit"}': "0+100x120",
}
FAULTS = [
    ("UnstaleNoLeader", "unstale_leader", "1x100 0x20"),
    ("UnstaleNoLeader", "unstale_leader", "1x100 stale"),
    ("UnstaleNoLeader", "unstale_leader", "_x120"),
    ("UnstaleCacheUnconfirmed", "unstale_last_confirmed_timestamp_seconds", "0+60x100 6000x20"),
    ("UnstaleWorkerNotReady", "unstale_ready", "1x100 0x20"),
    ("UnstaleBacklogOld", "unstale_backlog_age_seconds", "0x100 0+60x20"),
    ("UnstaleSlowInvalidation", 'unstale_invalidation_lag_seconds_bucket{le="2.5"}', "0+50x120"),
    ("UnstaleRouteDrift", 'unstale_route_drift{route="/"}', "0x100 1x20"),
    ("UnstaleForgottenReads", 'unstale_forgotten_reads_total{route="/"}', "1x100 2x20"),
    ("UnstaleForgottenReads", 'unstale_forgotten_reads_total{route="/"}', "_x100 1x20"),
    ("UnstaleStalePages", 'unstale_notices_total{route="/", reason="missed-input"}', "1x100 2x20"),
    ("UnstaleStalePages", 'unstale_notices_total{route="/", reason="missed-input"}', "_x100 1x20"),
    ("UnstaleRedisFull", "unstale_redis_full", "0x100 1x20"),
    ("UnstaleFrequentFlushes", 'unstale_flushes_total{cause="lost"}', "0+0.2x120"),
    ("UnstaleLookupsFailing", 'unstale_widenings_total{table="t", cause="timeout"}', "0+1x120"),
    ("UnstaleRefreshesFailing", 'unstale_refreshes_total{route="/", outcome="failed"}', "0+20x120"),
    ("UnstaleRefreshQueueOld", "unstale_refresh_queue_age_seconds", "0x60 0+60x60"),
    ("UnstaleServingThroughOutage", 'unstale_requests_total{route="/", reason="outage"}', "1x100 1+50x20"),
    ("UnstaleEdgeNotPurged", "unstale_edge_wait_seconds", "0x100 0+60x20"),
    ("UnstaleReplicaBehind", "unstale_replica_wait_seconds", "0x100 0+60x20"),
    ("UnstaleReadersWithoutRedis", 'unstale_reader_requests_total{reason="unavailable"}', "0+20x120"),
]


def expect_firing(folder, series, alerts):
    check = {
        "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "120m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts],
    }
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}
    (folder / "test.yml").write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [test]}))
    done = subprocess.run(["promtool", "test", "rules", folder / "test.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_healthy_deployment_fires_no_alert(tmp_path):
    expect_firing(tmp_path, HEALTHY, [])


@pytest.mark.parametrize(("alert", "series", "values"), FAULTS)
def test_a_fault_fires_its_alert_and_no_other(tmp_path, alert, series, values):
    expect_firing(tmp_path, HEALTHY | {series: values}, [alert])


def test_every_alert_is_seen_to_fire_and_has_a_remedy():
    alerts = {rule["alert"] for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]}
    manual = (RULES.parents[2] / "docs/monitoring.md").read_text()
    assert alerts == {fault[0] for fault in FAULTS}
    assert {alert for alert in alerts if f"| `{alert}` |" not in manual} == set()
