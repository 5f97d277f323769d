"""The compose file and the Kubernetes example, as far as they can be tried without an engine."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from cinesr.node.settings.loading import load_settings
from tests.support.peers import MissingPeerError, NodeProcess, Redis, WorkerProcess

ROOT = Path(__file__).parents[2]


def compose_config(folder):
    program = shutil.which("docker-compose")
    if not program:
        raise MissingPeerError("docker-compose is not installed (conda-forge: docker-compose)")
    options = ["--file", ROOT / "docker-compose.yml", "--env-file", folder / ".env"]
    command = [program, *options, "--profile", "*", "config", "--format", "json"]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def services(tmp_path):
    subprocess.run([ROOT / "deploy/make-env"], cwd=tmp_path, check=True)
    done = compose_config(tmp_path)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


def check_settings(environment):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        load_settings().check_exposure()


def test_no_password_has_a_default_or_is_replaced(services, tmp_path):
    file = tmp_path / ".env"
    lines = file.read_text().splitlines()
    assert subprocess.run([ROOT / "deploy/make-env"], cwd=tmp_path).returncode
    assert file.read_text().splitlines() == lines
    passwords = [line for line in lines if "PASSWORD=" in line]
    assert len({line.partition("=")[2] for line in passwords}) == 5
    for password in passwords:
        file.write_text("\n".join(line for line in lines if line != password))
        assert password.partition("=")[0] in compose_config(tmp_path).stderr


def test_only_loopback_is_published_and_neither_redis_nor_postgres(services):
    assert "ports" not in services["postgres"] | services["redis"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_the_services_own_commands_and_settings_carry_a_series(
    services, start, tmp_path, orthanc, postgres_url, tiny_series
):
    environment = services["service"]["environment"]
    check_settings(environment)
    assert services["worker-gpu"]["environment"] == services["worker-cpu"]["environment"]
    redis = start(Redis(tmp_path / "redis", *services["redis"]["command"][1:]))
    addresses = {"CINESR_DATABASE_URL": postgres_url, "CINESR_BROKER_URL": redis.url}
    here = addresses | {"CINESR_HOST": "127.0.0.1", "CINESR_PACS": orthanc.address}
    serve, worker = (services[name]["command"][1:] for name in ("service", "worker-cpu"))
    node = start(
        NodeProcess(tmp_path / "service", *serve, env=environment | here, ready="/healthz")
    )
    helper = WorkerProcess(tmp_path / "worker", node, *worker)
    helper.env = services["worker-cpu"]["environment"] | addresses
    start(helper)

    assert node.send(*tiny_series, calling="STRANGER", check=False).returncode
    node.send(*tiny_series, calling="ORTHANC")
    orthanc.wait_for(len(tiny_series))
    assert node.get("/api/jobs").status_code == 401
    assert any(json.loads(line).get("job_id") == 1 for line in node.log.splitlines())


def test_the_kubernetes_settings_are_valid_and_its_parts_find_each_other():
    objects = list(yaml.safe_load_all((ROOT / "deploy/kubernetes/cinesr.yml").read_text()))
    check_settings(objects[0]["data"] | {"CINESR_HTTP_PASSWORD": "from the secret"})
    pods = {
        each["spec"]["selector"]["matchLabels"]["app"]: each["spec"]["template"]
        for each in objects
        if each["kind"] == "Deployment"
    }
    for app, pod in pods.items():
        assert pod["metadata"]["labels"] == {"app": app}
        assert pod["spec"]["enableServiceLinks"] is False
    for service in (each["spec"] for each in objects if each["kind"] == "Service"):
        [container] = pods[service["selector"]["app"]]["spec"]["containers"]
        assert service["ports"][0]["targetPort"] in [port["name"] for port in container["ports"]]
