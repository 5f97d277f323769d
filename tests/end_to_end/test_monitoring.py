"""Real Prometheus on a real node."""

import json
import re
from pathlib import Path

import pytest
import yaml

from cinesr.phantom import Phantom
from tests.support.peers import Prometheus, wait_until
from tests.support.peers.prometheus import promtool

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "deploy/prometheus/alerts.yml"
DASHBOARD = ROOT / "deploy/grafana/dashboards/cinesr.json"


@pytest.fixture(scope="module")
def prometheus(site, tmp_path_factory):
    """With the shipped rules, but for their minutes of patience, which promtool's cases cover."""
    node, _ = site
    folder = tmp_path_factory.mktemp("prometheus")
    (folder / "alerts.yml").write_text(re.sub(r"for: \d+m", "for: 1s", ALERTS.read_text()))
    with Prometheus(folder, node, [folder / "alerts.yml"]) as server:
        node.send(*Phantom(2, 4, (32, 32), seed=1).write(folder / "phantom"))
        wait_until(lambda: server.query('cinesr_series_total{outcome="delivered"} == 1'))
        yield server


def value(prometheus, expression):
    [sample] = prometheus.query(expression)
    return float(sample["value"][1])


def test_the_metrics_tell_what_happened(site, prometheus):
    assert value(prometheus, 'cinesr_images_total{outcome="stored"}') == 8
    assert value(prometheus, 'cinesr_images_sent_total{destination="pacs"}') == site[1].count()
    assert value(prometheus, 'cinesr_stage_seconds_count{stage="compute"}') == 2
    assert value(prometheus, 'cinesr_stage_seconds_sum{stage="end_to_end"}') > 0.3
    assert value(prometheus, "cinesr_workers") == value(prometheus, "cinesr_ready") == 1
    assert value(prometheus, 'cinesr_model_info{name="default"}') == 1


def test_promtool_finds_the_metrics_clean(site, prometheus):
    text = site[0].get("/metrics").text
    checked = promtool("check", "metrics", stdin=text)
    assert (checked.returncode, checked.stderr) == (0, "")
    assert not re.search("PHANTOM|ACC-", text)


def test_every_query_runs_and_names_metrics_and_labels_that_exist(site, prometheus):
    rules = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
    panels = json.loads(DASHBOARD.read_text())["panels"]
    queries = [each["expr"] for each in rules + [t for p in panels for t in p["targets"]]]
    declared = site[0].get("/metrics").text
    for query in queries:
        prometheus.query(query)
        selectors = re.findall(r"\b((?:cinesr_|process_|up\b)\w*(?:{.*?})?)", query)
        assert selectors
        for selector in selectors:
            if selector.startswith("cinesr_device_"):  # no sample without a GPU
                assert f"# TYPE {selector} gauge" in declared
            else:
                assert prometheus.query(selector), selector


def test_the_manual_lists_every_metric(site):
    names = re.findall(r"# TYPE (cinesr_\w+)", site[0].get("/metrics").text)
    listed = re.findall(r"`(cinesr_\w+)", (ROOT / "docs/monitoring.md").read_text())
    assert set(listed) == set(names)


def test_a_stopped_pacs_fires_its_alert_and_console_and_doctor_say_why(site, prometheus, tmp_path):
    node, pacs = site
    firing = 'ALERTS{alertname="CinesrDestinationDown", destination="pacs", alertstate="firing"}'
    assert not prometheus.query(firing)
    pacs.kill()
    node.send(*Phantom(1, 4, (32, 32), seed=2).write(tmp_path))
    wait_until(lambda: prometheus.query(firing), "the alert")
    wait_until(lambda: "refused" in node.jobs()[0]["reason"], "the job to reach its sender")

    doctor = node.cli("doctor", "--pacs", pacs.address)
    assert doctor.returncode == 1
    [fault] = re.findall("FAIL +pacs +(.*)", doctor.stdout)
    assert pacs.address in fault
    assert "refused" in fault
    assert "1 running" in doctor.stdout
    for path in "/", "/status", "/jobs/2":
        assert fault in node.get(path).text

    pacs.start()
    node.wait_for("delivered", 2)
    wait_until(lambda: not prometheus.query(firing), "the alert to end")
