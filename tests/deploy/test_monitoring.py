"""The Compose stack's commands as plain processes, with a real Prometheus that scrapes them."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import psycopg
import pytest
import yaml
from prometheus_client import REGISTRY

import unstale.reader.tally  # noqa: F401 (it fills REGISTRY)
from tests.edge.servers import Varnish, is_from_varnish
from tests.harness import plain_get
from tests.waiting import eventually
from unstale.daemon.metrics import Metrics
from unstale.demo.servers import Postgres, Redis, Server, free_port
from unstale.demo.site import MAP

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
PANELS = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
RULES = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]
# A healthy blog with no `origin` has nothing to show in these.
QUIET = {"Widenings", "Refreshes", "Pages served through an outage", "Notices", "Flushes"}
# Only the collectors know the labels of a metric that has no sample yet.
LABELS = {
    name: set(getattr(collector, "_labelnames", ()))
    for registry in (Metrics().registry, REGISTRY)
    for name, collector in registry._names_to_collectors.items()
}


def get(url, **params):
    return plain_get(url, params=params)


class Prometheus(Server):
    def __init__(self, targets):
        super().__init__()
        shutil.copytree(DEPLOY / "prometheus", self.folder, dirs_exist_ok=True)
        settings = (self.folder / "prometheus.yml").read_text()
        for old, new in {**targets, "15s": "1s", "5s": "500ms"}.items():
            settings = settings.replace(old, new)
        (self.folder / "prometheus.yml").write_text(settings)

    def command(self):
        files = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        return ["prometheus", *files, f"--web.listen-address=127.0.0.1:{self.port}"]

    def ping(self):
        if not answers(f"http://127.0.0.1:{self.port}/-/ready"):
            raise OSError("not ready")

    def ask(self, what, **params):
        answer = get(f"http://127.0.0.1:{self.port}/api/v1/{what}", **params).json()
        assert answer["status"] == "success", answer
        return answer["data"]

    def query(self, expression):
        for variable, value in {"$job": "unstale", "$__rate_interval": "5m"}.items():
            expression = expression.replace(variable, value)
        return self.ask("query", query=expression)["result"]


def answers(url):
    try:
        return get(url).is_success
    except httpx.TransportError:
        return False


@pytest.fixture
def stack(tmp_path):
    """Yields Prometheus, the URLs of the site and of Varnish, and a connection to its database."""
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    default = json.loads(re.search(r"^CMD (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[1])
    here = {"0.0.0.0": "127.0.0.1"} | {port: str(free_port()) for port in ("9410", "8400", "6081")}
    worker, site, varnish = (f"127.0.0.1:{here[port]}" for port in ("9410", "8400", "6081"))
    path = tmp_path / "unstale.toml"
    path.write_text((DEPLOY / path.name).read_text().replace("varnish:6081", varnish))
    with ExitStack() as stack:
        prometheus = stack.enter_context(Prometheus({"worker:9410": worker, "site:8400": site}))
        database_url, redis_url = (stack.enter_context(server()).url() for server in (Postgres, Redis))
        env = os.environ | services["worker"]["environment"]
        env |= {"DATABASE_URL": database_url, "REDIS_URL": redis_url, "UNSTALE_CONFIG": str(path)}

        def start(name):
            words = [*services[name].get("entrypoint", ["unstale"]), *services[name].get("command", default)]
            words = [":".join(here.get(part, part) for part in word.split(":")) for word in words]
            process = stack.enter_context(subprocess.Popen([sys.executable, "-m", *words], env=env))
            stack.callback(process.kill)
            return process

        db = stack.enter_context(psycopg.connect(database_url, autocommit=True))
        db.execute(MAP.with_name("blog.sql").read_bytes())
        assert start("install").wait() == 0
        (line,) = services["vcl"]["command"]
        words = line.partition(" > ")[0].replace("site:8400", site).split()
        vcl = subprocess.check_output([sys.executable, "-m", *words], env=env, text=True)
        server = Varnish(vcl, services["varnish"]["environment"]["UNSTALE_EDGE_TOKEN"])
        server.port = int(here["6081"])
        stack.enter_context(server)
        start("worker")
        start("site")
        eventually(lambda: answers(f"http://{worker}/readyz") and answers(f"http://{site}/metrics"), 60)
        yield prometheus, f"http://{site}", f"http://{varnish}", db


def expressions():
    return [rule["expr"] for rule in RULES] + [t["expr"] for panel in PANELS for t in panel["targets"]]


def metrics_in(expression):
    return set(re.findall(r"\b(?:unstale|process)_\w+", expression))


def test_every_panel_and_alert_runs_on_what_prometheus_scrapes(stack):
    prometheus, site, varnish, db = stack
    eventually(lambda: len(prometheus.query("up == 1")) == 2, 60)

    def empty_panels():
        for path in ("/", "/", "/no-route", "/?token=1"):
            plain_get(site + path)
        db.execute("update posts set title = title || '.' where slug = 'rye'")
        return {p["title"] for p in PANELS if not all(prometheus.query(t["expr"]) for t in p["targets"])}

    eventually(lambda: empty_panels() <= QUIET, 60)

    eventually(lambda: is_from_varnish(get(f"{varnish}/").headers), 60)
    eventually(lambda: prometheus.query('unstale_edge_purges_total{outcome="pages"}'), 60)

    scraped = {re.sub("_total$", "", name) for name in prometheus.ask("metadata")}
    for expression in expressions():
        prometheus.query(expression)
        assert {re.sub("_(total|bucket)$", "", name) for name in metrics_in(expression)} <= scraped
    loaded = prometheus.ask("rules")["groups"][0]["rules"]
    assert [rule["health"] for rule in loaded] == ["ok"] * len(RULES)
    assert prometheus.query('ALERTS{alertstate="firing"}') == []


def test_expressions_name_only_metrics_and_labels_that_exist():
    for expression in expressions():
        known = {"job", "le"}.union(*(LABELS[name] for name in metrics_in(expression)))
        grouped = ",".join(re.findall(r"\b(?:by|on) \((.*?)\)", expression))
        assert {*re.findall(r'(\w+)(?:=~|!=|=)"', expression), *re.findall(r"\w+", grouped)} <= known, (
            expression
        )


def test_the_manual_lists_every_metric_with_its_labels():
    rows = re.findall(
        r"^\| `(unstale_\w+)` \|(.*?)\|", (ROOT / "docs/monitoring.md").read_text(), re.MULTILINE
    )
    assert {re.sub("_total$", "", name): set(re.findall(r"\w+", labels)) for name, labels in rows} == {
        family.name: LABELS[family.name]
        for registry in (Metrics().registry, REGISTRY)
        for family in registry.collect()
        if family.name.startswith("unstale_")
    }
