"""Prometheus and its promtool."""

import json
import subprocess

import requests

from tests.support.peers.process import Server, answers, find_program, free_port


class Prometheus(Server):
    """Scrapes `node` as the job `cinesr`, and evaluates the files in `rules`, every second."""

    def __init__(self, folder, node, rules=()):
        super().__init__(folder)
        self.listen = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.listen}"
        targets = [{"targets": [f"127.0.0.1:{node.http_port}"]}]
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(file) for file in rules],
            "scrape_configs": [{"job_name": "cinesr", "static_configs": targets}],
        }
        (self.folder / "prometheus.yml").write_text(json.dumps(config))

    def command(self):
        return [
            find_program("prometheus", "prometheus"),
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={self.listen}",
        ]

    def is_ready(self):
        return answers(f"{self.url}/-/ready")

    def query(self, expression):
        response = requests.get(f"{self.url}/api/v1/query", {"query": expression}, timeout=30)
        response.raise_for_status()
        return response.json()["data"]["result"]


def promtool(*arguments, stdin=None):
    command = [find_program("promtool", "prometheus"), *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, text=True)
