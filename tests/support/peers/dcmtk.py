"""DCMTK's tools, and dciodvfy from dicom3tools."""

import os
import subprocess
from pathlib import Path

from tests.support.peers.process import Server, find_program, free_port, listens

NO_NAGLE = {"TCP_NODELAY": "1"}  # without it DCMTK waits 40 ms an image


def run(tool, *arguments, check=True):
    """Returns the finished process, with all that it printed in `stdout`."""
    done = subprocess.run(
        [find_program(tool, "dcmtk"), *map(str, arguments)],
        env=os.environ | NO_NAGLE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if check and done.returncode:
        raise RuntimeError(f"{tool} failed:\n{done.stdout}")
    return done


def storescu(peer, *paths, calling="SCANNER", options=(), check=True):
    """Sends files and folders over one association to anything with `ae_title` and `port`."""
    return run("storescu", "+sd", "+r", *options, *_route(peer, calling), *paths, check=check)


def echoscu(peer, calling="SCANNER", options=()):
    return run("echoscu", *options, *_route(peer, calling), check=False).returncode == 0


def _route(peer, calling):
    return ["-aet", calling, "-aec", peer.ae_title, "127.0.0.1", peer.port]


class StoreScp(Server):
    """A light PACS. `options` are storescp's: `+xi` for Implicit VR alone, `--refuse`, ..."""

    def __init__(self, folder, *options, ae_title="PACS"):
        super().__init__(folder, NO_NAGLE)
        self.ae_title, self.port, self.options = ae_title, free_port(), options
        self.address = f"{ae_title}@127.0.0.1:{self.port}"
        self.received = self.folder / "received"
        self.received.mkdir(exist_ok=True)

    def command(self):
        program = find_program("storescp", "dcmtk")
        return [program, *self.options, "-aet", self.ae_title, "-od", self.received, self.port]

    def is_ready(self):
        return listens(self.port)

    def files(self):
        return sorted(self.received.iterdir())


class QueryRetrieveScp(Server):
    """DCMTK's archive, which lists no series' description or size. `--disable-get` leaves C-MOVE.

    It can send to each of `known`, which have an `ae_title` and a `port`.
    """

    ae_title = "ARCHIVE"

    def __init__(self, folder, *options, known=()):
        super().__init__(folder, NO_NAGLE)
        self.port, self.options, self.known = free_port(), options, known
        self.address = f"{self.ae_title}@127.0.0.1:{self.port}"

    def command(self):
        (self.folder / "images").mkdir(exist_ok=True)
        hosts = "".join(f"{p.ae_title} = ({p.ae_title}, 127.0.0.1, {p.port})\n" for p in self.known)
        (config := self.folder / "dcmqrscp.cfg").write_text(
            f"MaxPDUSize = 131072\nHostTable BEGIN\n{hosts}HostTable END\nAETable BEGIN\n"
            f"{self.ae_title} {self.folder / 'images'} RW (100, 1024mb) ANY\nAETable END\n"
        )
        return [find_program("dcmqrscp", "dcmtk"), *self.options, "-c", config, self.port]

    def is_ready(self):
        return listens(self.port)


def dciodvfy_errors(file: Path):
    """The set of lines in which dciodvfy reports an error."""
    command = [find_program("dciodvfy", "dicom3tools"), "-new", file]
    report = subprocess.run(command, capture_output=True, text=True, errors="replace").stderr
    return {line for line in report.splitlines() if line.startswith(("Error", "Abort"))}
