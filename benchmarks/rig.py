"""A node with default settings between DCMTK and Orthanc, and what can be measured on it."""

import json
import os
import platform
import re
import tempfile
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import psutil

from tests.support.peers import NodeProcess, Orthanc, wait_until

LAST_IMAGE = "last image in the PACS"


@dataclass(frozen=True)
class Rig:
    folder: Path
    node: NodeProcess
    pacs: Orthanc

    def round_trip(self, files):
        """Sends `files`; returns the seconds from the start until each milestone."""
        before = self.pacs.count()
        start = time.perf_counter()
        self.node.send(*files)
        milestones = {"last image received": time.perf_counter() - start}
        for name, count in ("first image in the PACS", 1), (LAST_IMAGE, len(files)):
            self.wait_for(before + count)
            milestones[name] = time.perf_counter() - start
        return milestones

    def wait_for(self, images):
        """Polls the PACS on one connection: `requests` would take time from the node's cores."""
        with closing(HTTPConnection(self.pacs.url.removeprefix("http://"))) as connection:

            def has_them():
                connection.request("GET", "/statistics")
                return json.load(connection.getresponse())["CountInstances"] >= images

            wait_until(has_them, f"{images} images in Orthanc", timeout=1800, interval=0.025)

    def result_shape(self):
        instance = self.pacs.get("/instances?limit=1&since=0")[0]
        tags = self.pacs.get(f"/instances/{instance}/simplified-tags")
        return int(tags["Rows"]), int(tags["Columns"])

    def stage_seconds(self):
        """Means: of a slice for queue and compute, of a job for the others."""
        text = self.node.get("/metrics").text
        sums, counts = (
            dict(re.findall(rf'cinesr_stage_seconds_{part}{{stage="(\w+)"}} (\S+)', text))
            for part in ("sum", "count")
        )
        return {stage: float(sums[stage]) / max(float(counts[stage]), 1) for stage in sums}

    def processes(self):
        service = psutil.Process(self.node.process.pid)
        workers = {f"worker {n}": child for n, child in enumerate(service.children(), 1)}
        return {"service": service} | workers

    def peak_megabytes(self):
        return {role: peak_megabytes(each.pid) for role, each in self.processes().items()}

    def cpu_seconds(self):
        processes = self.processes() | {"Orthanc": psutil.Process(self.pacs.process.pid)}
        return {role: sum(each.cpu_times()[:2]) for role, each in processes.items()}


def peak_megabytes(pid):
    """The most memory that a process has held since it began (Linux)."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 976.5625


@contextmanager
def start_rig(*arguments):
    """`arguments` are those of `cinesr serve`."""
    with (
        tempfile.TemporaryDirectory(prefix="cinesr-benchmark-") as folder,
        Orthanc(Path(folder, "pacs")) as pacs,
        NodeProcess(Path(folder, "node"), *arguments, pacs=pacs) as node,
    ):
        processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        name = processor[1] if processor else platform.machine()
        print(f"{name}, {len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}")
        yield Rig(Path(folder), node, pacs)


def report(title, figures, unit):
    print(f"\n{title}")
    for name, figure in figures.items():
        print(f"  {name:<34}{figure:9.2f} {unit}")
