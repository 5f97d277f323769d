"""Finding a program, running it as a server, and waiting for it."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import requests

_handed_out = set()
_PROCESSES = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
_THIS_PROCESS = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))


class MissingPeerError(Exception):
    """A program or data set is not on this machine. A test that meets this is skipped."""


def find_program(name, package, also_in=()):
    """Looks past Python environments, where pynetdicom's scripts take the names of DCMTK's."""
    folders = [*os.get_exec_path(), "/usr/sbin", *map(str, also_in)]
    native = [f for f in folders if not _holds_python_scripts(Path(f), name)]
    if found := shutil.which(name, path=os.pathsep.join(native)):
        return found
    raise MissingPeerError(f"{name} is not installed (Debian package: {package})")


def _holds_python_scripts(folder, name):
    in_environment = (folder.parent / "pyvenv.cfg").exists() or folder.name == "shims"
    script = folder / name
    if in_environment or not script.is_file():
        return in_environment
    with script.open("rb") as file:
        return b"pynetdicom" in file.read(512)


def free_port():
    """A port that nothing else will take while its server is down.

    It lies below the ephemeral range, and parallel test processes each have their own.
    """
    first = 12000 + os.getpid() % 190 * 100
    for port in [*range(first, 32000), *range(12000, first)]:
        with socket.socket() as probe, contextlib.suppress(OSError):
            if port not in _handed_out and port % _PROCESSES == _THIS_PROCESS:
                probe.bind(("127.0.0.1", port))
                _handed_out.add(port)
                return port
    raise OSError("No loopback port is free.")


def wait_until(condition, what="the condition", timeout=120, interval=0.1):
    """Polls until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout} s for {what}.")
        time.sleep(interval)
    return value


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def answers(url):
    try:
        return requests.get(url, timeout=10).ok
    except requests.RequestException:
        return False


class Server:
    """A process that keeps its ports and its data when stopped, so that it can start again."""

    stop_signal = signal.SIGTERM
    user = None

    def __init__(self, folder, env=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.env = env or {}
        self.process = None

    def command(self):
        raise NotImplementedError

    def is_ready(self):
        raise NotImplementedError

    @property
    def log(self):
        """All that it has printed, across restarts."""
        return (self.folder / "output.log").read_text(errors="replace")

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def start(self, wait=True):
        self._end_group()
        with (self.folder / "output.log").open("ab") as log:
            self.process = subprocess.Popen(
                [str(word) for word in self.command()],
                env=os.environ | self.env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                user=self.user,
                start_new_session=True,
            )
        if wait:
            try:
                wait_until(self._has_started, f"{type(self).__name__} to start")
            except BaseException:
                self.close()
                raise
        return self

    def stop(self, how=None):
        """Signals the main process alone, and returns its exit status."""
        if self.running:
            self.process.send_signal(how or self.stop_signal)
            self.process.wait(60)
        return self.process and self.process.returncode

    def kill(self):
        return self.stop(signal.SIGKILL)

    def restart(self):
        self.stop()
        return self.start()

    def close(self):
        """Ends it and its children at once."""
        self._end_group()

    def __enter__(self):
        return self.start()

    def __exit__(self, failure, *_):
        self.close()
        if failure:
            print(self.log[-4000:], file=sys.stderr)

    def _has_started(self):
        if not self.running:
            raise RuntimeError(f"{type(self).__name__} ended at its start:\n{self.log[-4000:]}")
        return self.is_ready()

    def _end_group(self):
        if self.process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None
