"""Runs a worker as a child process, and replaces it when it dies or freezes.

The two share a socket. The settings go down it, which keeps secrets off the command line; a sign
of life comes up it every second; and when it closes, the worker knows that the service has died.
"""

import json
import logging
import os
import select
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from pydantic import SecretStr
from pydantic_core import to_jsonable_python

from cinesr.errors import CinesrError
from cinesr.node import Node
from cinesr.node.errors import UnavailableError
from cinesr.node.tasks import leases
from cinesr_service.periodic import PeriodicThread

log = logging.getLogger("cinesr.supervisor")
START_TIMEOUT_S = 300.0  # importing torch from a cold, busy disk


class Supervisor:
    """The thread that keeps one worker process running."""

    def __init__(self, node: Node, index: int, on_fatal: Callable[[CinesrError], None]) -> None:
        self._node, self._index, self._on_fatal = node, index, on_fatal
        self._has_run = False
        self._early_exits = 0
        self.thread = PeriodicThread(f"supervisor of worker {index}", self._run_once)

    def _run_once(self) -> float:
        started_s = monotonic()
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "cinesr_workers", str(self._index)],
                    stdin=theirs.fileno(),
                    env=self._environment(),
                )
            error_message = self._listen(ours)
        with suppress(subprocess.TimeoutExpired):
            process.wait(15 if self.thread.stopping else 1)
        process.kill()
        status = process.wait()
        with suppress(UnavailableError):  # its leases then run out by themselves
            leases.reclaim_expired(self._node, dead_worker=leases.worker_name(process.pid))
        if self.thread.stopping:
            return 0
        if error_message and not self._has_run:
            self._on_fatal(CinesrError(error_message))
        log.warning(
            "A worker ended with status %d, and is replaced. %s", status, error_message or ""
        )
        self._early_exits = self._early_exits + 1 if monotonic() - started_s < 30 else 0
        return min(0.25 * self._early_exits, 5)

    def _listen(self, channel: socket.socket) -> str | None:
        """Waits until the worker ends or falls silent. Returns why it gave up, if it said."""
        settings, timeout_s, said = self._node.settings, START_TIMEOUT_S, b""
        heard_s = monotonic()
        with suppress(OSError):
            channel.sendall(
                json.dumps(settings.model_dump(), default=_json_with_secrets).encode() + b"\n"
            )
            while not self.thread.stopping and monotonic() - heard_s < timeout_s:
                if select.select([channel], [], [], 0.1)[0]:
                    if not (heard := channel.recv(4096)):
                        break
                    self._has_run |= heard.startswith(b"\0")
                    said += heard.strip(b"\0")
                    heard_s, timeout_s = monotonic(), min(2 * settings.lease_s, settings.stall_s)
        return said.decode(errors="replace") or None

    def _environment(self) -> dict[str, str]:
        workers = self._node.settings.workers
        share = {"OMP_NUM_THREADS": str(max((os.cpu_count() or 1) // workers, 1))}
        return (share if workers > 1 else {}) | dict(os.environ)


def _json_with_secrets(value: object) -> object:
    return value.get_secret_value() if isinstance(value, SecretStr) else to_jsonable_python(value)
