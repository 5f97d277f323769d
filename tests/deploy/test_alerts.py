from pathlib import Path

import yaml

from tests.support.peers.prometheus import promtool

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "deploy/prometheus"


def test_promtool_passes_the_configuration_and_the_cases():
    for arguments in ("check", "config", "prometheus.yml"), ("test", "rules", "alerts.test.yml"):
        done = promtool(*arguments[:2], FOLDER / arguments[2])
        assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_fires_in_a_case_and_has_a_section_in_the_runbook():
    rules = yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"][0]["rules"]
    tests = yaml.safe_load((FOLDER / "alerts.test.yml").read_text())["tests"]
    fired = {c["alertname"] for test in tests for c in test["alert_rule_test"] if "exp_alerts" in c}
    runbook = (ROOT / "docs/runbook.md").read_text()
    for rule in rules:
        assert rule["alert"] in fired
        assert f"\n### {rule['alert']}\n" in runbook
