"""The deployment files, before the validators of their own tools."""

import json
import re
import subprocess
import sys
from pathlib import Path

import yaml

from tests.blog import MAP, SCHEMA
from tests.waiting import eventually
from unstale.cli import main
from unstale.config import parse_map

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
MANIFESTS = sorted((ROOT / "deploy/kubernetes").glob("*.yaml"))
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_hadolint_accepts_the_dockerfile():
    assert run(BIN / "hadolint", ROOT / "Dockerfile") == ""


def test_the_images_health_check_passes_only_while_a_worker_answers(deploy):
    check = json.loads(re.search(r"HEALTHCHECK .*\n *CMD (.*)", DOCKERFILE)[1])
    with deploy(SCHEMA, MAP, worker=False).daemon() as worker:
        command = [
            sys.executable,
            *(part.replace("9410", worker.url.rpartition(":")[2]) for part in check[1:]),
        ]
        eventually(worker.ready)
        run(*command)
    assert subprocess.run(command, capture_output=True).returncode == 1


def test_the_manifests_fit_the_schemas_of_kubernetes():
    objects = [found for path in MANIFESTS for found in yaml.safe_load_all(path.read_text())]
    # It only warns of a kind that it does not know.
    assert run(BIN / "kubernetes-validate", "--strict", *MANIFESTS).count(" passed for ") == len(objects)


def test_the_manifests_hold_a_valid_map_and_commands_that_exist(monkeypatch, tmp_path):
    objects = {found["kind"]: found for path in MANIFESTS for found in yaml.safe_load_all(path.read_text())}
    text = objects["ConfigMap"]["data"]["unstale.toml"]
    assert parse_map(text).routes
    (tmp_path / "unstale.toml").write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)  # --log-format acts as it is parsed
    for kind in ("Job", "Deployment"):
        name, *options = objects[kind]["spec"]["template"]["spec"]["containers"][0]["args"]
        main.get_command(None, name).make_context(name, options)


def test_systemd_accepts_the_unit_and_finds_it_hardened(monkeypatch, tmp_path):
    unit = tmp_path / "unstale.service"
    unit.write_text((ROOT / "deploy/systemd" / unit.name).read_text().replace("/opt/unstale/bin", str(BIN)))
    # As a user's unit, it is read the same way, and with no need of root or of a running systemd.
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    run("systemd-analyze", "--user", "verify", "--recursive-errors=no", unit)
    run("systemd-analyze", "--user", "security", "--offline=true", "--threshold=20", unit)


def test_compose_mounts_only_files_that_exist():
    compose = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())
    services = compose["services"].values()
    sources = {volume.partition(":")[0] for service in services for volume in service.get("volumes", ())}
    sources -= compose["volumes"].keys()
    assert sources
    assert [source for source in sources if not (ROOT / "deploy" / source).exists()] == []
