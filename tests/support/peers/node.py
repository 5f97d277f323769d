"""This project's own commands, run as a user runs them."""

import os
import subprocess
import sys

import requests

from tests.support.peers import dcmtk
from tests.support.peers.process import Server, answers, free_port, wait_until

CINESR = [sys.executable, "-m", "cinesr_cli"]


def cinesr(*arguments, env=None, cwd=None):
    """Runs a command to its end, and returns the finished process."""
    command = [*CINESR, *map(str, arguments)]
    env = os.environ | (env or {})
    return subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True)


class NodeProcess(Server):
    """`cinesr serve`, with further `arguments`, and `config` as the text of its TOML file.

    It has started once `ready` answers: `/readyz`, or `/healthz` for a node with no worker.
    """

    ae_title = "CINESR"

    def __init__(self, folder, *arguments, pacs=None, config=None, env=None, ready="/readyz"):
        super().__init__(folder, env)
        self.port, self.http_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.http_port}"
        self.data_dir = self.folder / "data"
        self.ready = ready
        self.arguments = [*arguments, *(["--pacs", pacs.address] if pacs else [])]
        # What `cinesr worker`, `jobs` and `doctor` need to find the same node.
        self.location = ["--data-dir", self.data_dir]
        if config is not None:
            (self.folder / "cinesr.toml").write_text(config)
            self.location += ["--config", self.folder / "cinesr.toml"]

    def command(self):
        ports = ["--port", self.port, "--http-port", self.http_port]
        return [*CINESR, "serve", *ports, *self.location, *self.arguments]

    def is_ready(self):
        return answers(self.url + self.ready)

    def cli(self, *arguments):
        """Runs a command such as `jobs list` on this node's data."""
        return cinesr(*arguments, *self.location, env=self.env, cwd=self.folder)

    def send(self, *paths, **options):
        return dcmtk.storescu(self, *paths, **options)

    def get(self, path, **arguments):
        return requests.get(self.url + path, timeout=60, **arguments)

    def jobs(self, **filters):
        response = self.get("/api/jobs", params=filters)
        response.raise_for_status()
        return response.json()["jobs"]

    def wait_for(self, state, count=1, timeout=240):
        """Returns the jobs in `state` once there are `count` of them."""

        def found():
            jobs = self.jobs(state=state)
            return jobs if len(jobs) >= count else None

        try:
            return wait_until(found, f"{count} {state} jobs", timeout, interval=0.2)
        except TimeoutError as error:
            error.add_note(f"Jobs: {self.jobs()}\n{self.log[-4000:]}")
            raise


class WorkerProcess(Server):
    """One more `cinesr worker` for `node`. Starting does not wait for its model to load."""

    def __init__(self, folder, node, *arguments):
        super().__init__(folder, node.env)
        self.arguments = [*node.location, *arguments]

    def command(self):
        return [*CINESR, "worker", *self.arguments]

    def is_ready(self):
        return True
